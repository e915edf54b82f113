-- A warp's tensor-core tiles, for pieces/linear/tiles.cu.in.
local util = require("core.util")

local tiles = {}

---Whether tensor cores can serve the job.
---@param job table
---@return boolean? served
---@return string? reason
function tiles.serve(job)
    if not job.target.has.tensor_cores then
        return nil, job.target.arch .. " has no tensor cores"
    elseif job.element_bytes ~= 2 then
        return nil, "tensor cores would round f32 activations"
    end
    return true
end

-- How much too large weight_quad makes each code, and the 16 bits of minus that.
local function excess(job)
    local codes, bf16 = job.format.codes, job.dtype == "bf16"
    local zero = codes == "unsigned" and job.format.zero or codes == "signed" and not bf16 and 128
    if not zero then
        return false, false
    end
    return (bf16 and 128 or 1024) + zero, (bf16 and 0xc300 or 0xe400) + zero
end

---@param job table
---@param rows integer that one warp multiplies
---@param columns integer of x
---@param segments integer? rows of a tile that each row of W or x takes, each with another part of k
---@param column_sets integer? the reader's
---@return table
function tiles.describe(job, rows, columns, segments, column_sets)
    segments = segments or 1
    -- Batches 9 to 16 get the same code whatever the segments, and so what suits one suits them all.
    local batch_tiles = util.ceil_div(util.pad(columns, 0, columns > job.tile_batch and job.tile_batch or 1) * segments, job.tile_batch)
    local count = util.ceil_div(rows * segments, 16)
    local too_large, negated = excess(job)
    -- Batches that fill the same tiles get the same code. At batch 1 half of each lane's sums fall away.
    columns = columns == 1 and 1 or batch_tiles * job.tile_batch // segments // (column_sets or 1)
    return util.strict({
        count = count, batch_tiles = batch_tiles, segments = segments,
        lane_rows = util.ceil_div(rows * segments * job.lane_rows, 16),
        sums = 4 * count * batch_tiles,
        columns = columns,
        -- How many shares of each sum a warp leaves in shared memory. Where there are few outputs, a second is quicker than a shuffle.
        shares = segments > 1 and rows * columns <= 64 and 2 or 1,
        excess = too_large, negated_excess = negated and ("0x%08x"):format(negated * 0x10001),
        -- The excess comes off the sums if that needs few extra products, or the minimums need them anyway.
        sums_x = job.format.minimum or too_large and batch_tiles < count,
    })
end

return tiles
