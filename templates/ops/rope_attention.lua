-- `rope` and then `attention`, in one launch.
local reference = require("pieces.attention.reference")
local util = require("core.util")

local SEQUENCE_ROWS = 5

local rope_attention = merge(require("pieces.attention.schema").of({ attends = true, appends = true }), {
    summary = "QK-norm, RoPE, the write to the cache and attention, for one token a row",
    draws = 3,
    independent = reference.independent,
})

---With pages, draw 1 has runs of rows that follow each other in one sequence.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function rope_attention.fill(problem, data, random, draw)
    reference.fill_attention(problem, data, random, draw)
    reference.fill_rope(problem, data, random)
    for row = 1, problem.pages == 1 and draw == 1 and problem.batch - 1 or 0 do
        if row % SEQUENCE_ROWS > 0 and data.lengths[row - 1] < problem.context then
            data.lengths[row] = data.lengths[row - 1] + 1
            for i = row * data.row_pages, (row + 1) * data.row_pages - 1 do
                data.pages[i] = data.pages[i - data.row_pages]
            end
        end
    end
end

---@param problem table
---@param data table
function rope_attention.reference(problem, data)
    for head = 0, problem.batch * problem.heads - 1 do
        local query = reference.query(problem, data, head // problem.heads, head % problem.heads)
        for i = 0, problem.head_size - 1 do
            data.y[head * problem.head_size + i] = util.to_16_bits(query[i], problem.dtype)
        end
    end
    reference.attend(problem, data, reference.append(problem, data))
end

return rope_attention
