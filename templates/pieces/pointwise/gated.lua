-- What the ops `glu` and `glu_backward` share: some inputs and outputs of one shape, worked on element by element.
local activations = require("pieces.pointwise.activations")
local catalogue = require("core.catalogue")
local schema = require("core.schema")
local util = require("core.util")

-- Relative L2 error against float64. Rounding the result to bf16 alone costs 1.7e-3, and to f16 2.1e-4.
local TOLERANCES = { bf16 = 2.5e-3, f16 = 4e-4, f32 = 1e-5 }

local function declare(inputs, outputs)
    local operands = {}
    for _, name in ipairs(inputs) do
        table.insert(operands, { name = name, access = "read", type = "dtype", shape = { "batch", "n" } })
    end
    for _, name in ipairs(outputs) do
        table.insert(operands, {
            name = name, access = "write", type = "dtype", shape = { "batch", "n" }, may_be = inputs,
            tolerance = function(problem) return TOLERANCES[problem.dtype] end,
        })
    end
    return {
        kernels_agree = true, recorded = false, independent = { key = "batch" },
        keys = {
            { name = "n", kind = "dimension" },
            schema.BATCH,
            { name = "dtype", kind = "format" },
            schema.LAUNCH,
            { name = "act", one_of = { "gelu", "gelu_tanh", "silu" } },
        },
        operands = operands,
        derived = {
            {
                name = "act", is = "act == 'gelu' ? 1 : act == 'gelu_tanh' ? 2 : 3", c_type = "int",
                constant = function(problem) return problem.act and activations[problem.act] end,
            },
            { name = "elements", is = "batch * n" },
        },
        requires = { schema.require_float("dtype") },
    }
end

---@param inputs string[] the operands that it reads
---@param outputs string[] those that it writes
---@param formula string kernel text that defines `compute`, from an array of the inputs to one of the outputs
---@param more table the op's summary and reference
---@return table op
return function(inputs, outputs, formula, more)
    local op = merge(declare(inputs, outputs), more or {})

    function op.specialises(problem)
        return problem.n > 0 and problem.batch > 0 and problem.n * problem.batch < 1 << 31
    end

    function op.job(problem, target)
        return util.strict({
            problem = problem, target = target, inputs = inputs, outputs = outputs,
            operands = util.extend(util.extend({}, inputs), outputs),
            n = problem.n, batch = problem.batch, dtype = problem.dtype,
            element_bytes = catalogue.format(problem.dtype).block_bytes, label = problem.dtype, prepare = false,
        })
    end

    function op.library(scope)
        scope.import("pieces/pointwise/activations.cu.in")
        return formula
    end

    return op
end
