-- The ways in which the families wgmma and tma may cut a product into blocks, and a model of their times that says which few are
-- worth measuring. Its constants were fitted to an H100. They rank cuts well, but are not the hardware's rates.
local util = require("core.util")

local cost_model = {}

-- In bytes a nanosecond. Memory's is the target's.
local WEIGHTS_INTO_SM, X_INTO_SM, OUT_OF_L2, BETWEEN_BLOCKS = 320, 150, 14000, 40

-- For each doubling of the blocks that share x.
local SHARING_NS = 110

-- Between two blocks that are too large to share an SM.
local TURN_NS = 1500

-- What a norm adds for each value of x that a block reads. Dense weights leave the SM time to hide most of it.
local NORM_NS = { quantised = 0.028, dense = 0.01 }

-- With a norm, splitting k costs this much more where blocks are tall, and so short of registers, or come in several waves.
local CROWDED = 1.2

---@class Cut
---@field rows integer
---@field k_blocks integer
---@field row_blocks integer
---@field batch_blocks integer
---@field waves number of blocks, if each SM takes one at a time
---@field ns number

-- A cluster lies within one group of 16 or 18 SMs, so large ones leave some idle.
local function clusters_at_once(job, size)
    return math.max(1, (job.target.sm_count - (size > 2 and 4 * size or 0)) // size)
end

local function estimate(job, cut)
    local columns = util.pad(util.ceil_div(job.batch, cut.batch_blocks), 0, 8)
    local clusters = util.ceil_div(job.n, cut.rows * cut.row_blocks) * cut.batch_blocks
    local waves = clusters / clusters_at_once(job, cut.k_blocks * cut.row_blocks)
    waves = waves > 2 and waves + 0.3 or math.ceil(waves)
    local unit = job.format.codes and 256 or 128
    local length, weight_bytes = waves * util.ceil_div(util.ceil_div(job.k, unit), cut.k_blocks) * unit, job.row_bytes / job.k
    local sum = 0
    for _, ns in ipairs({
        length * (cut.rows * weight_bytes / WEIGHTS_INTO_SM + 2 * columns / X_INTO_SM),
        job.k * (job.n * weight_bytes * cut.batch_blocks + 2.0 * clusters * columns) / OUT_OF_L2,
        job.k * weight_bytes * job.n / math.max(1, job.target.bandwidth_gbs),
        length / 16 * util.ceil_div(cut.rows, 64) * (job.format.codes and 14 + columns / 5 or 12),
    }) do
        sum = sum + ns * ns -- they overlap, but not perfectly
    end
    cut.waves = waves
    cut.ns = math.sqrt(sum) + (cut.k_blocks > 1 and waves * 4 * cut.rows * columns / BETWEEN_BLOCKS or 0)
        + cut.row_blocks // 2 * SHARING_NS + (job.format.codes and cut.rows > 128 and (waves - 1) * TURN_NS or 0)
        + (job.norms and length * columns * NORM_NS[job.format.codes and "quantised" or "dense"] or 0)
    if job.norms and cut.k_blocks > 1 and (cut.rows > 128 or waves > 1) then
        cut.ns = cut.ns * CROWDED
    end
    return cut
end

local function sorted(list)
    for i, cut in ipairs(list) do
        cut.place = i
    end
    table.sort(list, function(a, b) return a.ns < b.ns or a.ns == b.ns and a.place < b.place end)
    return list
end

-- The two best heights of a block, of those that fill the GPU evenly or fill their warpgroups.
local function heights(job, multiple, k_blocks, row_blocks, batch_blocks)
    local tiles = math.max(1, clusters_at_once(job, k_blocks * row_blocks) // batch_blocks) * row_blocks
    local even, list, seen = util.ceil_div(job.n, tiles), {}, {}
    local most = job.format.lossless and 128 or 256 -- or an SM would have room for only two stages
    for _, wanted in ipairs(util.extend({ 64, 128, 192, 256, even }, job.format.codes and {} or { util.ceil_div(even, 2), 32 })) do
        local rows = util.pad(math.max(16, wanted), 0, multiple)
        if rows <= most and not seen[rows] then
            seen[rows] = true
            table.insert(list, estimate(job, { rows = rows, k_blocks = k_blocks, row_blocks = row_blocks, batch_blocks = batch_blocks }))
        end
    end
    return table.move(sorted(list), 1, 2, 1, {})
end

---@param job table
---@param multiple integer of a block's rows
---@return Cut[] cuts the most promising first
function cost_model.rank(job, multiple)
    local list, stages = {}, util.ceil_div(job.k, job.format.codes and 256 or 128)
    for _, k_blocks in ipairs({ 1, 2, 3, 4, 5, 6, 8 }) do
        for _, row_blocks in ipairs(job.target.has.multicast and { 1, 2, 4 } or { 1 }) do
            for _, batch_blocks in ipairs(job.brief and job.batch > 16 and { 1, 2 } or { 1 }) do
                if k_blocks <= stages and k_blocks * row_blocks <= 8 then
                    util.extend(list, heights(job, multiple, k_blocks, row_blocks, batch_blocks))
                end
            end
        end
    end
    return sorted(list)
end

return cost_model
