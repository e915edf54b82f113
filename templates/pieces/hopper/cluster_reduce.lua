-- Where the warpgroups and blocks that split k send their sums, for pieces/hopper/cluster_reduce.cu.in.
local util = require("core.util")

local FRAGMENT_BYTES = 16 * 8 * 4

---@class ReduceSizes
---@field rows integer a block's rows, in both matrices
---@field row_step integer the distance between a block's outputs
---@field columns integer
---@field warps integer the consumer warps
---@field k_groups integer warpgroups that split k
---@field k_blocks integer blocks that split it further

---@param job table
---@param sizes ReduceSizes
---@return table
return function(job, sizes)
    local reduce = merge(sizes, { matrices = job.gates and 2 or 1, shares = sizes.k_groups * sizes.k_blocks })
    reduce.tiles = util.ceil_div(sizes.rows // reduce.matrices, 16)
    reduce.fragments = reduce.tiles * sizes.columns // 8
    reduce.needed = reduce.shares * reduce.matrices > 1
    local own = util.ceil_div(reduce.fragments, sizes.k_blocks)
    reduce.turns = reduce.needed and util.ceil_div(own, sizes.warps) or sizes.columns // 8
    reduce.bytes = reduce.needed and own * reduce.shares * reduce.matrices * FRAGMENT_BYTES or 0
    return util.strict(reduce)
end
