-- The tensors of a quantised module in a safetensors file, and the imports that make a matrix of them.
local catalogue = require("core.catalogue")
local int4 = require("pieces.quant.int4")
local util = require("core.util")

local SCALE_BLOCK = 128
local FLOATS = { "f32", "bf16", "f16" }

local INT4_FLAWS = {
    "g_idx is out of order, as act-order makes it, which is not supported",
    "a zero point is not 8, though the config says that the weights are symmetric",
}
local FP4_FLAWS = { "a block's scale is negative or not a number" }

---@class Import An op that makes some rows of a weight.
---@field problem string
---@field shape integer[] of those rows
---@field sources Source[] each with its `operand`
---@field flaws string[] what each of the op's flags means

---@class Packed
---@field n integer
---@field k integer
---@field format string
---@field source Source|Import of the matrix
---@field scaling ("tensor"|"row"|"block")? of scales that lie apart
---@field scales (Source|Import)? which makes one for each row, or for each block
---@field names string[] of the tensors that it stands for

local packed = { FP4_FLAWS = FP4_FLAWS }

-- Keeps the first reason why a module cannot be read. The reading may go on, but its result is dropped.
local function fail(self, cause, ...)
    self.cause = self.cause or cause:format(...)
end

local function spell(shape)
    return #shape > 0 and table.concat(shape, " x ") or "one value"
end

local function has(self, ending)
    return self.tensors[self.module .. ending]
end

