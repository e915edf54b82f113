-- The shared memory of pieces/hopper/tma_pipeline.cu.in, and the maps by which TMA fills it.
local util = require("core.util")

local tma_pipeline = {}

local MOST_STAGES = 24
local RESERVED_BYTES = 1024 + 8 * (2 * MOST_STAGES + 1) -- by the driver, and for mbarriers

---TMA needs strides that are multiples of 16 bytes. So where rows have another length, a block takes every
---second, fourth or eighth, and its neighbours take those between.
---@param job table
---@return integer
function tma_pipeline.row_step(job)
    return job.row_bytes and not job.repacked and 16 // util.gcd(16, job.row_bytes) or 1
end

---Under rounding=once, x times the norm's weights is a high and a low part. The low one follows the high one in each slot.
---@param job table
---@return boolean
function tma_pipeline.splits_x(job)
    return job.norms and not job.stepwise
end

-- Quantised rows in their native layout come in boxes that start on 16 bytes. An odd number of those keeps the rows of a
-- tile in different banks.
local function row_pitch(job, config, read)
    if not read then
        return 128 * config.slices
    end
    local alignment = util.gcd(16 // tma_pipeline.row_step(job), read.chunk_bytes)
    return job.repacked and read.chunk_bytes or util.pad(read.chunk_bytes + 16 - alignment, 16, 32)
end

-- As many stages of weights as fit beside about two thirds as many of x. A warpgroup must meet each phase of the slots
-- that it uses, so their number is a multiple of k_groups.
local function count_stages(config, room, weight_bytes, x_bytes, turns)
    local stages, x_stages = 0, 0
    for wanted = math.min(turns, math.max(2, config.k_groups)), MOST_STAGES do
        local fitting = math.min(MOST_STAGES, turns, (room - wanted * x_bytes) // weight_bytes)
        fitting = fitting < turns and fitting - fitting % config.k_groups or fitting
        if fitting < wanted or x_stages > config.k_groups and 10 * x_stages >= 7 * stages and fitting < turns then
            break
        end
        stages, x_stages = fitting, wanted
    end
    return stages, x_stages
end

-- What pieces/hopper/norm_warps.cu.in keeps from `start` on: the norm's weights for each stage of x, and then the columns'
-- factors, the shares of the sums of squares and, in f16, each stage's ratios.
local function norm_layout(job, config, columns, start, stages, x_stages)
    local weights_start = util.pad(start, 0, 16)
    local floats_start = weights_start + x_stages * 128 * config.slices
    local mbarriers_start = floats_start + 4 * columns * (1 + config.k_blocks * config.slices + (job.dtype == "f16" and x_stages or 0))
    return {
        weights_start = weights_start, floats_start = floats_start, mbarriers_start = mbarriers_start,
        bytes = mbarriers_start + 8 * (2 * stages + 2) - start,
    }
end

---@param job table
---@param config table rows, slices, k_groups, k_blocks, row_blocks and resident
---@param read Reader|false if the weights are quantised
---@param reduce table from pieces/hopper/cluster_reduce.lua
---@return table pipeline with no stages if too few fit
function tma_pipeline.describe(job, config, read, reduce)
    local pitch, table_bytes = row_pitch(job, config, read), rawget(job.format, "table_bytes") or 0
    local room = job.target.shared_bytes_per_sm // config.resident - RESERVED_BYTES - table_bytes
    local x_parts = tma_pipeline.splits_x(job) and 2 or 1
    local weight_bytes, x_bytes = config.rows * pitch, x_parts * 128 * config.slices * reduce.columns
    local all = job.k and util.ceil_div(job.k, 64 * config.slices)
    local turns = all and util.ceil_div(all, config.k_blocks) or math.maxinteger
    -- Batches 24 and 32 get the same pipeline, and so on, as one's tuning serves the other.
    local x_room = reduce.columns > 8 and x_parts * 128 * config.slices * util.pad(reduce.columns, 0, 16) or x_bytes
    local stages, x_stages = count_stages(config, room // 1024 * 1024, weight_bytes, x_room, turns)
    if job.norms then
        room = room - norm_layout(job, config, reduce.columns, 0, stages, x_stages).bytes
        stages, x_stages = count_stages(config, room // 1024 * 1024, weight_bytes, x_room, turns)
    end
    local x_start = util.pad(stages * weight_bytes, 0, 1024)
    -- A warpgroup reads 64 rows of 16-bit weights, even where the block has fewer left.
    local bytes = x_start + math.max(x_stages * x_bytes, read and 0 or -config.rows % 64 * pitch)
    -- The slots of the cluster's reduction lie behind the stages if there is room, and otherwise take their place at the end.
    local slots_start = bytes + reduce.bytes <= room and bytes or 0
    local mbarriers_start, row_mask = math.max(bytes, slots_start + reduce.bytes), 0
    for i = 0, config.row_blocks - 1 do
        row_mask = row_mask | 1 << i * config.k_blocks
    end
    local mbarriers_end = mbarriers_start + 8 * (2 * stages + 1)
    local norm = job.norms and norm_layout(job, config, reduce.columns, mbarriers_end, stages, x_stages)
    local table_start = mbarriers_end + (norm and norm.bytes or 0)
    return util.strict({
        stages = mbarriers_start <= room and stages or 0, x_stages = x_stages, pitch = pitch, weight_bytes = weight_bytes,
        x_start = x_start, x_parts = x_parts, slots_start = slots_start, mbarriers_start = mbarriers_start,
        norm = norm, table_start = table_start, bytes = table_start + table_bytes,
        all = all, even = all and all % config.k_blocks == 0, covered = x_stages >= turns, row_mask = row_mask,
        -- Boxes go through eight rows of all the slices before the next eight, which suits memory better.
        grouped = not job.n or job.problem.n % 8 == 0,
    })
end

local UNUSED = { "one", times = 128, box = 1 }

local function sliced_map(address, config, rows, groups)
    return {
        address = address, element_bytes = 2, swizzle_bytes = 128,
        dimensions = { { "k", most = 64, box = 64 }, rows, { "k", per = 64, times = 128, box = config.slices }, groups or UNUSED },
    }
end

local function weight_map(job, config, address)
    local rows = { "n", stride = "w_stride", box = config.rows // config.cluster_reduce.matrices }
    if job.format.codes then
        -- An extent is cut from a value of the call, and only an address is always as large as several rows.
        local step = tma_pipeline.row_step(job)
        local bytes = { address, most = step * job.row_bytes // 2, box = config.tma_pipeline.pitch // 2 }
        return { address = address, element_bytes = 2, dimensions = { bytes, merge(rows, { per = step, times = step }), UNUSED, UNUSED } }
    elseif config.tma_pipeline.grouped then
        return sliced_map(address, config, merge(rows, { most = 8, box = 8 }), merge(rows, { per = 8, times = 8, box = rows.box // 8 }))
    end
    return sliced_map(address, config, rows)
end

---@param job table
---@param config table
---@return table[] maps
---@return table[] guards that they need
function tma_pipeline.maps(job, config)
    local single, columns = job.problem.batch == 1, config.cluster_reduce.columns
    local maps = { sliced_map("x", config, single and merge(UNUSED, { box = columns }) or { "batch", stride = "x_stride", box = columns }) }
    local guards = single and {} or { { "x_stride", least = 16, most = 1 << 39 } }
    for _, address in ipairs(job.repacked and {} or { "w", job.gates and "w_up" or nil }) do
        table.insert(maps, weight_map(job, config, address))
        table.insert(guards, { address, multiple = 16 })
        guards[#guards + 1] = job.format.codes and { address, least = 4 * job.row_bytes } or nil
    end
    return maps, util.extend(guards, job.k and {} or { { "n", multiple = 8 }, { "w_stride", least = 16, most = 1 << 36 } })
end

return tma_pipeline
