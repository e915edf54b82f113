local schema = require("core.schema")

local TOLERANCES = { bf16 = 4e-3, f16 = 1e-3, f32 = 1e-5 }

local rms_norm = {
    summary = "y = x * gain / sqrt(mean(x^2) + epsilon), for each row of x",
    keys = { { name = "n", kind = "dimension" }, schema.BATCH, { name = "dtype", kind = "format" }, schema.LAUNCH },
    scalars = { { name = "epsilon", type = "f32", default = 1e-6, least = 0 } },
    operands = {
        { name = "x", access = "read", type = "dtype", shape = { "batch", "n" } },
        { name = "gain", access = "read", type = "dtype", shape = { "n" } },
        {
            name = "y", access = "write", type = "dtype", shape = { "batch", "n" }, may_be = { "x" },
            tolerance = function(problem) return TOLERANCES[problem.dtype] end,
        },
    },
    requires = { schema.require_float("dtype") },
    independent = { key = "batch" },
}

-- Operands are flat arrays of float64, indexed from 0.
function rms_norm.reference(problem, data)
    local n = problem.n
    for row = 0, problem.batch - 1 do
        local squares = 0
        for i = 0, n - 1 do
            squares = squares + data.x[row * n + i] ^ 2
        end
        for i = 0, n - 1 do
            data.y[row * n + i] = data.x[row * n + i] * data.gain[i] / math.sqrt(squares / n + data.epsilon)
        end
    end
end

return rms_norm