-- The tensor with this ending, which must have one of the types, and the shape if that is given.
local function take(self, operand, ending, types, shape)
    local tensor = has(self, ending) or fail(self, "its tensor %s is missing", ending:sub(2)) or { type = types[1], shape = {} }
    local wanted = table.concat(types, " or ")
    if not (" %s "):format(wanted):find((" %s "):format(tensor.type), 1, true) then
        fail(self, "its tensor %s is in %s, and not %s", ending:sub(2), tensor.type, wanted)
    elseif shape and spell(tensor.shape) ~= spell(shape) then
        fail(self, "its tensor %s is %s, but the others make it %s", ending:sub(2), spell(tensor.shape), spell(shape))
    end
    table.insert(self.names, self.module .. ending)
    return { operand = operand, name = self.module .. ending, type = tensor.type, shape = #tensor.shape > 0 and tensor.shape or { 1 } }
end

local function take_matrix(self, operand, ending, types)
    local source = take(self, operand, ending, types)
    if #source.shape ~= 2 or source.shape[1] == 0 or source.shape[2] == 0 then
        fail(self, "its tensor %s is %s, and not a matrix", ending:sub(2), spell(source.shape))
        source.shape = { 1, 1 }
    end
    return source, source.shape[1], source.shape[2]
end

local function group_of(self, k, count)
    for _, size in ipairs(util.extend({ 0 }, self.scheme.groups)) do
        if (size > 0 and util.ceil_div(k, size) or 1) == count then
            return size > 0 and size or k
        end
    end
    if not self.scheme.varies or k % count > 0 then
        fail(self, "it has %d groups in rows of %d, which the config does not give", count, k)
    end
    return util.ceil_div(k, count)
end

local function imported(problem, n, k, format, sources, flaws)
    return { n = n, k = k, format = format, source = { problem = problem, shape = { n, k }, sources = sources, flaws = flaws } }
end

local function import_int4(self, n, k, group, sources, zero_points)
    local dtype = sources[2].type
    for _, length in ipairs(int4.GROUPS) do
        if k % length == 0 and (group >= k or group % length == 0) then
            local format = int4.name(length, dtype, zero_points)
            local problem = ("import_int4 n=%d k=%d group=%d packing=%s dtype=%s weights=%s"):format(
                n, k, group, self.scheme.packing, dtype, format)
            return imported(problem, n, k, format, sources, INT4_FLAWS)
        end
    end
    fail(self, "it has rows of %d in groups of %d, but both must be multiples of 32", k, group)
end

local function read_gptq_or_awq(self)
    local scheme = self.scheme
    if not scheme or scheme.method ~= "gptq" and scheme.method ~= "awq" then
        return fail(self, "no config.json says whether it is GPTQ or AWQ")
    end
    local codes, rows = take_matrix(self, "codes", ".qweight", { "i32" })
    local scales, groups, n = take_matrix(self, "scales", ".scales", int4.SCALE_TYPES)
    local k = scheme.method == "awq" and rows or 8 * rows
    if n % 8 > 0 or codes.shape[2] ~= (scheme.method == "awq" and n // 8 or n) then
        fail(self, "its qweight of %s does not hold 4-bit codes for %d outputs", spell(codes.shape), n)
    end
    local sources = { codes, scales, take(self, "zeros", ".qzeros", { "i32" }, { groups, n // 8 }) }
    sources[4] = has(self, ".g_idx") and take(self, "g_idx", ".g_idx", { "i32" }, { k })
    return import_int4(self, n, k, group_of(self, k, groups), sources, not scheme.symmetric)
end

local function read_compressed_int4(self)
    if not self.scheme or self.scheme.packing ~= "compressed_tensors" then
        return fail(self, "no config.json of compressed-tensors says how many bits its codes have")
    end
    local codes, n, words = take_matrix(self, "codes", ".weight_packed", { "i32" })
    local groups = select(3, take_matrix(self, "scales", ".weight_scale", int4.SCALE_TYPES))
    local sources, k = { codes, take(self, "scales", ".weight_scale", int4.SCALE_TYPES, { n, groups }) }, 8 * words
    local zero_points = has(self, ".weight_zero_point") ~= nil or not self.scheme.symmetric
    sources[3] = zero_points and take(self, "zeros", ".weight_zero_point", { "i32" }, { util.ceil_div(n, 8), groups }) or nil
    sources[#sources + 1] = has(self, ".weight_g_idx") and take(self, "g_idx", ".weight_g_idx", { "i32" }, { k })
    table.insert(self.names, self.module .. ".weight_shape") -- which the other shapes imply
    return import_int4(self, n, k, group_of(self, k, groups), sources, zero_points)
end

local function import_scales(source, count, n, reciprocal)
    local problem = ("import_scales n=%d count=%d dtype=%s%s"):format(n, count, source.type, reciprocal and " reciprocal=1" or "")
    return { problem = problem, shape = { n }, sources = { source }, flaws = {} }
end

---The sizes other than 1, which quantisers add and leave out as they please.
---@param shape integer[]
---@return string
function packed.squeezed(shape)
    local sizes = {}
    for _, size in ipairs(shape) do
        sizes[#sizes + 1] = size ~= 1 and size or nil
    end
    return spell(sizes)
end

-- ModelOpt stores the factor of the whole matrix, and compressed-tensors its reciprocal.
local function read_fp4(self, ending)
    local codes, n, bytes = take_matrix(self, "codes", ending, { "u8" })
    local whole = has(self, ".weight_scale_2") and ".weight_scale_2" or has(self, ".weight_global_scale") and ".weight_global_scale"
    local format, dtype, group, k = whole and "nvfp4" or "mxfp4", whole and "fp8" or "u8", whole and 16 or 32, 2 * bytes
    local length = catalogue.format(format).block_elements
    if k % length > 0 then
        fail(self, "it has rows of %d, but %s needs a multiple of %d", k, format, length)
    end
    local sources = { codes, take(self, "scales", ".weight_scale", { dtype }, { n, k // group }) }
    local problem = ("import_fp4 n=%d k=%d dtype=%s weights=%s"):format(n, k, dtype, format)
    local matrix = imported(problem, n, k, format, sources, FP4_FLAWS)
    if whole then
        local source = take(self, "from", whole, FLOATS)
        if packed.squeezed(source.shape) ~= spell({}) then
            fail(self, "its tensor %s is %s, and not one value", whole:sub(2), spell(source.shape))
        end
        matrix.scaling, matrix.scales = "tensor", import_scales(source, 1, n, whole == ".weight_global_scale")
    end
    return matrix
end

local function read_fp8(self)
    local source, n, k = take_matrix(self, nil, ".weight", { "fp8" })
    local scales = take(self, "from", has(self, ".weight_scale_inv") and ".weight_scale_inv" or ".weight_scale", FLOATS)
    local down, across, stored = util.ceil_div(n, SCALE_BLOCK), util.ceil_div(k, SCALE_BLOCK), packed.squeezed(scales.shape)
    local matrix = { n = n, k = k, format = "fp8", source = source }
    if stored == spell({}) then
        matrix.scaling, matrix.scales = "tensor", import_scales(scales, 1, n)
    elseif stored == spell({ n }) and scales.shape[1] == n then
        matrix.scaling, matrix.scales = "row", import_scales(scales, n, n)
    elseif stored == packed.squeezed({ down, across }) and scales.shape[1] == down then
        matrix.scaling, matrix.scales = "block", import_scales(scales, down * across, down * across)
    else
        fail(self, "its scales are %s, but fp8 needs one for the tensor, each row or each 128 x 128 block", spell(scales.shape))
    end
    return matrix
end

-- As a PyTorch model holds a matrix that was imported already: with an f32 scale for each row, or for each block.
local function read_imported(self)
    local source, n, k = take_matrix(self, nil, ".weight", { "fp8", "nvfp4" })
    local by_block = #has(self, ".scales").shape == 2
    local down, across = util.ceil_div(n, SCALE_BLOCK), util.ceil_div(k, SCALE_BLOCK)
    local scales = take(self, nil, ".scales", { "f32" }, by_block and { down, across } or { n })
    scales.shape = { by_block and down * across or n }
    return { n = n, k = k, format = source.type, source = source, scaling = by_block and "block" or "row", scales = scales }
end

local function reader_of(self)
    local weight, codes = has(self, ".weight"), has(self, ".weight_packed")
    if has(self, ".qweight") then
        return read_gptq_or_awq
    elseif weight and has(self, ".scales") then
        return read_imported
    elseif codes then
        return codes.type == "u8" and read_fp4 or read_compressed_int4, ".weight_packed"
    elseif weight and weight.type == "u8" and has(self, ".weight_scale_2") then
        return read_fp4, ".weight"
    end
    return weight and weight.type == "fp8" and read_fp8
end

---@param tensors table<string, {type: string, shape: integer[]}>
---@param module string
---@param scheme Scheme?
---@return Packed? matrix nothing if the module is not quantised, or cannot be read
---@return string? reason why it cannot be read
function packed.read(tensors, module, scheme)
    local self = { tensors = tensors, module = module, scheme = scheme, names = {} }
    local read, ending = reader_of(self)
    if not read or scheme and scheme.refusal then
        return nil, read and scheme.refusal or nil
    end
    local matrix = read(self, ending)
    return not self.cause and merge(matrix, { names = self.names }) or nil, self.cause
end

local function imagine_int4(add, scheme, storage, n, k, dtype)
    local groups = storage.group > 0 and util.ceil_div(k, storage.group) or 1
    if scheme.packing == "compressed_tensors" then
        add(".weight_packed", "i32", n, util.ceil_div(k, 8))
        add(".weight_scale", dtype, n, groups)
        return storage.symmetric or add(".weight_zero_point", "i32", util.ceil_div(n, 8), groups)
    end
    add(".scales", "f16", groups, n)
    add(".qzeros", "i32", groups, n // 8)
    if scheme.packing == "awq" then
        return add(".qweight", "i32", k, n // 8)
    end
    add(".qweight", "i32", util.ceil_div(k, 8), n)
    add(".g_idx", "i32", k)
end

---The tensors that the scheme's quantiser would write for a module, for a config that has none beside it.
---@param scheme Scheme
---@param storage Storage
---@param module {name: string, n: integer, k: integer}
---@param dtype string of the model
---@return table<string, {type: string, shape: integer[]}>
function packed.imagine(scheme, storage, module, dtype)
    local tensors, n, k, compressed = {}, module.n, module.k, scheme.packing == "compressed_tensors"
    local function add(ending, type, ...)
        tensors[module.name .. ending] = { type = type, shape = { ... } }
    end
    if storage.kind == "int4" then
        imagine_int4(add, scheme, storage, n, k, dtype)
    elseif storage.kind == "fp8" then
        local shapes = { tensor = {}, row = { n, 1 }, block = { util.ceil_div(n, SCALE_BLOCK), util.ceil_div(k, SCALE_BLOCK) } }
        add(".weight", "fp8", n, k)
        add(scheme.method == "fp8" and ".weight_scale_inv" or ".weight_scale", compressed and dtype or "f32",
            table.unpack(shapes[storage.scaling]))
    elseif storage.kind == "nvfp4" then
        add(compressed and ".weight_packed" or ".weight", "u8", n, k // 2)
        add(".weight_scale", "fp8", n, k // 16)
        add(compressed and ".weight_global_scale" or ".weight_scale_2", "f32")
    else
        add(".weight_packed", "u8", n, k // 2)
        add(".weight_scale", "u8", n, k // 32)
    end
    return tensors
end

return packed
