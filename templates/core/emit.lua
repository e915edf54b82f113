-- Puts a kernel's source together: primitives, pieces, the family's template, and the entry point.
local catalogue = require("core.catalogue")
local library = require("core.library")
local util = require("core.util")
local variant = require("core.variant")

local primitive_cache = {}

local function primitives(target)
    if not primitive_cache[target.arch] then
        local text = ""
        for _, name in ipairs({ "types", target.language, "portable", target.has.bulk_copy and "bulk" or nil }) do
            text = text .. render(("primitives/%s.cu.in"):format(name), { target = target }) .. "\n"
        end
        primitive_cache[target.arch] = library.split(text)
    end
    return primitive_cache[target.arch]
end

local function complete_guard(guard)
    return {
        name = guard.name or guard[1],
        least = guard.equals or guard.least or 0,
        most = guard.equals or guard.most or math.maxinteger,
        multiple = guard.multiple or 1,
    }
end

-- A value that the code never reads is no argument, and one that is a constant becomes a guard as well.
local function describe_values(op, job, code, launch)
    local used = {}
    launch.arguments = {}
    for _, value in ipairs(op.values(job)) do
        if value.constant then
            table.insert(launch.guards, { value.name, equals = value.constant })
        end
        if code:find("call%." .. value.name .. "%f[^%w_]") then
            used[#used + 1] = value
            launch.arguments[#launch.arguments + 1] = not value.constant and value or nil
        end
    end
    return used
end

local function complete_axis(axis)
    return { name = axis[1], per = axis.per or 1, most = axis.most or 0x7fffffff }
end

local function describe_grid(launch)
    for i = 1, 3 do
        launch.grid[i] = complete_axis(launch.grid[i] or { "one" })
    end
end

local function complete_maps(maps)
    local complete = {}
    for i, map in ipairs(maps) do
        complete[i] = merge({ swizzle_bytes = 0 }, map, { dimensions = {} })
        for j, dimension in ipairs(map.dimensions) do
            local stride = { stride = dimension.stride or "one", times = dimension.times or 1, box = dimension.box }
            complete[i].dimensions[j] = merge(complete_axis(dimension), stride)
        end
    end
    return complete
end

-- Gives the scope `import` and `import_text`, and returns the list to which they add their text.
local function open_imports(scope)
    local imported, seen = {}, {}
    function scope.import_text(text)
        if not seen[text] then
            seen[text] = true
            table.insert(imported, text)
        end
    end
    function scope.import(name, variables)
        local file = locate(name)
        if not seen[file] then
            seen[file] = true
            scope.import_text(render(file, variables and merge(scope, variables) or scope))
        end
    end
    return imported
end

local emit = {}

---Spells out the guards of a launch or a general kernel for the host, with one for each value.
---@param guards table[]
---@return table[]
function emit.guards(guards)
    local complete, by_name = {}, {}
    for _, brief in ipairs(guards) do
        local guard = complete_guard(brief)
        local joint = by_name[guard.name]
        if joint then
            joint.least, joint.most = math.max(joint.least, guard.least), math.min(joint.most, guard.most)
            joint.multiple = joint.multiple * guard.multiple // math.max(1, util.gcd(joint.multiple, guard.multiple))
        else
            complete[#complete + 1], by_name[guard.name] = guard, guard
        end
    end
    return complete
end

---@param chosen Variant
---@return table source its text and its launch description
function emit.source(chosen)
    local family, job, launch = chosen.family, chosen.job, chosen.launch
    local op, target = catalogue.op(family.op), job.target
    local scope = merge(job, chosen.shape, { util = util })
    local imported = open_imports(scope)
    local kernel = render(family.template, scope)
    scope.import_text(op.library(scope, #imported > 0))
    local paragraphs = util.extend(util.extend({}, primitives(target)), library.split(table.concat(imported, "\n")))
    local entry = { target = target, launch = launch, name = ("%s_%s_%s"):format(op.name, family.name, job.label) }
    entry.prepare, entry.util = job.prepare, util
    op.complete_launch(job, launch)
    entry.values = describe_values(op, job, library.extract(paragraphs, kernel .. (job.prepare or "")) .. kernel, launch)
    util.extend(paragraphs, library.split(render("core/call.cu.in", entry)))
    kernel = kernel .. "\n" .. render("core/entry.cu.in", entry)
    local code = library.extract(paragraphs, kernel) .. "\n\n" .. kernel
    describe_grid(launch)
    return merge(launch, {
        entry = entry.name,
        tags = table.concat(family.tags, " "),
        guards = emit.guards(launch.guards),
        maps = complete_maps(launch.maps),
        waits = target.has.dependent_launch and code:find("wait_for_previous()", 1, true) ~= nil,
        code = code,
        header = render("core/header.cu.in", {
            problem = job.problem.text, variant = variant.spell(family, chosen.parameters),
            template = family.template, arch = target.arch, launch = launch,
        }),
    })
end

return emit
