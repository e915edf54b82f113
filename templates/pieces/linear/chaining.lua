-- How a kernel shares the GPU with the next one under programmatic dependent launch, while that loads its weights. Two
-- parameters decide:
--
--   early: let the next kernel start at once, and not only after this one's own wait. Several may then be waiting.
--   fill:  add idle blocks until every SM has as many. The next kernel's blocks go wherever there is room, so an SM
--          that this kernel leaves empty would get two of them, and finish last.
local util = require("core.util")

local chaining = {}

---@param job table
---@return integer[]
function chaining.choices(job)
    return job.chained and { 0, 1 } or { 0 }
end

---The numbers of blocks that are worth trying along the batch. Each reads the weights again, though from L2 and, if it
---is chained, before its wait; and each waits for less x.
---@param job table
---@return integer[]
function chaining.batch_splits(job)
    local splits = { 1 }
    for _, blocks in ipairs({ 2, 4 }) do
        splits[#splits + 1] = blocks <= job.batch and 1.0 * blocks * job.n * job.row_bytes <= 6 << 20 and blocks or nil
    end
    return splits
end

---The blocks of a launch, or `false` for a general kernel.
---@param job table
---@param rows integer a block's rows
---@param fill integer
---@return integer|false
function chaining.blocks(job, rows, fill)
    return job.n and util.pad(util.ceil_div(job.n, rows), 0, fill == 1 and job.target.sm_count or 1)
end

---Whether filling adds blocks, but only a few, to a grid that the GPU holds at once.
---@param job table
---@param rows integer a block's rows
---@return boolean
function chaining.is_worth_filling(job, rows)
    local needed, filled = chaining.blocks(job, rows, 0), chaining.blocks(job, rows, 1)
    return needed < filled and 3 * filled <= 4 * needed + job.target.sm_count // 8 and filled <= 3 * job.target.sm_count
end

---Whether a block can have these rows, and the grid these blocks.
---@param job table
---@param rows integer a block's rows
---@param fill integer
---@return boolean? valid
---@return string? reason
function chaining.check(job, rows, fill)
    if job.gates and rows % 2 ~= 0 then
        return nil, "a gate needs an even number of rows in a block"
    elseif fill == 1 and job.n and chaining.blocks(job, rows, fill) > job.n then
        return nil, "there are too few rows to fill the GPU"
    end
    return true
end

---@param job table
---@param rows integer a block's rows
---@param fill integer
---@return table[]
function chaining.grid(job, rows, fill)
    local all = job.gates and "rows" or "n"
    return { fill == 1 and job.n and { all, most = chaining.blocks(job, rows, fill) } or { all, per = rows } }
end

return chaining
