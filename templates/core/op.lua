-- What an op's module may leave out, since its declarations imply it.
local util = require("core.util")

local op = {}

local function keys_of_kind(module, kind)
    local names = {}
    for _, key in ipairs(module.keys) do
        names[#names + 1] = key.kind == kind and key.name or nil
    end
    return names
end

local function has_key(module, name)
    for _, key in ipairs(module.keys) do
        if key.name == name then
            return true
        end
    end
    return false
end

-- The fields of `call`. An operand or a derived value hides a key of the same name.
local function values(module, job)
    local list, places = {}, {}
    local function add(name, c_type, constant)
        places[name] = places[name] or #list + 1
        list[places[name]] = { name = name, type = c_type:find("%*$") and c_type or c_type .. " ", constant = constant }
    end
    for _, key in ipairs(module.keys) do
        if key.kind == "dimension" or key.kind == "flag" then
            add(key.name, "int", job.problem[key.name])
        elseif key.kind == "tuned" then
            add(key.name, "i64")
        end
    end
    for _, size in ipairs(module.sizes) do
        add(size.name, "i64")
    end
    for _, scalar in ipairs(module.scalars) do
        add(scalar.name, scalar.type == "f32" and "u32" or "i64")
    end
    for _, operand in ipairs(module.operands) do
        add(operand.name, operand.access == "read" and "const u8 *" or "u8 *")
        for _, suffix in ipairs(operand.layout == "strided" and { "0", "1", "2", "3" } or { "" }) do
            add(operand.name .. "_stride" .. suffix, "i64")
        end
        for _, extent in ipairs(operand.layout == "strided" and { "extent1", "extent2" } or {}) do
            add(extent, "i64")
        end
    end
    for _, derived in ipairs(module.derived) do
        add(derived.name, derived.c_type or "i64", derived.constant and derived.constant(job.problem))
    end
    return list
end

-- Families see the problem's keys as fields of their own.
local function job(module, problem, target)
    local fields, types = { problem = problem, target = target, prepare = false }, {}
    for _, key in ipairs(module.keys) do
        fields[key.name] = problem[key.name]
        types[#types + 1] = key.kind == "format" and problem[key.name] or nil
    end
    fields.label = #types > 0 and table.concat(types, "_") or "kernel"
    return util.strict(fields)
end

local function specialises(module, problem)
    for _, key in ipairs(module.keys) do
        if (key.kind == "tuned" or key.kind == "dimension" and not key.default) and problem[key.name] == 0 then
            return false
        end
    end
    -- A larger batch is split into launches that are too small for a kernel of its own.
    return not module.most_batch or problem.batch <= module.most_batch
end

-- A kernel that was made for one batch takes no larger one.
local function guard_tuned_sizes(module, problem, launch)
    for _, name in ipairs(keys_of_kind(module, "tuned")) do
        launch.guards[#launch.guards + 1] = problem[name] and { name, most = problem[name] } or nil
    end
end

---The change to the other launch mode.
---@param problem table
---@return table
function op.other_launch(problem)
    return { launch = problem.launch == "plain" and "chained" or "plain" }
end

---The change to the next power of two, whose parameters suit a smaller batch better than an unmeasured default does.
---@param problem table
---@return table? change nil if the batch is one already
function op.round_batch(problem)
    local batch = 1
    while batch < problem.batch do
        batch = 2 * batch
    end
    return batch ~= problem.batch and { batch = batch } or nil
end

---Every combination of some changes to a problem. The first change is the least costly, and each costs more than all
---before it together.
---@param problem table
---@param changes (fun(problem: table): table?)[] each gives the keys that it changes, or nil if it does not apply
---@return table[] similar the changed keys, the least costly combination first
function op.combine(problem, changes)
    local list = { {} }
    for _, change in ipairs(changes) do
        for i = 1, #list do
            local changed = change(merge(problem, list[i]))
            list[#list + 1] = changed and merge(list[i], changed) or nil
        end
    end
    table.remove(list, 1)
    return list
end

local function similar(module, problem)
    local changes = {}
    changes[#changes + 1] = has_key(module, "launch") and op.other_launch or nil
    changes[#changes + 1] = has_key(module, "batch") and op.round_batch or nil
    return op.combine(problem, changes)
end

---@param module table as ops/NAME.lua returns it
---@return table defaults
function op.defaults(module)
    local declared = merge({ keys = {}, sizes = {}, scalars = {}, operands = {}, derived = {}, requires = {} }, module)
    return {
        keys = {}, sizes = {}, scalars = {}, operands = {}, derived = {}, requires = {},
        kernels_agree = false, waits_first = false, recorded = true, most_batch = false, skip = false,
        bytes = false, reference = false, independent = false, draws = 1, general_parameters = {},
        fill = function() end,
        check = function() end,
        refuses = function() end,
        facts = function() return {} end,
        library = function() return "" end,
        values = function(own) return values(declared, own) end,
        job = function(problem, target) return job(declared, problem, target) end,
        specialises = function(problem) return specialises(declared, problem) end,
        similar = function(problem) return similar(declared, problem) end,
        complete_launch = function(own, launch) guard_tuned_sizes(declared, own.problem, launch) end,
    }
end

return op
