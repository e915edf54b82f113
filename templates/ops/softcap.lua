local schema = require("core.schema")
local util = require("core.util")

local ROWS = { "batch", "n" }
local TOLERANCES = { bf16 = 4e-3, f16 = 5e-4, f32 = 2e-6 }
local CAPS = { 0.5, 4000, 10 } -- one that saturates, one that changes next to nothing, and one between

return {
    summary = "y = cap * tanh(x / cap)",
    kernels_agree = true, independent = { key = "batch" }, draws = #CAPS,
    keys = { { name = "n", kind = "dimension" }, schema.BATCH, { name = "dtype", kind = "format" }, schema.LAUNCH },
    scalars = { { name = "cap", type = "f32", least = 1e-30, most = 1e30 } },
    operands = {
        { name = "x", access = "read", type = "dtype", shape = ROWS },
        {
            name = "y", access = "write", type = "dtype", shape = ROWS, may_be = { "x" },
            tolerance = function(problem) return TOLERANCES[problem.dtype] end,
        },
    },
    requires = { schema.require_float("dtype") },
    fill = function(_, data, _, draw) data.cap = CAPS[draw % #CAPS + 1] end,
    reference = function(_, data)
        for i = 0, #data.y - 1 do
            data.y[i] = data.cap * util.tanh(data.x[i] / data.cap)
        end
    end,
}
