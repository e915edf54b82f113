-- What the generator's C side asks. A refusal is nil and a reason; a fault in a template is an error.
local catalogue = require("core.catalogue")
local emit = require("core.emit")
local needs = require("core.needs")
local repack = require("pieces.quant.repack")
local schema = require("core.schema")
local target = require("core.target")
local util = require("core.util")
local variant = require("core.variant")

local host = { target = target.find }

local function complete(problem)
    problem.general = problem.text:find("*", 1, true) ~= nil
    return util.strict(problem)
end

---@return table[]
function host.targets()
    return catalogue.targets()
end

---@param list string families and features, with commas between them
---@return string? names the same, sorted
---@return string? reason
function host.leave_out(list)
    local known, is_known, left_out, names = util.extend({}, needs.FEATURES), {}, {}, {}
    for _, family in ipairs(catalogue.families()) do
        known[#known + 1] = family.name
    end
    for _, name in ipairs(known) do
        is_known[name] = true
    end
    for name in list:gmatch("[^, ]+") do
        if not is_known[name] then
            return nil, ("'%s' is neither a feature nor a family; there are %s"):format(name, table.concat(known, ", "))
        elseif not left_out[name] then
            left_out[name], names[#names + 1] = true, name
        end
    end
    needs.left_out = left_out
    table.sort(names)
    return table.concat(names, ",")
end

-- The tags of the family and of the general kernels given, each once.
local function spell_tags(family, generals)
    local tags, seen = {}, {}
    for _, owner in ipairs(util.extend({ family }, generals)) do
        for _, tag in ipairs(owner.tags or {}) do
            tags[#tags + 1] = not seen[tag] and tag or nil
            seen[tag] = true
        end
    end
    return table.concat(tags, " ")
end

-- Those of the family's general kernels whose target and types meet its needs.
local function generals_of(family, whole)
    local list = {}
    for _, general in ipairs(needs.unmet(family, whole) and {} or family.generals(whole)) do
        local dtype = general.pattern:match("dtype=([%w_]+)")
        local types = { dtype = dtype, weights = general.pattern:match("weights=([%w_]+)") or dtype }
        list[#list + 1] = not needs.unmet(family, whole, types) and general or nil
    end
    return list
end

local function describe(family, whole)
    return {
        name = family.name, op = family.op, summary = family.summary, needs = needs.spell(family),
        tags = spell_tags(family, generals_of(family, whole)), refusal = needs.unmet(family, whole) or "",
        priority = 0, default = "",
    }
end

---@param brief table? the target; without one nothing is refused
---@return table[]
function host.families(brief)
    local list = {}
    for i, family in ipairs(catalogue.families()) do
        list[i] = describe(family, target.complete(brief or target.find("cpu")))
        list[i].refusal = brief and list[i].refusal or ""
    end
    return list
end

---What each family of the problem's op makes of it.
---@param problem table
---@param brief table the target
---@return table[]
function host.standings(problem, brief)
    local op, whole, list = catalogue.op(problem.op), target.complete(brief), {}
    local job = op.specialises(complete(problem)) and op.job(problem, whole, {})
    for i, family in ipairs(catalogue.families(op.name)) do
        local served, reason = nil, "only general kernels serve this problem"
        if job then
            served, reason = variant.serves(job, family)
        end
        local chosen = served and variant.default(job, family)
        list[i] = merge(describe(family, whole), chosen and {
            priority = family.priority(job), default = variant.spell_chosen(chosen),
        } or { refusal = not served and reason or "none of its variants is valid" })
    end
    return list
end

---@return table[]
function host.formats()
    local list = {}
    for i, format in ipairs(catalogue.formats()) do
        local tiled = repack.applies(format)
        list[i] = merge(format, { tile_rows = tiled and repack.ROWS or 0, tile_length = tiled and repack.LENGTH or 0 })
    end
    return list
end

---An op that declares no keys is a copy of an earlier release's module, and takes the schema that the library has.
---@return {name: string, text: string}[]
function host.schemas()
    local list = {}
    for i, op in ipairs(catalogue.ops()) do
        list[i] = { name = op.name, text = #op.keys > 0 and schema.spell(op) or "" }
    end
    return list
end

local function value_for(problem, given)
    if type(given) == "function" then
        return given(problem)
    end
    return given
end

-- How the tuner fills and judges each operand.
local function describe_operands(op, problem)
    local list = {}
    for i, operand in ipairs(op.operands) do
        local tolerance = value_for(problem, operand.tolerance)
        if op.reference and not tolerance and (operand.access == "write" or operand.access == "update") then
            error(("ops/%s.lua: the output %s has no tolerance"):format(op.name, operand.name), 0)
        end
        if operand.sparse and operand.access ~= "update" then
            error(("ops/%s.lua: %s is sparse, so its access must be update"):format(op.name, operand.name), 0)
        end
        list[i] = {
            tolerance = tolerance or 0, as_bytes = operand.as_bytes or false, repacked = value_for(problem, operand.repacked) or false,
            sparse = operand.sparse or false, repeats_rows = operand.repeats_rows or false,
        }
    end
    return list
end

---@param problem table
---@return table? facts `bytes` is negative if it is simply the size of the operands
---@return string? reason
function host.facts(problem)
    local op = catalogue.op(problem.op)
    local reason = op.check(complete(problem))
    if reason then
        return nil, reason
    end
    if #catalogue.families(op.name) == 0 then
        return nil, ("no family has op = '%s', so nothing can compute it"):format(op.name)
    end
    local independent = merge({ key = "", unit = 1 }, value_for(problem, op.independent) or {})
    return merge({
        tolerance = 0, bytes = op.bytes and op.bytes(problem) or -1, operands = describe_operands(op, problem),
        has_reference = op.reference and true, independent = independent.key, unit = independent.unit, draws = op.draws,
        reads_part = false,
    }, op.facts(problem))
end

---@param problem table
---@return table[]
function host.similar(problem)
    return catalogue.op(problem.op).similar(complete(problem))
end

---@param problem table
---@param draw integer
---@param data table the operands as arrays, and the scalars and sizes as numbers
---@return table data
function host.fill(problem, draw, data)
    catalogue.op(problem.op).fill(complete(problem), data, util.random(draw), draw)
    return data
end

---@param problem table
---@param data table
---@return table data
function host.reference(problem, data)
    catalogue.op(problem.op).reference(complete(problem), data)
    return data
end

-- The job, and the families that serve it with the preferred one first.
local function contenders(problem, brief)
    local op, families = catalogue.op(problem.op), {}
    if not op.specialises(complete(problem)) then
        return nil, families
    end
    local job = op.job(problem, target.complete(brief), {})
    for _, family in ipairs(catalogue.families(op.name)) do
        families[#families + 1] = variant.serves(job, family) and family or nil
    end
    table.sort(families, function(a, b)
        local first, second = a.priority(job), b.priority(job)
        return first > second or first == second and a.name < b.name
    end)
    return job, families
end

---@param problem table
---@param brief table the target
---@return string|false
function host.default(problem, brief)
    local job, families = contenders(problem, brief)
    for _, family in ipairs(families) do
        local chosen = variant.default(job, family)
        if chosen then
            return variant.spell_chosen(chosen)
        end
    end
    return false
end

---@param problem table
---@param brief table the target
---@return table variants a list, with the number of defaults at its start in `defaults`
function host.variants(problem, brief)
    local job, families = contenders(problem, brief)
    local list, listed = {}, {}
    local function add(chosen)
        local text = chosen and variant.spell_chosen(chosen)
        if text and not listed[text] then
            list[#list + 1], listed[text] = text, true
        end
    end
    for _, family in ipairs(families) do
        local chosen = variant.default(job, family)
        add(chosen)
        add(chosen and { family = family, parameters = chosen.parameters }) -- a carve-out may suit only a sequence
    end
    list.defaults = #list
    for _, family in ipairs(families) do
        for _, chosen in ipairs(variant.space(job, family)) do
            add(family.promising(chosen.job, chosen.config) and chosen)
        end
    end
    return list
end

---@param problem table
---@param brief table the target
---@param text string the variant
---@return table? source
---@return string? reason
function host.emit(problem, brief, text)
    local chosen, reason = variant.resolve(complete(problem), target.complete(brief), text)
    if not chosen then
        return nil, ("%s: %s"):format(text, reason)
    end
    return emit.source(chosen)
end

-- Whether a general kernel is built even if no problem asks for it.
local function is_built_in(general, on_request)
    for value in general.pattern:gmatch("=([%w_]+)") do
        if on_request[value] then
            return false
        end
    end
    return general.built_in ~= false
end

---@param brief table the target
---@return table[]
function host.generals(brief)
    local list, on_request = {}, {}
    for _, format in ipairs(catalogue.formats()) do
        on_request[format.name] = not format.built_in
    end
    for _, family in ipairs(catalogue.families()) do
        for _, general in ipairs(generals_of(family, target.complete(brief))) do
            list[#list + 1] = {
                pattern = general.pattern, variant = variant.spell(family, general.parameters),
                guards = emit.guards(general.when or {}), priority = general.priority, place = #list,
                tags = spell_tags(family, { general }), built_in = is_built_in(general, on_request),
                off_path = general.off_path or false,
            }
        end
    end
    table.sort(list, function(a, b)
        return a.priority > b.priority or a.priority == b.priority and a.place < b.place
    end)
    return list
end

---@param name string a format
---@param seed integer
---@param count integer
---@return table sample the values as a list, and the bytes in `blocks`
function host.sample(name, seed, count)
    local format, draw = catalogue.format(name), util.random(seed)
    local values, blocks = {}, {}
    for i = 1, count do
        blocks[i] = format.random(draw)
        util.extend(values, format.values(blocks[i]))
    end
    values.blocks = table.concat(blocks)
    return values
end

---@param name string a format
---@param blocks string
---@return number[]
function host.decode(name, blocks)
    local format, values = catalogue.format(name), {}
    for first = 1, #blocks, format.block_bytes do
        util.extend(values, format.values(blocks:sub(first, first + format.block_bytes - 1)))
    end
    return values
end

---@param name string a format
---@return integer[]
function host.repack_order(name)
    return repack.order(catalogue.format(name))
end

return host
