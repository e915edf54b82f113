-- Where the warps that split k leave their sums, for pieces/linear/partials.cu.in.
local util = require("core.util")

---@class PartialSizes
---@field rows integer a block's rows
---@field columns integer the product's columns
---@field shares integer warps that split k
---@field threads integer
---@field blocks integer|false the blocks that cover the rows
---@field room integer? rows that may be written, if more than are stored
---@field cluster integer? blocks that split k further
---@field square_shares integer? parts of the norm's sum of squares, if not `shares`
---@field split boolean? with a norm, a row of x takes two columns
---@field adjacent boolean? an output's shares lie together. That is quicker to read but slower to write, so it suits few outputs

---@param job table
---@param sizes PartialSizes
---@return table
return function(job, sizes)
    local partials = merge({ room = sizes.rows, cluster = 1, square_shares = sizes.shares, split = false, adjacent = false }, sizes)
    partials.exact = partials.blocks and partials.blocks * partials.rows == job.n
    -- With these pitches the lanes read, or else write, in different banks.
    if partials.adjacent then
        partials.pitch = util.pad(partials.shares, 4, 8)
    else
        partials.pitch = partials.columns == 1 and partials.room or util.pad(partials.room, 4, 8)
    end
    partials.floats = (partials.adjacent and partials.room or partials.shares) * partials.columns * partials.pitch
    partials.bytes = 4 * (partials.floats + (job.norms and partials.square_shares * partials.columns or 0))
    return util.strict(partials)
end
