-- Puts a kernel's source together: primitives, pieces, the family's template, and the entry point.
local catalogue = require("core.catalogue")
local imports = require("core.imports")
local library = require("core.library")
local util = require("core.util")
local variant = require("core.variant")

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
    local used, is_read, _, at = {}, {}, code:find("call.", 1, true)
    while at do
        is_read[code:match("^[%w_]*", at + 1)] = true
        _, at = code:find("call.", at, true)
    end
    launch.arguments = {}
    for _, value in ipairs(op.values(job)) do
        if value.constant then
            table.insert(launch.guards, { value.name, equals = value.constant })
        end
        if is_read[value.name] then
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

-- The comment with which a family's template opens goes to the top of the file.
local function lay_out(paragraphs, kernel)
    local opening = ""
    kernel = kernel:gsub("^\n+", "")
    while kernel:find("^//") do
        local line = kernel:match("^[^\n]*\n?")
        opening, kernel = opening .. line, kernel:sub(#line + 1)
    end
    local declarations, definitions = library.arrange(paragraphs, kernel)
    return render("core/source.cu.in", {
        opening = opening, declarations = declarations, kernel = kernel:match("^\n*(.-)\n*$"), definitions = definitions,
    })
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
    local kernel, paragraphs = imports.render(op, family, merge(job, chosen.config, { util = util }))
    local entry = { target = target, launch = launch, name = ("%s_%s_%s"):format(op.name, family.name, job.label) }
    entry.prepare, entry.enter, entry.util = job.prepare, rawget(job, "enter") or "run", util
    op.complete_launch(job, launch)
    local roots = ("%s %s %s"):format(kernel, job.prepare or "", entry.enter)
    entry.values = describe_values(op, job, library.extract(paragraphs, roots) .. kernel, launch)
    util.extend(paragraphs, library.split(render("core/call.cu.in", entry), "core/call.cu.in"))
    local code = lay_out(paragraphs, kernel .. "\n" .. render("core/entry.cu.in", entry))
    describe_grid(launch)
    return merge(launch, {
        entry = entry.name,
        tags = table.concat(family.tags, " "),
        guards = emit.guards(launch.guards),
        maps = complete_maps(launch.maps),
        waits = target.has.dependent_launch and code:find("wait_for_previous()", 1, true) ~= nil,
        has_carveout = chosen.carveout ~= nil,
        carveout = chosen.carveout,
        code = code,
        header = render("core/header.cu.in", {
            problem = job.problem.text,
            variant = variant.spell_chosen(chosen),
            template = family.template, arch = target.arch, launch = launch,
        }),
    })
end

return emit
