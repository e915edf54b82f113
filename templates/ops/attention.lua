-- Row r of q attends to the first lengths[r] positions of its sequence's cache, or with a window to the last `window` of
-- those. Rows of one sequence share its pages, and are causal among themselves by their lengths alone.
local reference = require("pieces.attention.reference")

local attention = merge(require("pieces.attention.schema").of({ attends = true }), {
    summary = "y = softmax(scale q K^T) V over a cache, for one query a row",
    draws = 3,
    fill = reference.fill_attention,
    independent = reference.independent,
})

---@param problem table
---@param data table
function attention.reference(problem, data)
    for head = 0, problem.batch * problem.heads - 1 do
        for i, value in pairs(reference.plain_query(problem, data, head)) do
            data.y[head * problem.head_size + i] = value
        end
    end
    reference.attend(problem, data, {})
end

return attention
