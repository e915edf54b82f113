-- Its time gives the bandwidth that other ops are held against. It has no result, and so no reference.
local util = require("core.util")

local BLOCK_BYTES = 32768

return {
    summary = "reads n bytes and does nothing with them",
    kernels_agree = true, recorded = false,
    keys = { { name = "n", kind = "dimension" } },
    operands = {
        { name = "x", access = "read", type = "f32", shape = { "n / 4" }, layout = "dense" },
        { name = "y", access = "write", type = "f32", shape = { "1" }, layout = "dense" },
    },
    requires = {
        { holds = ("n > 0 && n %% %d == 0"):format(BLOCK_BYTES), message = "n={n} is not a positive multiple of " .. BLOCK_BYTES },
    },
    bytes = function(problem) return problem.n end,
    job = function(problem, target)
        return util.strict({ problem = problem, target = target, block_bytes = BLOCK_BYTES, label = "bytes", prepare = false })
    end,
}
