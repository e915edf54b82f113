-- Where the warpgroups and blocks that split k send their sums, for pieces/hopper/cluster_reduce.cu.in.
local util = require("core.util")

local PATCH_BYTES = 16 * 8 * 4

---@class InboxSizes
---@field rows integer of a block, in both matrices
---@field row_step integer between a block's outputs
---@field columns integer
---@field warps integer that multiply
---@field k_groups integer warpgroups that split k
---@field k_blocks integer blocks that split it further

---@param job table
---@param sizes InboxSizes
---@return table
return function(job, sizes)
    local inbox = merge(sizes, { matrices = job.gates and 2 or 1, shares = sizes.k_groups * sizes.k_blocks })
    inbox.tiles = util.ceil_div(sizes.rows // inbox.matrices, 16)
    inbox.patches = inbox.tiles * sizes.columns // 8
    inbox.needed = inbox.shares * inbox.matrices > 1
    local own = util.ceil_div(inbox.patches, sizes.k_blocks)
    inbox.turns = inbox.needed and util.ceil_div(own, sizes.warps) or sizes.columns // 8
    inbox.bytes = inbox.needed and own * inbox.shares * inbox.matrices * PATCH_BYTES or 0
    return util.strict(inbox)
end
