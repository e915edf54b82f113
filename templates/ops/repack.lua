-- Moves an n by k matrix from the native layout to the repacked one of pieces/quant/repack.lua, or back.
local catalogue = require("core.catalogue")
local util = require("core.util")

local repack = {}

---It runs once for a matrix, so the general kernel is good enough.
---@return boolean
function repack.specialises()
    return false
end

---@param problem table
---@return {tolerance: number, bytes: number}
function repack.facts(problem)
    local format = catalogue.format(problem.weights)
    return { tolerance = 0, bytes = 2.0 * problem.n * (problem.k // format.block_elements) * format.block_bytes }
end

---@param problem table
---@param target table
---@return table
function repack.job(problem, target)
    return util.strict({
        problem = problem, target = target, format = catalogue.format(problem.weights), label = problem.weights,
        prepare = false,
    })
end

---x is the native matrix and y the repacked one, whichever way the bytes go.
---@return table[]
function repack.values()
    return {
        { name = "x", type = "u8 *" },
        { name = "y", type = "u8 *" },
        { name = "x_stride", type = "i64 " },
        { name = "k", type = "int " },
        { name = "n", type = "int " },
        { name = "inverse", type = "int " },
    }
end

return repack
