local convert = require("pieces.pointwise.convert")
local schema = require("core.schema")
local util = require("core.util")

local SHAPE = { "batch", "n" }

return merge(convert.op("dtype", "out", false), {
    summary = "copies x to y, converting or quantising through f32",
    skip = "x.address == y.address",
    keys = {
        { name = "n", kind = "dimension" },
        schema.BATCH,
        { name = "dtype", kind = "format" },
        schema.LAUNCH,
        { name = "out", kind = "format", follows = "dtype" },
        { name = "fit", one_of = { "plain", "search" }, default = "plain" },
    },
    operands = {
        { name = "x", access = "read", type = "dtype", shape = SHAPE, layout = "strided" },
        {
            name = "y", access = "write", type = "out", shape = SHAPE, layout = "strided", may_be = { "x" },
            tolerance = function(problem) return problem.out == problem.dtype and 0 or convert.tolerance(problem.out) end,
        },
    },
    reference = function(problem, data)
        for i = 0, #data.y - 1 do
            data.y[i] = problem.out == problem.dtype and data.x[i] or util.to_f32(data.x[i])
        end
    end,
})
