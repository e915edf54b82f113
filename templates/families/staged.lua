local chaining = require("pieces.linear.chaining")
local generals = require("pieces.linear.generals")
local norm = require("pieces.linear.norm")
local partials = require("pieces.linear.partials")
local reader = require("pieces.linear.reader")
local tiles = require("pieces.linear.tiles")
local util = require("core.util")

local MOST_K = 1 << 24 -- so that offsets within a strip fit in an int
-- Giving scale groups their own columns keeps all of a lane's chunks live at once, and more registers than this for them spill.
local MOST_CHUNK_REGISTERS = 80

local staged = {
    contract = 1,
    op = "linear",
    fuses = true,
    needs = { features = { "tensor_cores" }, dtypes = { "bf16", "f16" } },
    tags = { "deterministic" },
    summary = "tensor cores fed through shared memory; warps split the rows and k, and a cluster splits k further",
    parameters = {
        row_warps = { 1, 16 }, -- warps that split the block's rows
        warp_tiles = { 1, 4 }, -- tiles of 16 rows that each of them takes
        k_warps = { 1, 16 }, -- warps that split each stage of k
        k_blocks = { 1, 8 }, -- blocks of a cluster that split the stages
        chunks = { 1, 8 }, -- that a warp takes of each stage
        stages = { 1, 16 },
        early = { 0, 1 }, -- this and fill: see pieces/linear/chaining.lua
        fill = { 0, 1 },
    },
}

---@param job table
---@return boolean? served
---@return string? reason
function staged.serves(job)
    if job.norms and not norm.rounds(job) and job.columns % 2 == 1 then
        return nil, "a norm takes two columns for each row of x"
    elseif job.k and job.k > MOST_K then
        return nil, ("k is greater than %d"):format(MOST_K)
    end
    local aligned, reason = reader.allows_wide_loads(job)
    if not aligned then
        return nil, reason
    end
    return tiles.serve(job)
end

---@return integer
function staged.priority()
    return 10
end

-- Where x is rounded, the norm's weights are staged as one more row of it.
local function staged_rows_of_x(job)
    return norm.columns(job) + (norm.rounds(job) and 1 or 0)
end

