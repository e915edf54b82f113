-- The end of a decode step. A row of length L has just chosen the token of position L.
local schema = require("core.schema")

local advance = {
    summary = "appends each live row's token to its history, and adds 1 to its length",
    kernels_agree = true, independent = { key = "batch" }, draws = 5,
    keys = { schema.BATCH, schema.LAUNCH },
    sizes = { { name = "slots", example = 24 } },
    operands = {
        { name = "tokens", access = "read", type = "i32", shape = { "batch" } },
        { name = "lengths", access = "update", type = "i32", shape = { "batch" }, tolerance = 0 },
        { name = "history", access = "update", type = "i32", shape = { "batch", "slots" }, tolerance = 0 },
    },
}

---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function advance.fill(problem, data, random, draw)
    for row = 0, problem.batch - 1 do
        local lengths = { 0, -1, data.slots, data.slots - 1, 1 + random(data.slots - 1) }
        data.lengths[row], data.tokens[row] = lengths[(row + draw) % #lengths + 1], 5 + random(1000)
    end
end

---@param problem table
---@param data table
function advance.reference(problem, data)
    for row = 0, problem.batch - 1 do
        local length = data.lengths[row]
        if length > 0 and length < data.slots then
            data.history[row * data.slots + length] = data.tokens[row]
        end
        data.lengths[row] = length > 0 and length + 1 or length
    end
end

return advance
