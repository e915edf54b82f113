-- gpt-oss keeps each expert's matrix as k x n, and the outputs of its gate and its up in turns.
local schema = require("core.schema")

local import = {
    summary = "puts a checkpoint's stack of experts in the order that experts_up and experts_down read",
    kernels_agree = true, recorded = false,
    keys = {
        { name = "n", kind = "dimension" },
        { name = "k", kind = "dimension" },
        { name = "experts", kind = "dimension" },
        { name = "dtype", kind = "format" },
        { name = "weights", kind = "format", follows = "dtype" },
        { name = "transposed", kind = "flag" },
        { name = "interleaved", kind = "flag" },
    },
    operands = {
        {
            name = "from", access = "read", type = "dtype", shape = { "experts * (transposed ? k : n)", "transposed ? n : k" },
            layout = "dense",
        },
        { name = "to", access = "write", type = "weights", shape = { "experts * n", "k" }, layout = "dense", tolerance = 0 },
    },
    derived = { { name = "units", is = "experts * n * k" }, { name = "from_type", is = "dtype" }, { name = "to_type", is = "weights" } },
    requires = {
        schema.require_float("dtype"),
        { holds = "weights == 'bf16' || weights == 'f16'", message = "weights={weights} is neither bf16 nor f16" },
        { holds = "!interleaved || n % 2 == 0", message = "n={n} is odd, so its rows cannot be a gate's and an up's in turns" },
    },
}

---@param problem table
---@param data table
function import.reference(problem, data)
    local n, k = problem.n, problem.k
    for expert = 0, problem.experts - 1 do
        for stored = 0, n - 1 do
            local row = problem.interleaved == 1 and stored % 2 * (n // 2) + stored // 2 or stored
            for column = 0, k - 1 do
                local place = problem.transposed == 1 and column * n + stored or stored * k + column
                data.to[(expert * n + row) * k + column] = data.from[expert * n * k + place]
            end
        end
    end
end

return import
