-- What a layer does between its qkv product and attention. Row r holds the token at position lengths[r] - 1. Its queries
-- and keys are normalised and rotated, the queries go to y, and the keys and values to that position of the cache.
local reference = require("pieces.attention.reference")

local rope = merge(require("pieces.attention.schema").of({ appends = true }), {
    summary = "QK-norm and RoPE of one token a row, whose key and value go to the cache",
    draws = 2,
    independent = reference.independent,
})

table.insert(rope.derived, { name = "all_heads", is = "heads + kv_heads", c_type = "int" })

---Of the cache, only the new position moves.
---@param problem table
---@return integer
function rope.bytes(problem)
    return 2 * 2 * problem.batch * (problem.heads + 2 * problem.kv_heads) * problem.head_size
end

---Draw 0 has a row that is too long, and one that is idle.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function rope.fill(problem, data, random, draw)
    local room = data.row_pages * data.capacity
    for row = 0, problem.batch - 1 do
        data.lengths[row] = draw == 0 and row < 2 and (1 - row) * (room + 1) or 1 + random(room)
        for i = 0, problem.pages == 1 and data.row_pages - 1 or -1 do
            data.pages[row * data.row_pages + i] = i == (data.lengths[row] - 1) // data.capacity and data.pools - 1 - row or -1
        end
    end
    data.bad_index[0] = 0
    reference.fill_rope(problem, data, random)
end

---@param problem table
---@param data table
function rope.reference(problem, data)
    reference.append(problem, data)
    for head = 0, problem.batch * problem.heads - 1 do
        local query = reference.query(problem, data, head // problem.heads, head % problem.heads)
        for i = 0, problem.head_size - 1 do
            data.y[head * problem.head_size + i] = query[i]
        end
    end
end

return rope