-- The ways to split k that fill the GPU with blocks of these rows, and do not overfill it.
local function cluster_sizes(job, rows)
    local sizes, row_blocks, sm_count = {}, util.ceil_div(job.n, rows), job.target.sm_count
    -- A cluster pays by sharing out x, and unpacking wants its blocks spread as evenly as only small clusters are.
    local largest = not job.target.has.clusters and 1 or job.format.blocked and (norm.columns(job) > 1 and 2 or 1) or 8
    for _, size in ipairs({ 1, 2, 4, 8 }) do
        local blocks = size * row_blocks
        if size <= largest and (blocks >= sm_count * 2 // 3 or rows == 16 and size == 1) and (size == 1 or blocks <= 2 * sm_count) then
            table.insert(sizes, size)
        end
    end
    return sizes
end

-- As many stages as leave room on an SM for one block, or for two, three or four.
local function stage_counts(job, rows, length, k_blocks)
    local weight_bytes = rows * (length // job.format.block_elements * job.format.block_bytes + 16)
    local bytes = weight_bytes + staged_rows_of_x(job) * length * job.element_bytes
    local counts, turns = {}, util.ceil_div(util.ceil_div(job.k, length), k_blocks)
    for resident = 1, 4 do
        local fitting = (job.target.shared_bytes_per_sm // resident - 2048) // bytes
        counts[resident] = math.max(1, math.min(turns, fitting, 8))
    end
    return counts
end

-- Row warps, tiles of a warp, warps along k.
local ARRANGEMENTS = {
    { 1, 1, 4 }, { 1, 1, 6 }, { 1, 1, 7 }, { 1, 1, 8 }, { 2, 1, 2 }, { 2, 1, 4 }, { 3, 1, 2 }, { 4, 1, 1 }, { 4, 1, 2 }, { 4, 1, 4 },
    { 8, 1, 1 }, { 1, 2, 4 }, { 1, 2, 6 }, { 1, 2, 8 }, { 2, 2, 2 }, { 2, 2, 4 }, { 4, 2, 1 }, { 4, 2, 2 }, { 7, 2, 1 }, { 1, 3, 4 },
}

local function suits(job, row_warps, warp_tiles, k_warps)
    local power_of_two = k_warps & k_warps - 1 == 0
    if job.format.blocked then
        -- A count with an odd factor is tried only where it divides the problem evenly.
        local divides_k = power_of_two or job.k % (256 * k_warps) == 0
        local divides_n = row_warps * warp_tiles % 3 ~= 0 or job.n % 48 == 0
        return divides_k and divides_n
    elseif not power_of_two or row_warps * k_warps > 8 then
        return false -- with little to unpack, more warps gain nothing
    elseif row_warps == 3 and job.n % 48 ~= 0 then
        return false -- the last block would be partly idle
    end
    -- A second tile saves reading x again, which matters only if there is much of it or each step is slow.
    return warp_tiles == 1 or warp_tiles == 2 and (norm.columns(job) > 16 or job.format.codes)
end

---@param job table
---@return table<string, integer[]>[]
function staged.space(job)
    local spaces, chunk = {}, reader.describe(job, { shared = true }).chunk
    for _, arrangement in ipairs(ARRANGEMENTS) do
        local row_warps, warp_tiles, k_warps = table.unpack(arrangement)
        local rows = 16 * row_warps * warp_tiles
        for _, k_blocks in ipairs(suits(job, row_warps, warp_tiles, k_warps) and cluster_sizes(job, rows) or {}) do
            for _, chunks in ipairs(job.format.blocked and { 1 } or { 2, 4 }) do
                table.insert(spaces, {
                    row_warps = { row_warps }, warp_tiles = { warp_tiles }, k_warps = { k_warps }, k_blocks = { k_blocks },
                    chunks = { chunks }, stages = stage_counts(job, rows, k_warps * chunks * chunk, k_blocks),
                    early = chaining.choices(job),
                    fill = k_blocks == 1 and chaining.is_worth_filling(job, rows) and chaining.choices(job) or { 0 },
                })
            end
        end
    end
    return spaces
end

---@param job table
---@return table<string, integer>
function staged.default(job)
    local sm_count, blocked = job.target.sm_count, job.format.blocked
    local row_warps = job.n >= 48 * sm_count and 4 or job.n >= 24 * sm_count and 2 or 1
    local warp_tiles = job.n >= 128 * sm_count and (blocked or norm.columns(job) > 16) and 2 or 1
    local k_warps, chunks = 8 // row_warps // warp_tiles, blocked and 1 or 2
    local length = k_warps * chunks * reader.describe(job, { shared = true }).chunk
    local stages = stage_counts(job, 16 * row_warps * warp_tiles, length, 1)
    return {
        row_warps = row_warps, warp_tiles = warp_tiles, k_warps = k_warps, k_blocks = 1, chunks = chunks,
        stages = math.max(stages[2], math.min(stages[1], 3)), early = 0, fill = 0,
    }
end

-- Lanes of one row read neighbouring bytes, and the pitch puts the next row's just after them.
local function pitches(job, read, strip_vectors, x_bytes)
    local run_bytes = read.lane_width * job.element_bytes
    local x_pitch = run_bytes > 16 and util.pad(x_bytes, 16, 32) or util.pad(x_bytes, 4 * run_bytes, 8 * run_bytes)
    if job.repacked then
        return 16 * strip_vectors, x_pitch
    end
    local lanes_bytes = job.format.blocked and 16 or 64
    return util.pad(16 * strip_vectors, lanes_bytes, 2 * lanes_bytes), x_pitch
end

-- The sums, and allowances for the rest that were fitted to ptxas's reports for sm_90.
local function count_registers(job, config, tiled)
    local working = math.max(56, tiled.sums + 16) -- fragments and addresses
    if job.format.codes then
        -- Unpacking needs a second set of sums to which no scale has been applied yet, and each tile's codes and scales.
        working = tiled.sums + 40 + 32 * config.warp_tiles
    end
    local run_time_sizes = job.k and 0 or 16
    local epilogue = job.fused and 8 or 0
    local squares = norm.squares_by_mma(job) and 8 * tiled.batch_tiles or 0
    return tiled.sums + squares + working + run_time_sizes + epilogue
end

---@param job table
---@param config table
---@return table
function staged.derive(job, config)
    local rounds_x = norm.rounds(job)
    local read = reader.describe(job, { shared = true, held = rounds_x, columns = norm.columns(job) })
    if 2 * config.warp_tiles * read.registers > MOST_CHUNK_REGISTERS then
        read = reader.describe(job, { shared = true, held = rounds_x })
    end
    local tiled = tiles.describe(job, 16 * config.warp_tiles, norm.columns(job), 1, read.column_sets)
    local rows = 16 * config.warp_tiles * config.row_warps
    local threads = config.row_warps * config.k_warps * job.target.warp_width
    local length = config.k_warps * config.chunks * read.chunk
    local strip_bytes = config.k_warps * config.chunks * read.chunk_bytes * read.strip_rows
    local alignment = util.gcd(reader.row_alignment(job), strip_bytes)
    local strip_vectors = util.ceil_div(strip_bytes + 16 - alignment, 16)
    local weight_pitch, x_pitch = pitches(job, read, strip_vectors, config.stages * length * job.element_bytes)
    local stage_count = job.k and util.ceil_div(job.k, length)
    local turns = stage_count and util.ceil_div(stage_count, config.k_blocks)
    local blocks = chaining.blocks(job, rows, config.fill)
    local x_lanes = util.gcd(threads, length * job.element_bytes // 16)
    local sums = partials(job, {
        rows = rows, columns = tiled.columns, shares = config.k_warps, threads = threads, cluster = config.k_blocks,
        blocks = blocks, split = not rounds_x,
        square_shares = rounds_x and config.k_warps or x_lanes // util.gcd(x_lanes, job.target.warp_width),
    })
    -- Looking out for the end of a row is most of a general kernel's work. A bare one leaves that to the kernel that takes any fusion.
    local k_multiple = not job.k and not job.norms and not job.format.codes and length or 1
    local known_k = job.k or k_multiple
    local weight_bytes = rows // read.strip_rows * weight_pitch
    local strip_lanes = threads * read.strip_rows // rows
    return {
        strip_lanes = strip_lanes % 8 == 0 and threads % strip_lanes == 0 and strip_lanes or 8,
        x_lanes = x_lanes, rounds_x = rounds_x, squares_by_mma = norm.squares_by_mma(job),
        registers = count_registers(job, config, tiled),
        blocks = blocks, reader = read, tiles = tiled, partials = sums, rows = rows, threads = threads, length = length,
        strip_vectors = strip_vectors, weight_pitch = weight_pitch, x_pitch = x_pitch, weight_bytes = weight_bytes,
        skewed = alignment < 16, -- a strip may start inside a copy of 16 bytes
        torn = alignment < 16 or known_k * job.element_bytes % 16 ~= 0, -- a row may end inside one
        ragged = alignment < 16 or known_k % length ~= 0, -- a stage may reach past the end of a row
        k_multiple = k_multiple, stage_count = stage_count, turns = turns, covered = turns and turns <= config.stages,
        ahead = job.chained and config.stages or 1, -- stages of weights that are fetched before the wait
        shared_bytes = math.max(sums.bytes, config.stages * weight_bytes + staged_rows_of_x(job) * x_pitch),
    }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function staged.check(job, config)
    if config.stages == 1 and not config.covered then
        return nil, "one stage is only enough if it holds all of a block's k"
    elseif job.gates and job.repacked and config.rows % 32 ~= 0 then
        return nil, "with a gate, a block needs whole tiles of each matrix"
    elseif job.format.scaled and config.length % 128 ~= 0 then
        return nil, "a stage must hold whole blocks of scales"
    elseif config.registers > math.min(248, 65536 // config.threads) then
        return nil, "its sums would not fit in registers"
    end
    return chaining.check(job, config.rows, config.fill)
end

---@param job table
---@param config table
---@return boolean
function staged.promising(job, config)
    local target = job.target
    local blocks = config.blocks * config.k_blocks
    local resident = math.min(target.shared_bytes_per_sm // (config.shared_bytes + 1024), util.ceil_div(blocks, target.sm_count))
    if not job.format.codes and norm.columns(job) <= 2 then
        return false -- there is too little x to be worth sharing
    elseif not config.covered and resident * (config.stages - 1) * config.weight_bytes < 36 << 10 then
        return false -- an SM would have too few bytes in flight to cover the latency of memory
    elseif config.turns * config.k_blocks * config.length * 7 > (job.k + 2 * config.reader.chunk) * 8 then
        return false -- the last stage would leave too many warps idle
    elseif blocks > target.sm_count and norm.columns(job) * config.length * job.element_bytes > config.weight_bytes then
        return false -- a block would read more x than weights, though taller blocks would fill the GPU
    elseif config.early == 1 and 2 * resident * (config.shared_bytes + 1024) > target.shared_bytes_per_sm then
        return false -- the next kernel would find no room to start early
    end
    return true
end

---@param job table
---@param config table
---@return table
function staged.launch(job, config)
    local guards = reader.guards(job, config.k_multiple)
    if not job.k then
        table.insert(guards, { "k", most = MOST_K })
    end
    -- Ampere's code for the minimums of several tiles of x needs more registers than later GPUs' does.
    local ampere = job.target.arch:match("_8%d$") and job.format.minimum and config.tiles.batch_tiles > 1
    return {
        registers = config.registers + (ampere and 24 or 0),
        threads = config.threads, shared_bytes = config.shared_bytes, cluster = config.k_blocks,
        grid = chaining.grid(job, config.rows, config.fill), splits_x = not config.rounds_x, guards = guards,
    }
end

---@param target table
---@return table[]
function staged.generals(target)
    local list = {}
    for _, kind in ipairs(target.has.tensor_cores and generals({ "bf16", "f16" }) or {}) do
        local function add(when, parameters, pattern)
            parameters = merge({ warp_tiles = 1, k_blocks = 1, early = 0, fill = 0 }, parameters)
            table.insert(list, {
                pattern = pattern or kind.pattern, priority = 10, when = when, parameters = parameters,
                tags = #when == 0 and { "batch-invariant" } or {},
            })
        end
        -- Without TMA, large batches are this family's. Taller blocks read less x, and one pass over the weights serves 64 rows.
        if not kind.format.codes and target.warp_width == 32 and not (target.has.bulk_copy and target.tma_by_default) then
            local tall, common = { "n", least = 40 * target.sm_count }, { row_warps = 2, k_warps = 2, chunks = 2 }
            local tall_stages = target.shared_bytes_per_block >= 128 << 10 and 3 or 2
            add({ { "batch", least = 33 }, tall }, merge(common, { batch = 64, warp_tiles = 2, stages = tall_stages }), kind.bare)
            add({ { "batch", least = 33 } }, merge(common, { batch = 64, stages = 3 }), kind.bare)
            add({ { "batch", least = 17 }, tall }, merge(common, { batch = 32, warp_tiles = 2, stages = 3 }), kind.bare)
            add({ { "batch", least = 17 } }, merge(common, { batch = 32, stages = 4 }), kind.bare)
        end
        if kind.format.blocked then
            local roomy = kind.format.block_bytes < kind.format.block_elements and target.shared_bytes_per_block >= 99 << 10
            local cramped = kind.format.lossless and target.shared_bytes_per_block < 99 << 10
            add({}, { batch = 8, row_warps = 2, k_warps = roomy and 4 or cramped and 1 or 2, chunks = 1, stages = 2 })
        else
            add({}, { batch = kind.format.codes and 16 or 32, row_warps = 2, k_warps = 2, chunks = 2, stages = 3 })
        end
    end
    return list
end

return staged
