-- Finds the ops, families, formats, targets and architectures, fills in what they leave out, and checks what they must have.
local check_format_fields = require("core.format_fields")
local needs = require("core.needs")
local op = require("core.op")
local util = require("core.util")

local catalogue = {}

---The version of the template contract, docs/templates.md. Families and formats say which they were written for.
catalogue.CONTRACT = 1

local function load(folder, name, required, defaults)
    local module = merge(defaults, require(folder .. "." .. name), { name = name })
    local where = ("%s/%s.lua"):format(folder, name)
    if not name:match("^%l[%l%d_]*$") then
        error(where .. ": a name has only lower-case letters, digits and underscores", 0)
    end
    for _, field in ipairs(required) do
        if module[field] == nil then
            error(("%s: the module has no '%s'"):format(where, field), 0)
        end
    end
    if module.contract and module.contract ~= catalogue.CONTRACT then
        error(("%s: written for contract %s, but this shapecut has contract %d"):format(
            where, module.contract, catalogue.CONTRACT), 0)
    end
    return util.strict(module)
end

local function all(folder, find)
    local list = {}
    for i, name in ipairs(modules(folder)) do
        list[i] = find(name)
    end
    return list
end

---@type fun(name: string): table
catalogue.op = util.memoise(function(name)
    return load("ops", name, {}, merge({ summary = name }, op.defaults(require("ops." .. name))))
end)

---@type fun(name: string): table
catalogue.format = util.memoise(function(name)
    local format = load("formats", name, { "contract", "block_elements", "block_bytes", "values", "random" }, {
        alignment = 1, codes = false, zero = 0, group = false, minimum = false, middle = false, scale_type = "f32", scaled = false,
        lane_bytes = false, nibble_steps = false, unit_offset = false, order = false, built_in = true, source = "",
        nibble_pairs = false, opaque = false, tuned_like = false,
    })
    check_format_fields(format)
    format.blocked, format.lossless = format.block_elements > 1, format.codes == "bf16"
    return format
end)

local find_family = util.memoise(function(name)
    local family = load("families", name, { "contract", "op", "summary", "parameters", "space", "default", "launch" }, {
        template = ("families/%s.cu.in"):format(name),
        fuses = false,
        serves = function() return true end,
        priority = function() return 0 end,
        derive = function() return {} end,
        check = function() return true end,
        promising = function() return true end,
        generals = function() return {} end,
        needs = {}, tags = {},
    })
    needs.check(family)
    local ops = table.concat(modules("ops"), ", ")
    if not (", " .. ops .. ","):find(", " .. family.op .. ",", 1, true) then
        error(("families/%s.lua: there is no op '%s'; there are %s"):format(name, family.op, ops), 0)
    end
    return family
end)

---@return table[]
function catalogue.ops()
    return all("ops", catalogue.op)
end

---@return table[]
function catalogue.formats()
    return all("formats", catalogue.format)
end

---The formats that one kernel reads. A general kernel for a built-in format reads all of those, so that they share its binary.
---@param name string the format of the kernel's problem
---@param general boolean
---@return table[]
function catalogue.formats_read_with(name, general)
    local own, list = catalogue.format(name), {}
    for _, format in ipairs(general and own.built_in and catalogue.formats() or { own }) do
        list[#list + 1] = format.built_in == own.built_in and format or nil
    end
    return list
end

---@param op_name string? only the families of this op
---@return table[]
function catalogue.families(op_name)
    local found = {}
    for _, family in ipairs(all("families", find_family)) do
        if not op_name or family.op == op_name then
            found[#found + 1] = family
        end
    end
    return found
end

local find_target = util.memoise(function(name)
    local target = load("targets", name, { "vendor", "language", "arch", "sm_count", "warp_width", "threads_per_sm",
        "shared_bytes_per_sm", "shared_bytes_per_block", "features" }, {
        device = name, stands_for = false, cache_bytes = 0, memory_bytes = 0, bandwidth_gbs = 0,
        tma_by_default = true, flushes_f16 = false,
    })
    needs.check_features(("targets/%s.lua"):format(name), target.features)
    return target
end)

---@return table[]
function catalogue.targets()
    return all("targets", find_target)
end

local find_architecture = util.memoise(function(name)
    return load("models", name, { "contract", "matrices" }, { model_types = { name }, gguf_architecture = false, step = false })
end)

---@return Architecture[]
function catalogue.architectures()
    return all("models", find_architecture)
end

return catalogue
