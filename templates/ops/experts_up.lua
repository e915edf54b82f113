-- The first half of a layer of experts. For each token and each of its slots, h = act(x Wᵀ + bias) · (x W_upᵀ + bias_up), with the
-- matrices of the expert that `ids` names there. An id that is out of range reads nothing, and gives zeros.
local activations = require("pieces.pointwise.activations")
local experts = require("pieces.experts.op")
local reference = require("pieces.experts.reference")

local ACTS = merge(activations, { clamped = 4 })

local up = {
    half = "up",
    as_linear = function(problem) return { out = problem.dtype, norm = problem.norm, glu = "silu" } end,
    activation_bytes = function(problem, element) return element * problem.k + problem.top_k * (4.0 + element * problem.n) end,
}

up.module = {
    summary = "for each token and each of its experts, the gated product of x with that expert's gate and up",
    -- It cannot ask for any weights before it has the ids.
    waits_first = true,
    fill = reference.fill_up, reference = reference.up,
    keys = {
        { name = "norm", one_of = { "none", "rms", "rms1p" }, default = "none" },
        { name = "glu", one_of = { "gelu", "gelu_tanh", "silu", "clamped" }, default = "silu" },
    },
    scalars = {
        { name = "epsilon", type = "f32", default = 0, least = 0 },
        { name = "limit", type = "f32", default = 7, least = 0 },
        { name = "alpha", type = "f32", default = 1.702 },
    },
    -- Without w_up, each expert has its gate's rows and then its up's in w, and likewise its biases and scales.
    operands = {
        { name = "x", access = "read", type = "dtype", shape = { "batch", "k" } },
        { name = "ids", access = "read", type = "i32", shape = { "batch", "top_k" }, layout = "dense" },
        experts.stack({ name = "w", shape = { "experts * w_rows", "k" }, early = false }),
        { name = "bias", access = "read", type = "dtype", shape = { "experts * w_rows" }, layout = "dense", when = "bias == 1" },
        {
            name = "scales", access = "read", type = "f32", shape = { "experts * scale_pitch" }, layout = "dense",
            when = "scales != 'none'",
        },
        { name = "norm_weight", access = "read", type = "dtype", shape = { "k" }, layout = "dense", when = "norm != 'none'" },
        experts.stack({
            name = "w_up", shape = { "experts * n", "k" }, early = false, optional = true, otherwise = "w.address + n * w.stride",
        }),
        {
            name = "bias_up", access = "read", type = "dtype", shape = { "experts * n" }, layout = "dense", when = "bias == 1",
            optional = true, otherwise = "bias.address + n * dtype.block_bytes",
        },
        {
            name = "scales_up", access = "read", type = "f32", shape = { "experts * scale_pitch" }, layout = "dense",
            when = "scales != 'none'", optional = true, otherwise = "scales.address + (scales == 'tensor' ? 0 : 2 * scale_pitch)",
        },
        {
            name = "h", access = "write", type = "dtype", shape = { "batch", "top_k * n" }, layout = "dense",
            tolerance = function(problem) return experts.tolerance(up, problem) end,
        },
    },
    derived = {
        { name = "rows", is = "2 * n" },
        { name = "w_rows", is = "w_up.address ? n : rows" },
        { name = "out_f32", is = "dtype == 'f32'" },
        { name = "norm", is = "norm == 'none' ? 0 : norm == 'rms' ? 1 : 2" },
        {
            name = "act", is = "glu == 'gelu' ? 1 : glu == 'gelu_tanh' ? 2 : glu == 'silu' ? 3 : 4", c_type = "int",
            constant = function(problem) return problem.glu and ACTS[problem.glu] end,
        },
    },
    requires = {
        {
            holds = "w_up.address || !bias_up.address && !scales_up.address",
            message = "bias_up and scales_up go with w_up; stacked weights have stacked ones",
        },
        { holds = "!w_up.address || !bias || !n || bias_up.address", message = "bias_up is NULL" },
        { holds = "!w_up.address || !scale_pitch || scales_up.address", message = "scales_up is NULL" },
        {
            holds = "w_rows == n || scales != 'block' || n % 128 == 0",
            message = "stacked weights with scales=block need n to be a multiple of 128",
        },
        { holds = "!repacked || w_up.address % 16 == 0", message = "repacked weights must lie at multiples of 16 bytes" },
        { holds = "!w_up.address || w_up.stride == w.stride", message = "w and w_up must have the same stride" },
    },
}

return experts.op(up)
