-- The second half of a layer of experts. For each token, y = residual + the sum over its slots of routing · (h Wᵀ + bias), with the
-- matrix of the expert that `ids` names there. An id that is out of range reads nothing, and adds nothing.
local experts = require("pieces.experts.op")
local reference = require("pieces.experts.reference")

local down = {
    half = "down",
    as_linear = function() return { out = "f32", norm = "none", glu = "none" } end,
    activation_bytes = function(problem, element)
        return problem.top_k * (8.0 + element * problem.k) + (1 + problem.residual) * element * problem.n
    end,
}

down.module = {
    summary = "for each token, the weighted sum of the products of h with its experts' down, plus a residual",
    fill = reference.fill_down, reference = reference.down,
    keys = { { name = "residual", kind = "flag" } },
    operands = {
        { name = "h", access = "read", type = "dtype", shape = { "batch", "top_k * k" }, layout = "dense" },
        { name = "ids", access = "read", type = "i32", shape = { "batch", "top_k" }, layout = "dense", early = true },
        { name = "routing", access = "read", type = "f32", shape = { "batch", "top_k" }, layout = "dense" },
        experts.stack({ name = "w", shape = { "experts * n", "k" } }),
        { name = "bias", access = "read", type = "dtype", shape = { "experts * n" }, layout = "dense", when = "bias == 1" },
        {
            name = "scales", access = "read", type = "f32", shape = { "experts * scale_pitch" }, layout = "dense",
            when = "scales != 'none'", early = true,
        },
        { name = "residual", access = "read", type = "dtype", shape = { "batch", "n" }, when = "residual == 1" },
        {
            name = "y", access = "write", type = "dtype", shape = { "batch", "n" }, may_be = { "residual" },
            tolerance = function(problem) return experts.tolerance(down, problem) end,
        },
        -- Each pair's product, and for each token and each block's rows, how many of those have been stored.
        { name = "products", access = "scratch", type = "f32", shape = { "pairs * n" }, layout = "dense" },
        { name = "arrivals", access = "zeroed", type = "i32", shape = { "batch * ((n + 1) / 2)" }, layout = "dense" },
    },
    derived = {
        { name = "w_rows", is = "n" },
        { name = "out_f32", is = "1" },
        { name = "x", is = "h.address" },
        { name = "x_stride", is = "k * dtype.block_bytes" },
    },
    requires = {},
}

return experts.op(down)
