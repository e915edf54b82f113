-- The declarations of the op `linear`: what the runtime knows of it, and whose tuning an untuned problem borrows.
local catalogue = require("core.catalogue")
local op = require("core.op")
local schema = require("core.schema")
local util = require("core.util")

local WEIGHT_RULES = require("pieces.linear.weight_rules")

local linear = {
    summary = "y = x W^T + bias, with an optional norm of x before it, and a gate and a residual after it",
    -- Whatever its batch tile, a kernel can cover this many rows of x with the second axis of its grid.
    most_batch = 32768,
}

linear.keys = {
    { name = "n", kind = "dimension" },
    { name = "k", kind = "dimension" },
    schema.BATCH,
    { name = "dtype", kind = "format" },
    { name = "weights", kind = "format", follows = "dtype" },
    { name = "bias", kind = "flag" },
    schema.LAUNCH,
    { name = "out", kind = "format", follows = "dtype" },
    { name = "scales", one_of = { "none", "tensor", "row", "block" }, default = "none" },
    { name = "layout", one_of = { "native", "repacked" }, default = "native" },
    { name = "norm", one_of = { "none", "rms", "rms1p" }, default = "none" },
    { name = "glu", one_of = { "none", "gelu", "gelu_tanh", "silu" }, default = "none" },
    { name = "residual", kind = "flag" },
    { name = "rounding", one_of = { "once", "stepwise" }, default = "once" },
}

linear.scalars = { { name = "epsilon", type = "f32", default = 0, least = 0 } }

-- runtime/ops/linear.c passes these in this order. With a gate and no w_up, the two matrices are stacked in w, as are their
-- biases and scales, and kernels get the addresses of the second halves.
linear.operands = {
    { name = "x", access = "read", type = "dtype", shape = { "batch", "k" } },
    { name = "w", access = "read", type = "weights", shape = { "w_rows", "k" }, early = true },
    { name = "bias", access = "read", type = "dtype", shape = { "w_rows" }, layout = "dense", when = "bias == 1" },
    {
        name = "scales", access = "read", type = "f32", layout = "dense", when = "scales != 'none'", early = true,
        shape = { "scales == 'tensor' ? 1 : scales == 'row' ? w_rows : (w_rows + 127) / 128 * ((k + 127) / 128)" },
    },
    { name = "norm_weight", access = "read", type = "dtype", shape = { "k" }, layout = "dense", when = "norm != 'none'" },
    {
        name = "w_up", access = "read", type = "weights", shape = { "n", "k" }, when = "glu != 'none'", early = true,
        optional = true, otherwise = "w.address + n * w.stride",
    },
    {
        name = "bias_up", access = "read", type = "dtype", shape = { "n" }, layout = "dense",
        when = "bias == 1 && glu != 'none'", optional = true, otherwise = "bias.address + n * dtype.block_bytes",
    },
    {
        name = "scales_up", access = "read", type = "f32", shape = { "scale_count" }, layout = "dense", early = true,
        when = "scales != 'none' && glu != 'none'", optional = true,
        otherwise = "scales.address + (scales == 'tensor' ? 0 : 4 * scale_count)",
    },
    { name = "residual", access = "read", type = "out", shape = { "batch", "n" }, when = "residual == 1" },
    { name = "y", access = "write", type = "out", shape = { "batch", "n" }, may_be = { "residual" } },
}

linear.derived = {
    { name = "rows", is = "glu == 'none' ? n : 2 * n" },
    { name = "out_f32", is = "out == 'f32'" },
    { name = "scaling", is = "scales == 'none' ? 0 : scales == 'tensor' ? 1 : scales == 'row' ? 2 : 3" },
    { name = "scale_count", is = "scales == 'tensor' ? 1 : scales == 'row' ? n : (n + 127) / 128 * ((k + 127) / 128)" },
    { name = "norm", is = "norm == 'none' ? 0 : norm == 'rms' ? 1 : 2" },
    { name = "act", is = "glu == 'none' ? 0 : glu == 'gelu' ? 1 : glu == 'gelu_tanh' ? 2 : 3" },
    { name = "columns_per_row", is = "norm == 'none' ? 1 : 2" },
    { name = "repacked", is = "layout == 'repacked'" },
    { name = "columns", is = "batch * columns_per_row" },
    { name = "elements", is = "batch * n" },
    { name = "w_rows", is = "w_up.address ? n : rows" },
}

