local chaining = require("pieces.linear.chaining")
local generals = require("pieces.linear.generals")
local norm = require("pieces.linear.norm")
local partials = require("pieces.linear.partials")
local reader = require("pieces.linear.reader")
local register_pipeline = require("pieces.linear.register_pipeline")
local tiles = require("pieces.linear.tiles")
local util = require("core.util")

local mma = {
    contract = 1,
    op = "linear",
    fuses = true,
    needs = { features = { "tensor_cores" }, dtypes = { "bf16", "f16" } },
    tags = { "deterministic" },
    summary = "tensor cores fed straight from memory; a block owns some rows, and its warps split k",
    parameters = {
        rows = { 1, 64 },
        warps = { 1, 32 },
        depth = { 1, 16 }, -- rounds of weights in flight
        early = { 0, 1 }, -- this and fill: see pieces/linear/chaining.lua
        fill = { 0, 1 },
        batch_blocks = { 1, 8, absent = 1 }, -- blocks that share the rows of x
        -- Chunks of a row that one load of a warp takes. Each has a row of the tile, so a tile has fewer rows of W and of x.
        segments = { 1, 8, absent = 1 },
        wide_fetch = { 0, 1, absent = 1 }, -- with 1 each load has L2 fetch 256 bytes
    },
}

---@param job table
---@return boolean? served
---@return string? reason
function mma.serves(job)
    local chunk = reader.describe(job, {}).chunk
    if job.k and job.k % chunk ~= 0 then
        return nil, ("k=%d is not a multiple of %d"):format(job.k, chunk)
    end
    return tiles.serve(job)
end

local function in_narrow_model(job)
    return (job.norms and job.k or job.n) <= 2560 -- the hidden size, which all of a model's layers agree on
end

-- One row of x by repacked weights, in a narrow model or with few, long rows. Such launches are short, and these kernels need
-- so little shared memory that each can start beside the last.
local function suits_repacked(job)
    local few_long_rows = not job.norms and job.k >= 2 * job.n and job.n <= 32 * job.target.sm_count
    return job.repacked and job.batch == 1 and job.in_model and (in_narrow_model(job) or few_long_rows)
end

-- With so little to unpack for each byte, registers hold enough weights in flight, and nothing need be staged.
local function streams_lossless(job)
    return job.format.lossless and job.repacked and job.batch <= 4
end

-- An SM has registers for about sixteen chunks in flight. Where the GPU can hold all the blocks at once, it should.
local function lossless_pipeline(job)
    local chunks, blocks_per_sm = job.k // reader.describe(job, {}).chunk, util.ceil_div(job.n, 16 * job.target.sm_count)
    local warps = chunks >= 16 and blocks_per_sm ~= 3 and 8 or 4
    local deep = job.batch == 1 and chunks > warps and blocks_per_sm * warps <= 12
    return { rows = 16, warps = math.min(warps, chunks), depth = deep and 2 or 1, early = job.chained and 1 or 0, fill = 0 }
end

---@param job table
---@return integer
function mma.priority(job)
    return (job.batch <= 16 and not job.format.blocked or streams_lossless(job) or suits_repacked(job)) and 20 or 5
end

-- Enough segments for x to fill its tile, and at least two, with which every load takes whole cache lines.
local function segments_for(job)
    local segments, chunks = 8, job.k // reader.describe(job, {}).chunk
    while chunks % segments ~= 0 or segments > 2 and segments * job.batch > job.tile_batch do
        segments = segments // 2
    end
    return job.format.blocked and 1 or segments
end

