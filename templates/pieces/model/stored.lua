-- The formats of a model's quantised matrices, for a list of its shapes.
local config = require("pieces.model.config")
local packed = require("pieces.model.packed")
local read_scheme = require("pieces.model.quantisation")

local stored = {}

local function note(matrix, found, reason)
    matrix.weights, matrix.scales, matrix.skipped = found and found.format, found and found.scaling, reason
    return matrix
end

---Gives the matrices of a config the fields `weights` and `scales`, or else `skipped`, which says why they cannot be read.
---@param settings Settings
---@param matrices Matrices
function stored.from_config(settings, matrices)
    local scheme = read_scheme(settings)
    local storage_of = scheme and not scheme.refusal and scheme.storages()
    for _, matrix in ipairs(scheme and matrices or {}) do
        local storage = storage_of and storage_of(matrix.name)
        if storage and storage.kind == "fp8" then
            matrix.weights, matrix.scales = "fp8", storage.scaling
        elseif storage then
            note(matrix, packed.read(packed.imagine(scheme, storage, matrix, config.dtype(settings)), matrix.name, scheme))
        elseif matrix.name ~= "lm_head" then
            matrix.skipped = scheme.refusal
        end
    end
end

---The modules of a safetensors file whose codes are packed into wider integers, with those same fields.
---@param settings Settings
---@return table[]
function stored.from_tensors(settings)
    local list, tensors, scheme = {}, settings.file.tensors, read_scheme(settings)
    for name, tensor in pairs(tensors) do
        local module = name:match("^(.*)%.qweight$") or name:match("^(.*)%.weight_packed$")
            or tensor.type == "u8" and name:match("^(.*)%.weight$")
        if module then
            local found, reason = packed.read(tensors, module, scheme)
            reason = reason or not found and (scheme and scheme.refusal or "its weight is in u8, with no scales that are known") or nil
            list[#list + 1] = note({ name = module, n = found and found.n or 1, k = found and found.k or 1, count = 1 }, found, reason)
        end
    end
    return list
end

return stored