linear.requires = {
    { holds = schema.is_float("dtype"), message = "dtype={dtype} is not bf16, f16 or f32; a quantised format goes in weights=" },
    { holds = "out == dtype || out == 'f32'", message = "out={out} is neither the dtype nor f32" },
}
util.extend(linear.requires, WEIGHT_RULES)
util.extend(linear.requires, {
    {
        holds = "!repacked || k % weights.block_elements || n % weights.tile_rows == 0 && k % weights.tile_length == 0",
        message = "repacked {weights} needs n to be a multiple of {weights.tile_rows} and k of {weights.tile_length}, "
            .. "but the matrix is {n} x {k}; use the native layout",
    },
    {
        holds = "!act || w_up.address || !bias_up.address && !scales_up.address",
        message = "bias_up and scales_up go with w_up; stacked weights have stacked ones",
    },
    { holds = "!w_up.address || !bias || !n || bias_up.address", message = "bias_up is NULL" },
    { holds = "!w_up.address || !scaling || !scale_count || scales_up.address", message = "scales_up is NULL" },
    {
        holds = "w_rows == n || scales != 'block' || n % 128 == 0",
        message = "stacked weights with scales=block need n to be a multiple of 128",
    },
    {
        holds = "!repacked || w.address % 16 == 0 && w_up.address % 16 == 0",
        message = "repacked weights must lie at multiples of 16 bytes",
    },
    {
        holds = "!repacked || w.stride == k / weights.block_elements * weights.block_bytes",
        message = "repacked weights have no row stride; leave w_stride 0",
    },
    { holds = "!w_up.address || w_up.stride == w.stride", message = "w and w_up must have the same stride" },
})

local OTHER_16_BIT_TYPE = { bf16 = "f16", f16 = "bf16" }

local function other_dtype(problem)
    local other, changed = OTHER_16_BIT_TYPE[problem.dtype], {}
    for _, key in ipairs({ "dtype", "weights", "out" }) do
        changed[key] = problem[key] == problem.dtype and other or nil
    end
    return other and changed
end

-- The differences that hardly change the best parameters, the least costly first.
local CHANGES = {
    function(problem) return { bias = 1 - problem.bias } end,
    function(problem) return problem.dtype ~= "f32" and { out = problem.out == "f32" and problem.dtype or "f32" } or nil end,
    other_dtype,
    function(problem) return problem.residual == 1 and { residual = 0 } or nil end,
    op.other_launch,
    -- The bare product over the rows of both matrices.
    function(problem) return problem.glu ~= "none" and { glu = "none", n = 2 * problem.n } or nil end,
    -- Without a norm or a gate, both roundings give much the same kernels.
    function(problem)
        return problem.rounding == "stepwise" and problem.norm == "none" and problem.glu == "none" and { rounding = "once" } or nil
    end,
    op.round_batch,
    function(problem)
        local other = problem.scales == "none" and catalogue.format(problem.weights).tuned_like
        return other and { weights = other } or nil
    end,
}

---@param problem table
---@return table[] similar the problems whose tuning it may borrow, as the keys that differ, the most alike first
function linear.similar(problem)
    -- In a model's chain, these defaults do better than the winners of products alone.
    local has_better_default = problem.launch == "chained" and (problem.layout == "repacked" or problem.batch > 16)
    local list = {}
    for _, changed in ipairs(op.combine(problem, CHANGES)) do
        list[#list + 1] = not (has_better_default and changed.rounding) and changed or nil
    end
    return list
end

return linear
