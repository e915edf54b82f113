-- A variant is a family with a value for each of its parameters. Whether it is valid is decided here.
local aliases = require("core.aliases")
local catalogue = require("core.catalogue")
local needs = require("core.needs")
local util = require("core.util")

local variant = {}

local MOST_THREADS = 1024
local MOST_COMBINATIONS = 100000

---@class Variant
---@field family table
---@field parameters table<string, integer>
---@field job table what the op makes of the problem and the target
---@field config table the parameters, and what the family derives from them
---@field launch table
---@field carveout integer? the percentage of an SM's L1 and shared memory that the launch asks to have as shared memory

---@param family table
---@param parameters table<string, integer>
---@return string
function variant.spell(family, parameters)
    local words = { family.name }
    for name, value in pairs(parameters) do
        words[#words + 1] = ("%s=%d"):format(name, value)
    end
    return table.concat(words, " ")
end

---@param chosen Variant
---@return string spelling with its carve-out
function variant.spell_chosen(chosen)
    return variant.spell(chosen.family, merge(chosen.parameters, { carveout = chosen.carveout }))
end

---Whether the job has what the family needs, and the family takes it.
---@param job table
---@param family table
---@return boolean? served
---@return string? reason
function variant.serves(job, family)
    local unmet = needs.unmet(family, job.target, job.problem) or catalogue.op(family.op).refuses(job, family)
    if unmet then
        return nil, unmet
    end
    return family.serves(job)
end

-- A parameter with an `absent` value may be left out, as it is from tunings that are older than it.
local function complete(family, parameters)
    for name, range in pairs(family.parameters) do
        parameters[name] = rawget(parameters, name) or range.absent
    end
    return parameters
end

local function check_parameters(ranges, family, parameters)
    for name, range in pairs(ranges) do
        local value = rawget(parameters, name)
        if not value then
            return nil, ("%s needs a value for %s"):format(family.name, name)
        elseif value < range[1] or value > range[2] then
            return nil, ("%s=%d is not between %d and %d"):format(name, value, range[1], range[2])
        end
    end
    for name in pairs(parameters) do
        if not ranges[name] then
            return nil, ("%s has no parameter %s"):format(family.name, name)
        end
    end
    return true
end

local function check_limits(launch, target)
    if launch.threads > MOST_THREADS then
        return nil, ("a block would have %d threads, and the limit is %d"):format(launch.threads, MOST_THREADS)
    elseif launch.shared_bytes > target.shared_bytes_per_block then
        return nil, ("a block would need %d bytes of shared memory, and %s has %d"):format(
            launch.shared_bytes, target.arch, target.shared_bytes_per_block)
    elseif launch.cluster > 1 and not target.has.clusters then
        return nil, target.arch .. " has no clusters"
    elseif #launch.maps > 0 and not target.has.bulk_copy then
        return nil, target.arch .. " has no TMA"
    end
    return true
end

local function check_launch(family, launch)
    local sound = math.type(launch.threads) == "integer" and type(launch.grid) == "table"
    for _, axis in ipairs(sound and launch.grid or {}) do
        sound = sound and type(axis) == "table" and type(axis[1]) == "string"
    end
    if not sound then
        error(('families/%s.lua: launch must give threads and a grid, as in { threads = 128, grid = { { "n", per = 16 } } }'):format(
            family.name), 0)
    end
end

local function configure(job, family, parameters)
    job = catalogue.op(family.op).job(job.problem, job.target, complete(family, parameters))
    local config = util.strict(merge(parameters, family.derive(job, util.strict(parameters))))
    local valid, reason = family.check(job, config)
    if not valid then
        return nil, reason
    end
    local launch = merge({ shared_bytes = 0, cluster = 1, registers = 64, guards = {}, maps = {} }, family.launch(job, config))
    check_launch(family, launch)
    launch.guards = util.extend(needs.guards(family, job.problem), launch.guards)
    valid, reason = check_limits(launch, job.target)
    return valid and { family = family, parameters = parameters, job = job, config = config, launch = launch }, reason
end

local function parse(text, op)
    local name, rest = text:match("^%s*(%S*)(.*)$")
    local parameters, names = {}, {}
    for word in rest:gmatch("%S+") do
        local key, value = word:match("^([%l%d_]+)=(%d%d?%d?%d?%d?%d?)$")
        if not key or parameters[key] then
            return nil, ("'%s' is not of the form parameter=number, or comes twice"):format(word)
        end
        parameters[key] = tonumber(value)
    end
    for i, family in ipairs(catalogue.families(op)) do
        if family.name == name then
            return family, parameters
        end
        names[i] = family.name
    end
    if aliases.families[name] == op then
        return parse(op .. rest, op)
    end
    return nil, ("'%s' is not a family of %s; there are %s"):format(name, op, table.concat(names, ", "))
end

-- Any variant may have a carve-out. It changes the launch and not the code, so its family never sees it,
-- unless the family has a parameter of that name.
local function take_carveout(family, parameters)
    local carveout
    if not family.parameters.carveout then
        carveout, parameters.carveout = parameters.carveout, nil
    end
    return carveout
end

---@param problem table
---@param target table
---@param text string as variant.spell writes it
---@return Variant? variant
---@return string? reason
function variant.resolve(problem, target, text)
    local family, parameters = parse(text, problem.op)
    if not family then
        return nil, parameters
    end
    local carveout = take_carveout(family, parameters)
    if carveout and target.language ~= "cuda" then
        return nil, target.arch .. " has no carve-out"
    elseif carveout and carveout > 100 then
        return nil, ("carveout=%d is not a percentage"):format(carveout)
    end
    local op = catalogue.op(problem.op)
    local ranges = merge(family.parameters, problem.general and op.general_parameters or {})
    local valid, reason = check_parameters(ranges, family, complete(family, parameters))
    if valid and not problem.general and not op.specialises(problem) then
        valid, reason = nil, "only general kernels serve this problem"
    end
    if not valid then
        return nil, reason
    end
    local job = op.job(problem, target, parameters)
    valid, reason = variant.serves(job, family)
    if not valid then
        return nil, reason
    end
    local chosen, refusal = configure(job, family, parameters)
    return chosen and merge(chosen, { carveout = carveout }), refusal
end

local function in_range(family, name, value)
    local range = family.parameters[name] or error(("%s has no parameter %s"):format(family.name, name), 0)
    return value >= range[1] and value <= range[2]
end

local function combinations(family, space)
    local list = { {} }
    for name, values in pairs(space) do
        assert(#list * #values <= MOST_COMBINATIONS, ("the space of %s is too large"):format(family.name))
        local longer, seen = {}, {}
        for _, value in ipairs(values) do
            for _, partial in ipairs(in_range(family, name, value) and not seen[value] and list or {}) do
                longer[#longer + 1] = merge(partial)
                longer[#longer][name] = value
            end
            seen[value] = true
        end
        list = longer
    end
    return list
end

---The variants of a family's search space that are valid. The space may be a list of several.
---@param job table
---@param family table
---@return Variant[]
function variant.space(job, family)
    local valid, spaces = {}, family.space(job)
    for _, space in ipairs(spaces[1] and spaces or { spaces }) do
        for _, parameters in ipairs(combinations(family, space)) do
            valid[#valid + 1] = configure(job, family, parameters) or nil
        end
    end
    return valid
end

local function distance(a, b)
    local sum = 0
    for name, value in pairs(a) do
        local other = rawget(b, name) or value
        sum = sum + 1000 * math.abs(value - other) // (value + other + 1)
    end
    return sum
end

---The family's default if that is valid, or else the valid variant of its space that is most like it.
---@param job table
---@param family table
---@return Variant?
function variant.default(job, family)
    local wish = complete(family, family.default(job))
    local carveout = take_carveout(family, wish)
    local best = check_parameters(family.parameters, family, wish) and configure(job, family, wish)
    local least = math.maxinteger
    for _, other in ipairs(best and {} or variant.space(job, family)) do
        local far = distance(other.parameters, wish)
        if far < least then
            best, least = other, far
        end
    end
    return best and merge(best, { carveout = job.target.language == "cuda" and carveout or nil })
end

return variant
