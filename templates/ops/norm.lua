-- RMSNorm on its own, for the norms that `linear` cannot take in: those that follow a product, as Gemma's do.
local schema = require("core.schema")

local ROWS = { "batch", "n" }
local TOLERANCES = { bf16 = 4e-3, f16 = 5e-4, f32 = 2e-6 }

local norm = {
    summary = "y = x * gain / sqrt(mean(x^2) + epsilon) + residual, times a factor, for each row",
    independent = { key = "batch" }, draws = 2,
    keys = {
        { name = "n", kind = "dimension" },
        schema.BATCH,
        { name = "dtype", kind = "format" },
        schema.LAUNCH,
        { name = "norm", one_of = { "rms", "rms1p" }, default = "rms" },
        { name = "residual", kind = "flag" },
        { name = "factor", kind = "flag" },
    },
    scalars = { { name = "epsilon", type = "f32", default = 1e-6, least = 0 } },
    operands = {
        { name = "x", access = "read", type = "dtype", shape = ROWS },
        { name = "gain", access = "read", type = "dtype", shape = { "n" }, layout = "dense", early = true },
        { name = "residual", access = "read", type = "dtype", shape = ROWS, when = "residual == 1" },
        { name = "factor", access = "read", type = "f32", shape = { "1" }, layout = "dense", when = "factor == 1", early = true },
        {
            name = "y", access = "write", type = "dtype", shape = ROWS, may_be = { "x", "residual" },
            tolerance = function(problem) return TOLERANCES[problem.dtype] end,
        },
    },
    derived = {
        {
            name = "gain_offset", is = "norm == 'rms1p'", c_type = "int",
            constant = function(problem) return problem.norm and (problem.norm == "rms1p" and 1 or 0) end,
        },
    },
    requires = { schema.require_float("dtype") },
}

---The first draw's epsilon is large enough to show.
---@param data table
---@param draw integer
function norm.fill(_, data, _, draw)
    data.epsilon = draw == 0 and 2 or data.epsilon
end

---@param problem table
---@param data table
function norm.reference(problem, data)
    local n, offset = problem.n, problem.norm == "rms1p" and 1 or 0
    for first = 0, problem.batch * n - 1, math.max(n, 1) do
        local scale = 1 / math.sqrt(data.x:dot(first, data.x, first, n) / n + data.epsilon)
        for i = first, first + n - 1 do
            local sum = data.x[i] * scale * (offset + data.gain[i - first]) + (problem.residual == 1 and data.residual[i] or 0)
            data.y[i] = sum * (problem.factor == 1 and data.factor[0] or 1)
        end
    end
end

return norm
