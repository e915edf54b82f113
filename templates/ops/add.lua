local convert = require("pieces.pointwise.convert")
local schema = require("core.schema")
local util = require("core.util")

local SHAPE = { "batch", "n" }

return merge(convert.op("weights", "dtype", true), {
    summary = "y = x + addend, in f32 unless they are integers",
    keys = {
        { name = "n", kind = "dimension" },
        schema.BATCH,
        { name = "dtype", kind = "format" },
        { name = "weights", kind = "format", follows = "dtype" },
        schema.LAUNCH,
    },
    operands = {
        { name = "x", access = "read", type = "dtype", shape = SHAPE, layout = "strided" },
        { name = "addend", access = "read", type = "weights", shape = SHAPE, layout = "strided" },
        {
            name = "y", access = "write", type = "dtype", shape = SHAPE, layout = "strided", may_be = { "x", "addend" },
            tolerance = function(problem) return convert.tolerance(problem.dtype) end,
        },
    },
    reference = function(_, data)
        for i = 0, #data.y - 1 do
            data.y[i] = util.to_f32(util.to_f32(data.x[i]) + util.to_f32(data.addend[i]))
        end
    end,
})
