-- `linear` reads f32 scales. Matrices that are stacked each bring their own scale for the tensor, which is then repeated for each row.
local schema = require("core.schema")
local util = require("core.util")

return {
    summary = "widens a checkpoint's scales to f32, and repeats each n / count times",
    kernels_agree = true, recorded = false,
    keys = {
        { name = "n", kind = "dimension" },
        { name = "count", kind = "dimension" },
        { name = "dtype", kind = "format" },
        { name = "reciprocal", kind = "flag" },
    },
    operands = {
        { name = "from", access = "read", type = "dtype", shape = { "count" }, layout = "dense" },
        { name = "to", access = "write", type = "f32", shape = { "n" }, layout = "dense", tolerance = 0 },
    },
    derived = { { name = "units", is = "n" }, { name = "type", is = "dtype" } },
    requires = {
        schema.require_float("dtype"),
        { holds = "count && n % count == 0", message = "n={n} is not a multiple of count={count}" },
    },
    reference = function(problem, data)
        for i = 0, problem.n - 1 do
            local scale = data.from[i // (problem.n // problem.count)]
            data.to[i] = util.to_f32(problem.reciprocal == 1 and 1 / scale or scale)
        end
    end,
}
