-- What a config says of how its checkpoint is quantised. Where the tensors are at hand, they tell which modules are quantised, and
-- this tells only what they cannot.
local config = require("pieces.model.config")
local module_list = require("pieces.model.module_list")
local util = require("core.util")

local USE_TENSORS = "so the config alone does not say how each layer is stored; name the model's safetensors files instead"
local ACT_ORDER = "asks for act-order, which is not supported; use a checkpoint made without it"

---@class Storage How a module is stored.
---@field kind "int4"|"nvfp4"|"mxfp4"|"fp8"
---@field group integer? of int4, where 0 is a whole row
---@field symmetric boolean? of int4
---@field scaling ("tensor"|"row"|"block")? of fp8

---@class Scheme
---@field method string
---@field packing string? of int4, as the op import_int4 names it
---@field groups integer[] the sizes that int4's groups may have
---@field varies boolean? they may have others too
---@field symmetric boolean? the zero points need not be kept
---@field refusal string? why no quantised module can be read
---@field storages fun(): fun(module: string): Storage? for a config alone; nothing for a module that stays dense

local function refusal(settings, key, cause, ...)
    return ("%s%s %s"):format(settings.prefix, key, cause:format(...))
end

local function shown(value)
    return (tostring(math.type(value) and math.tointeger(value) or value):match("^[^%c]*"):sub(1, 40))
end

-- The refusal of a setting that is present, and has none of these values.
local function unless_one_of(settings, key, ...)
    local value = settings:value(key)
    for _, allowed in ipairs({ ... }) do
        if (type(value) == "string" and value:lower() or value) == allowed then
            return nil
        end
    end
    local spelt = (type(value) == "string" and type((...)) ~= "string" and '"%s", in quotes' or "%s"):format(shown(value))
    return value ~= nil and refusal(settings, key, "is %s, but only %s is supported", spelt, table.concat({ ... }, " or ")) or nil
end