-- For a brief launch, pipelines that hold all the weights. A grid of half the SMs leaves the others to the next kernel.
local function covering_spaces(job, segments)
    local spaces, spans = {}, job.k // reader.describe(job, {}).chunk // segments
    for _, batch_blocks in ipairs(chaining.batch_splits(job)) do
        local function even_share(blocks)
            return util.pad(math.max(4, util.ceil_div(job.n * batch_blocks, blocks)), 0, 4)
        end
        local sm_count = job.target.sm_count
        for _, warps in ipairs({ 6, 8, 12, 16 }) do
            table.insert(spaces, {
                rows = { even_share(sm_count), even_share(sm_count * 3 // 4), even_share(sm_count // 2) },
                warps = { warps }, depth = { util.ceil_div(spans, warps) }, batch_blocks = { batch_blocks }, segments = { segments },
                early = { 0 }, fill = { 0 }, wide_fetch = segments > 1 and reader.fetch_choices(job) or { 1 },
            })
        end
    end
    return spaces
end

local function space_of_whole_tiles(job)
    local rows = { 8, 16, 32, 64 }
    -- Narrow layers cannot fill the SMs evenly with whole tiles, so a block may leave part of a tile idle.
    for blocks_per_sm = 1, job.repacked and 0 or 2 do
        local even_share = math.max(4, util.ceil_div(job.n, blocks_per_sm * job.target.sm_count))
        table.insert(rows, util.pad(even_share, 0, job.gates and 2 or 1))
    end
    return {
        rows = rows, warps = job.repacked and { 3, 4, 6, 8, 12, 16 } or { 4, 8, 16 }, depth = job.repacked and { 1, 2 } or { 2, 4, 8 },
        early = chaining.choices(job), fill = chaining.choices(job),
    }
end

local function space_of_segments(job, segments)
    local half_tile = 8 // segments
    local even_share = util.pad(util.ceil_div(job.n, job.target.sm_count), 0, math.max(half_tile, job.gates and 2 or 1))
    local spans = job.k // reader.describe(job, {}).chunk // segments
    return {
        rows = { half_tile, 2 * half_tile, 4 * half_tile, job.chained and even_share <= 32 and even_share or nil },
        warps = spans % 3 == 0 and spans < 256 and { 2, 4, 6, 8, 12, 16 } or { 2, 4, 8, 16 }, depth = { 2, 4, 8 }, segments = { segments },
        early = chaining.choices(job), fill = chaining.choices(job), wide_fetch = reader.fetch_choices(job),
    }
end

---@param job table
---@return table<string, integer[]>[]
function mma.space(job)
    local segments = segments_for(job)
    local spaces, covers = {}, job.brief and not job.format.blocked
    if segments > 1 then
        spaces = util.extend({ space_of_segments(job, segments) }, covers and covering_spaces(job, 2) or {})
    end
    -- With segments=1 tall blocks take fewer registers, which pays where they must share an SM with the next kernel's.
    if segments == 1 or job.chained or job.fused or job.format.codes or job.target.arch ~= "sm_90" then
        util.extend(util.extend(spaces, { space_of_whole_tiles(job) }), covers and covering_spaces(job, 1) or {})
    end
    return spaces
end

---@param job table
---@return table<string, integer>
function mma.default(job)
    local wide, segments = job.n >= 16 * job.target.sm_count, math.min(4, segments_for(job))
    local parameters = { early = 0, fill = 0 }
    if streams_lossless(job) then
        return lossless_pipeline(job)
    elseif suits_repacked(job) then
        local read = reader.describe(job, {})
        local warps = math.min(12, util.ceil_div(job.k, 2 * read.chunk))
        local roomy = warps <= 6 or read.registers <= 12 and job.n <= 16 * job.target.sm_count
        return { rows = 16, warps = warps, depth = roomy and 2 or 1, early = 1, fill = 0, carveout = in_narrow_model(job) and 25 or nil }
    elseif segments > 1 and not job.format.codes then
        local rounds = util.ceil_div(job.k, 8 * segments * reader.describe(job, {}).chunk)
        return merge(parameters, {
            rows = (job.norms and 32 or 16) // segments, warps = 8, depth = (rounds < 4 or job.norms) and 2 or 4, segments = segments,
            early = job.chained and 1 or 0, wide_fetch = reader.fetch_choices(job)[1],
        })
    end
    return merge(parameters, {
        rows = wide and (job.batch > 8 and 32 or 16) or 8, warps = wide and 4 or 8, depth = job.repacked and 1 or 4,
    })
end

-- What a thread holds, and allowances for the rest that were fitted to ptxas's reports for sm_90.
local function count_registers(job, config, held)
    local weights = config.depth * held.tiles.lane_rows * held.reader.registers
    local sums = held.tiles.sums * (held.low_apart and 2 or 1)
    -- Unpacking needs temporaries, and a second set of sums to which no scale has been applied yet.
    local temporaries = job.format.lossless and 32 or job.format.codes and 40 + held.tiles.sums or 24
    local run_time_sizes = job.k and 0 or 16
    -- With column sets, the temporaries cover the epilogue. Any more would leave an SM room for one block fewer.
    local epilogue = job.fused and held.reader.column_sets == 1 and 8 or 0
    local block_scales = job.problem.scales == "block" and 8 + 2 * config.depth * held.tiles.lane_rows or 0
    local squares = held.squares_by_mma and 8 * held.tiles.batch_tiles or 0
    return weights + held.inputs + sums + squares + temporaries + run_time_sizes + epilogue + block_scales
end

-- How many neighbouring chunks of a row a warp takes. Two chunks of dense weights make a cache line.
local function span_of(job, config, read)
    if config.segments > 1 then
        return config.segments
    elseif job.format.blocked or config.depth % 2 ~= 0 then
        return 1
    end
    return (not job.k or job.k % (2 * config.warps * read.chunk) == 0) and 2 or 1
end

---@param job table
---@param config table
---@return table
function mma.derive(job, config)
    local threads = config.warps * job.target.warp_width
    -- Above batch 1, giving scale groups their own columns leaves too little to unpack while x is on its way.
    local group_columns = (job.batch == 1 or job.format.lossless) and config.segments == 1
    local read = reader.describe(job, { held = true, exact = config.wide_fetch == 0, columns = group_columns and job.batch or nil })
    local tiled = tiles.describe(job, config.rows, job.batch, config.segments, read.column_sets)
    -- x comes from a cache, so it need not be asked for as early as the weights.
    local x_round = (tiled.batch_tiles + (job.norms and 1 or 0)) * read.input_registers
    local x_depth = config.depth
    while x_depth % 2 == 0 and x_depth * x_round > 32 do
        x_depth = x_depth // 2
    end
    local low_apart = job.norms and job.dtype == "f16" -- the high and the low part of x have different units
    local squares_by_mma = norm.squares_by_mma(job) and read.column_sets == 1 -- or a lane has too little x for that to pay
    return {
        blocks = job.n and chaining.blocks(job, config.rows, config.fill) * config.batch_blocks,
        threads = threads, reader = read, tiles = tiled, span = span_of(job, config, read), x_depth = x_depth, low_apart = low_apart,
        rounds_x = norm.rounds(job), squares_by_mma = squares_by_mma,
        registers = count_registers(job, config, {
            reader = read, tiles = tiled, inputs = x_depth * x_round, low_apart = low_apart, squares_by_mma = squares_by_mma,
        }),
        rounds = register_pipeline.rounds(job, config.warps * config.segments * read.chunk, config.depth,
            read.chunk // 16 * tiled.count * (job.format.codes and 3 or 1)),
        partials = partials(job, {
            rows = config.rows, room = tiled.lane_rows * 16 // job.lane_rows // config.segments, columns = tiled.columns,
            shares = config.warps * tiled.shares, square_shares = config.warps, adjacent = tiled.shares > 1,
            threads = threads, blocks = chaining.blocks(job, config.rows, config.fill),
        }),
    }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function mma.check(job, config)
    if config.registers > math.min(232, 65536 // config.threads) then
        return nil, "its weights, inputs and sums would not fit in registers"
    elseif config.segments & config.segments - 1 ~= 0 then
        return nil, "segments must be a power of two"
    elseif job.k and job.k % (config.segments * config.reader.chunk) ~= 0 then
        return nil, ("k=%d is not a multiple of %d"):format(job.k, config.segments * config.reader.chunk)
    end
    return chaining.check(job, config.rows, config.fill)
end

---@param job table
---@param config table
---@return boolean
function mma.promising(job, config)
    local blocks, sm_count = util.ceil_div(job.n, config.rows) * config.batch_blocks, job.target.sm_count
    local round_length = config.warps * config.reader.chunk
    local fewest_blocks = sm_count * (job.brief and config.rounds.covered and 1 or 2) // 3
    if job.batch > 16 then
        return false -- every warp would read more x than weights
    elseif job.format.blocked and not job.repacked then
        return false -- native blocks allow only narrow loads, which staged avoids
    elseif job.repacked and config.rows < 16 then
        return false -- it would use only part of each repacked tile
    elseif config.rows > 8 and blocks < fewest_blocks then
        return false -- shorter blocks would use the SMs that these leave idle
    elseif config.rows <= 8 and config.segments == 1 and blocks > 4 * sm_count then
        return false -- half of each tile would be idle, though taller blocks would fill the GPU
    elseif config.segments > 1 and blocks * config.warps < 2 * sm_count then
        return false -- too few warps would have loads in flight
    elseif config.segments > 1 and config.rounds.count > 16 * config.depth then
        return false -- so few warps would take too long over a row
    elseif round_length * config.segments > job.k then
        return false -- some warps would have no work
    elseif job.repacked and config.warps ~= 4 and config.rounds.count * round_length * 13 > job.k * 14 then
        return false -- the last round would leave too many warps idle
    elseif config.fill == 1 and not chaining.is_worth_filling(job, config.rows) then
        return false
    end
    return register_pipeline.is_needed(config, job.repacked and 1 or 2)
end

---@param job table
---@param config table
---@return table
function mma.launch(job, config)
    -- Short of registers, the compiler puts off some loads of x until the first have arrived.
    local roomy = job.brief and config.rounds.covered and config.blocks <= job.target.sm_count
    return {
        threads = config.threads, shared_bytes = config.partials.bytes, grid = chaining.grid(job, config.rows, config.fill),
        registers = config.registers + (roomy and 16 or 0), guards = reader.guards(job, config.segments * config.reader.chunk),
    }
end

---@param target table
---@return table[]
function mma.generals(target)
    local list = {}
    local function add(pattern, priority, when, parameters)
        parameters = merge({ early = 0, fill = 0, wide_fetch = parameters.segments and 0 or 1 }, parameters)
        table.insert(list, { pattern = pattern, priority = priority, when = when, parameters = parameters })
    end
    for _, kind in ipairs(target.has.tensor_cores and generals({ "bf16", "f16" }) or {}) do
        if not kind.format.codes then
            if target.warp_width == 32 then
                local long = { "k", least = 1025 } -- or a block has too little to do
                add(kind.bare, 35, { { "batch", most = 2 }, long }, { batch = 2, rows = 4, warps = 8, depth = 2, segments = 4 })
                add(kind.bare, 20, { { "batch", least = 3, most = 4 }, long }, { batch = 4, rows = 8, warps = 8, depth = 4, segments = 2 })
            end
            -- A block of dot would read only a kilobyte or two of a tall matrix with short rows.
            local tall = { { "batch", most = 8 }, { "k", most = 1024 }, { "n", least = 16 * target.sm_count + 1 } }
            add(kind.bare, 35, tall, { batch = 8, rows = 16, warps = 4, depth = 4 })
            local narrow = { { "batch", most = 8 }, { "n", most = 16 * target.sm_count } }
            add(kind.bare, 20, narrow, { batch = 8, rows = 8, warps = 8, depth = 4, segments = 2 })
            add(kind.bare, 20, { { "batch", most = 8 } }, { batch = 8, rows = 16, warps = 4, depth = 4 })
            add(kind.bare, 20, { { "batch", most = 16 } }, { batch = 16, rows = 16, warps = 8, depth = 4 })
            add(kind.pattern, 20, { { "batch", most = 8 } }, { batch = 8, rows = 16, warps = 8, depth = 4 })
        elseif kind.repacked and kind.dtype == "bf16" and target.warp_width == 32 then
            local single = { { "batch", most = 1 } }
            add(kind.with("norm=* glu=* rounding=stepwise"), 20, single, { batch = 1, rows = 16, warps = 8, depth = 1 })
            list[#list].built_in = kind.is_common
        end
    end
    return list
end

return mma
