-- What the ops `glu` and `glu_backward` share: some inputs and outputs of one shape, worked on element by element.
local activations = require("pieces.pointwise.activations")
local catalogue = require("core.catalogue")
local util = require("core.util")

local TOLERANCES = { bf16 = 2.5e-3, f16 = 4e-4, f32 = 1e-5 }

---@param inputs string[] the operands that it reads
---@param outputs string[] those that it writes
---@param formula string kernel text that defines `compute`, from an array of the inputs to one of the outputs
---@return table op
return function(inputs, outputs, formula)
    local op, operands = {}, util.extend(util.extend({}, inputs), outputs)

    function op.specialises(problem)
        return problem.n > 0 and problem.batch > 0 and problem.n * problem.batch < 1 << 31
    end

    function op.facts(problem)
        local element = catalogue.format(problem.dtype).block_bytes
        return { tolerance = TOLERANCES[problem.dtype], bytes = 1.0 * #operands * problem.n * problem.batch * element }
    end

    function op.job(problem, target)
        return util.strict({
            problem = problem, target = target, inputs = inputs, outputs = outputs, operands = operands,
            n = problem.n, batch = problem.batch, dtype = problem.dtype,
            element_bytes = catalogue.format(problem.dtype).block_bytes, label = problem.dtype, prepare = false,
        })
    end

    function op.values(job)
        local values = {}
        for i, name in ipairs(operands) do
            table.insert(values, { name = name, type = i <= #inputs and "const u8 *" or "u8 *" })
            table.insert(values, { name = name .. "_stride", type = "i64 " })
        end
        return util.extend(values, {
            { name = "n", type = "int ", constant = job.n },
            { name = "batch", type = "int " },
            { name = "act", type = "int ", constant = job.problem.act and activations[job.problem.act] },
        })
    end

    function op.library()
        return render("pieces/pointwise/activations.cu.in", {}) .. "\n" .. formula
    end

    function op.complete_launch(job, launch)
        if job.batch then
            table.insert(launch.guards, { "batch", most = job.batch })
        end
    end

    return op
end