local function unless_absent(settings, key)
    local value = settings:value(key)
    local is_set = value and (type(value) ~= "table" or #value > 0 or settings:object(key))
    return is_set and refusal(settings, key, "is set, which is not supported") or nil
end

local function group_size(settings, default)
    return settings:value("group_size") == -1 and 0 or settings:size_or_none("group_size", default) or 0
end

local function is_head(module)
    return module:find("lm_head$") ~= nil
end

local function is_router(module)
    return module:find("%.gate$") or module:find("%.shared_expert_gate$") or module:find("%.router$")
end

-- One storage for every module but the head, the routers, and those in the lists with these keys.
local function everywhere(settings, storage, ...)
    local lists = {}
    for i, key in ipairs({ "modules_to_not_convert", "ignored_layers", ... }) do
        lists[i] = module_list(settings, key)
    end
    return function(module)
        for _, is_listed in ipairs(lists) do
            if is_listed(module) then
                return nil
            end
        end
        return not is_router(module) and (not is_head(module) or settings:flag("lm_head")) and storage or nil
    end
end

local function uniform(settings, storage, scheme)
    return merge({
        groups = { storage.group }, symmetric = storage.symmetric, storages = function() return everywhere(settings, storage) end,
    }, scheme)
end

local METHODS = {}

function METHODS.gptq(settings)
    local key = settings:value("checkpoint_format") and "checkpoint_format" or "format"
    local varies, group = settings:object("dynamic") ~= nil, group_size(settings, 128)
    local storage = { kind = "int4", group = group, symmetric = settings:flag("sym", true) and not varies }
    local reorders = settings:flag("desc_act") and group > 0 and not settings:flag("static_groups")
    return uniform(settings, storage, {
        packing = (settings:text(key) or "gptq"):lower(), varies = varies,
        refusal = unless_one_of(settings, "bits", 4) or unless_one_of(settings, key, "gptq", "gptq_v2")
            or reorders and refusal(settings, "desc_act", ACT_ORDER) or unless_absent(settings, "is_marlin_format")
            or unless_absent(settings, "rotation") or unless_absent(settings, "adapter"),
        storages = function()
            if varies or settings:value("modules_in_block_to_quantize") then
                settings:refuse(varies and "dynamic" or "modules_in_block_to_quantize", "is set, %s", USE_TENSORS)
            end
            return everywhere(settings, storage)
        end,
    })
end

function METHODS.awq(settings)
    return uniform(settings, { kind = "int4", group = group_size(settings, 128), symmetric = false }, {
        packing = "awq",
        refusal = unless_one_of(settings, "bits", 4) or unless_one_of(settings, "version", "gemm")
            or unless_one_of(settings, "format", "gemm") or unless_one_of(settings, "checkpoint_format", "gemm")
            or unless_one_of(settings, "backend", "autoawq", "auto")
            or not settings:flag("zero_point", true) and refusal(settings, "zero_point", "is false, which is not supported") or nil,
    })
end

local function unless_usual_block(settings, key)
    local block = settings:value(key)
    local usual = block == nil or type(block) == "table" and #block == 2 and block[1] == 128 and block[2] == 128
    return not usual and refusal(settings, key, "is not [128, 128], the only one that is supported") or nil
end

-- Transformers takes a block size that is left out as 128 x 128, and a null as a scale for each tensor.
function METHODS.fp8(settings)
    local scaling = settings:raw("weight_block_size") == settings.file.null and "tensor" or "block"
    return uniform(settings, { kind = "fp8", scaling = scaling }, { refusal = unless_usual_block(settings, "weight_block_size") })
end

function METHODS.fbgemm_fp8(settings)
    return uniform(settings, { kind = "fp8", scaling = "row" }, {})
end

function METHODS.mxfp4(settings)
    return {
        groups = {},
        storages = function()
            local storage_of = everywhere(settings, { kind = "mxfp4" })
            return function(module) return module:find(".experts.", 1, true) and storage_of(module) or nil end
        end,
    }
end

local MODELOPT_STORAGES = {
    FP8 = { kind = "fp8", scaling = "tensor" }, FP8_PER_CHANNEL_PER_TOKEN = { kind = "fp8", scaling = "row" },
    FP8_PB_WO = { kind = "fp8", scaling = "block" }, NVFP4 = { kind = "nvfp4" }, W4A16_NVFP4 = { kind = "nvfp4" },
}

function METHODS.modelopt(outer)
    local settings = outer:object("quantization") or outer
    local algorithm = settings:text("quant_algo")
    local storage, mixed = MODELOPT_STORAGES[(algorithm or ""):upper()], algorithm == "MIXED_PRECISION"
    return {
        groups = {},
        refusal = algorithm and not storage and not mixed
            and refusal(settings, "quant_algo", "is %s, but only FP8 and NVFP4 are supported", shown(algorithm)) or nil,
        storages = function()
            if mixed then
                settings:refuse("quant_algo", "is MIXED_PRECISION, %s", USE_TENSORS)
            end
            return everywhere(settings, storage, "ignore", "exclude_modules") -- with no algorithm, only the cache is quantised
        end,
    }
end

local FP8_STRATEGIES = { tensor = "tensor", channel = "row", block = "block" }
local FP4_KINDS = { [16] = "nvfp4", [32] = "mxfp4" }

-- Of one of compressed-tensors' groups of modules: its Storage, or else a refusal.
local function read_weights(weights)
    local bits, type, group = weights:size("num_bits", 8), weights:text("type") or "int", group_size(weights)
    local symmetric, order = weights:flag("symmetric", true), weights:value("actorder")
    local strategy = weights:text("strategy") or weights:value("group_size") == -1 and "channel" or group > 0 and "group" or "tensor"
    if order == true or order == "group" or order == "dynamic" then
        return nil, refusal(weights, "actorder", ACT_ORDER)
    elseif type == "int" and bits == 4 and (strategy == "group" or strategy == "channel") then
        return { kind = "int4", group = group, symmetric = symmetric }
    elseif type == "float" and symmetric and bits == 4 and FP4_KINDS[group] then
        return { kind = FP4_KINDS[group] }
    elseif type == "float" and symmetric and bits == 8 and FP8_STRATEGIES[strategy] then
        return { kind = "fp8", scaling = FP8_STRATEGIES[strategy] }, unless_usual_block(weights, "block_structure")
    end
    return nil, refusal(weights, "num_bits", "is %d, with the type %s and the strategy %s, which is not supported", bits, shown(type),
        shown(strategy))
end

-- A group that names a module comes before one that takes every linear layer.
local function compressed_storages(settings, groups)
    local is_ignored, usual = module_list(settings, "ignore"), nil
    for _, group in ipairs(groups) do
        group.is_target = module_list(group.settings, "targets")
        usual = usual or group.is_target("Linear") and group.storage or nil
    end
    return function(module)
        local storage = not is_router(module) and usual or nil
        for i = #groups, 1, -1 do
            storage = groups[i].is_target(module) and groups[i].storage or storage
        end
        return not is_ignored(module) and storage or nil
    end
end

METHODS["compressed-tensors"] = function(settings)
    local all, groups = settings:object("config_groups"), {}
    local scheme = {
        packing = "compressed_tensors", groups = {}, refusal = unless_absent(settings, "transform_config"),
        storages = function() return compressed_storages(settings, groups) end,
    }
    for _, name in ipairs(all and all.keys or {}) do
        local group = all:object(name)
        local weights = group and group:object("weights")
        if weights then
            local storage, cause = read_weights(weights)
            scheme.refusal = scheme.refusal or cause
            scheme.symmetric = scheme.symmetric or storage and storage.symmetric
            util.extend(scheme.groups, { storage and storage.group })
            groups[#groups + 1] = { settings = group, storage = storage }
        end
    end
    return scheme
end

-- The library of model files gives a quantiser's own file as the setting of that name.
local function find(settings)
    local outer = settings:under("")
    local own = config.holder(settings, "quantization_config"):object("quantization_config")
    local method = own and (own:text("quant_method") or own:value("quant_algo") and "modelopt")
    if method then
        return own, method:lower():match("^modelopt") or method:lower()
    end
    local modelopt, gptq = outer:object("hf_quant_config"), outer:object("quantize_config")
    if own and not modelopt and not gptq then
        own:refuse("quant_method", "is missing")
    end
    return modelopt or gptq, modelopt and "modelopt" or gptq and (gptq:text("quant_method") or "gptq"):lower()
end

---@param settings Settings of the language model
---@return Scheme? scheme nothing if the config says that nothing is quantised
return function(settings)
    local own, method = find(settings)
    if not own then
        return nil
    end
    local scheme = METHODS[method] and METHODS[method](own) or {
        groups = {},
        refusal = refusal(own, "quant_method", "is '%s', but only gptq, awq, compressed-tensors, modelopt, fp8, fbgemm_fp8 and mxfp4 "
            .. "are supported", shown(method)),
    }
    return merge(scheme, { method = method })
end
