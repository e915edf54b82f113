-- The family that serves `attention`, and with a prologue `rope_attention`.
local declarations = require("pieces.attention.schema")
local util = require("core.util")

local TILE = 16 -- positions
local LONG_WARP = 64 -- the tiles beyond which a warp's work dwarfs the cost of splitting
local LONGEST_IN_A_WARP, LONGEST_HEAD = 256, 512
local MOST_MERGED = 16 -- the vectors that a thread of a merging block should load

-- The query heads that one tile of the tensor cores holds.
local function tile_heads(target)
    return target.warp_width == 32 and 8 or 16
end

local function width_of(job)
    return job.head_size > LONGEST_IN_A_WARP and LONGEST_HEAD or job.head_size
end

-- The sets of warps that take rounds of their own.
local function teams_of(width, warps)
    return width > LONGEST_IN_A_WARP and 1 or warps
end

local function block_heads(job)
    return job.heads and math.min(tile_heads(job.target), job.heads // job.kv_heads) or tile_heads(job.target)
end

local function is_chained(job)
    return job.launch ~= "plain" and job.target.has.dependent_launch
end

local function blocks_without_splits(job)
    return job.batch * job.kv_heads * util.ceil_div(job.heads // job.kv_heads, tile_heads(job.target))
end

-- The splits that give every SM this many blocks, but leave no block without positions.
local function splits_for(job, warps, tiles, blocks_per_sm)
    local filling = blocks_per_sm * job.target.sm_count // blocks_without_splits(job)
    local most = declarations.most_blocks(job.batch * job.kv_heads)
    return math.max(1, math.min(filling, util.ceil_div(job.context, TILE * tiles * teams_of(job.head_size, warps)), most))
end

-- The blocks that share the merge so that each thread loads this many vectors; 0 if the last worker can do it alone.
local function mergers_for(job, warps, splits, vectors)
    local needed = util.ceil_div(splits * block_heads(job) * job.head_size // 4, warps * job.target.warp_width * vectors)
    local _, most = declarations.most_blocks(job.batch * job.kv_heads)
    return needed > 1 and math.min(needed, most) or 0
end

local function rounds(job, config)
    return util.ceil_div(job.context, TILE * config.tiles * teams_of(config.width, config.warps) * config.splits)
end

local function space(job)
    local spaces = {}
    for _, warps in ipairs({ 1, 2, 4, 6, 8, 16 }) do
        for _, tiles in ipairs({ 1, 2, 4 }) do
            local one = splits_for(job, warps, tiles, 1)
            local two, four = splits_for(job, warps, tiles, 2), splits_for(job, warps, tiles, 4)
            for _, splits in ipairs({ 1, util.ceil_div(one, 2), one, two, four }) do
                spaces[#spaces + 1] = {
                    warps = { warps }, tiles = { tiles }, splits = { splits }, width = { width_of(job) },
                    mergers = { mergers_for(job, warps, splits, MOST_MERGED), mergers_for(job, warps, splits, MOST_MERGED // 4) },
                    early = is_chained(job) and { 0, 1, 2 } or { 1 }, prefetch = { 0, 1 },
                }
            end
        end
    end
    return spaces
end

-- The teams' results, then the new token's heads, and then the products that a team of several warps adds up.
local function lay_out(target, config, heads, appends)
    local teams = teams_of(config.width, config.warps)
    local staged_start = 4 * teams * heads * (config.width + 4)
    local products_start = staged_start + (appends and (tile_heads(target) + 2) * (2 * config.width + 64) or 0)
    local bytes = products_start + (teams < config.warps and 16 * config.tiles * config.warps * target.warp_width or 0)
    return { staged_start = staged_start, products_start = products_start, shared_bytes = bytes }
end

local function fits(target, warps, heads, width, appends)
    return lay_out(target, { warps = warps, width = width, tiles = 2 }, heads, appends).shared_bytes <= target.shared_bytes_per_block
end

local function can_prefetch(job, config)
    return is_chained(job) and job.target.has.bulk_copy and job.context and rounds(job, config) > 1
end

-- A warp takes as many tiles as its registers hold, and an SM gets eight warps, unless fewer cover a block's positions in one round.
local function default(job)
    local is_one_team = job.head_size > LONGEST_IN_A_WARP
    local tiles = job.head_size <= 64 and 4 or (job.head_size <= 128 or is_one_team) and 2 or 1
    local splits = splits_for(job, 8, math.min(tiles, 2), 1)
    local needed = util.ceil_div(job.context, TILE * tiles * splits)
    local warps = (needed <= 4 or blocks_without_splits(job) > job.target.sm_count) and 4 or needed <= 6 and 6 or 8
    warps = is_one_team and 256 // job.target.warp_width or warps
    while not fits(job.target, warps, block_heads(job), width_of(job), true) do
        warps = warps // 2
    end
    local config = { warps = warps, tiles = tiles, splits = splits, width = width_of(job) }
    local is_long = rounds(job, config) > 2
    config.mergers = mergers_for(job, warps, splits, MOST_MERGED // 2)
    config.prefetch = is_long and can_prefetch(job, config) and 1 or 0
    config.early = is_chained(job) and (is_long and 0 or 2) or 1
    return config
end

-- The lanes that divide the splits of one item among themselves: as many as the merging blocks have to spare.
local function sharers_of(job, config, threads)
    local items, sharers = (job.heads and block_heads(job) or 4) * config.width // 4, 1
    while sharers < 16 and 2 * sharers < config.splits and 2 * sharers * items <= threads * math.max(1, config.mergers) do
        sharers = 2 * sharers
    end
    return sharers
end

local function derive(job, config)
    local threads = config.warps * job.target.warp_width
    local sharers = sharers_of(job, config, threads)
    local team, appends = config.warps // teams_of(config.width, config.warps), job.problem.op == "rope_attention"
    local lane_rows, chunks = 64 // job.target.warp_width, config.width // 8 // team
    local key_chunks, value_chunks = util.ceil_div(chunks, 4), util.ceil_div(chunks, job.target.warp_width // 4)
    local tile_registers = 4 * key_chunks * lane_rows + 16 * value_chunks + 6
    return merge(lay_out(job.target, config, block_heads(job), appends), {
        team = team, threads = threads, sharers = sharers, merge_loads = math.min(MOST_MERGED, util.ceil_div(config.splits, sharers)),
        key_chunks = key_chunks, value_chunks = value_chunks,
        block_heads = block_heads(job), appends = appends,
        -- The queries, a round's keys and values, the sums, and some for addresses, the softmax and a team's long new heads.
        registers = 4 * key_chunks + config.tiles * tile_registers + 32 * value_chunks // lane_rows + (team > 1 and 120 or 50),
    })
end

local function check(job, config)
    if config.width % 8 ~= 0 or job.head_size and width_of(job) ~= config.width then
        return nil, ("width must be the head size, or %d for a head above %d"):format(LONGEST_HEAD, LONGEST_IN_A_WARP)
    elseif config.width > LONGEST_IN_A_WARP and (config.warps < 4 or config.width % (2 * config.threads) ~= 0) then
        return nil, "at least four warps must share so long a head, in equal parts that fill their tiles"
    end
    if job.batch then
        local most_splits, most_mergers = declarations.most_blocks(job.batch * job.kv_heads)
        if config.splits > most_splits or config.mergers > most_mergers then
            return nil, ("there is room for %d splits and %d mergers"):format(most_splits, most_mergers)
        end
    end
    if config.splits == 1 and config.mergers > 0 then
        return nil, "one split needs no mergers"
    end
    if config.prefetch == 1 and not can_prefetch(job, config) then
        return nil, "only a chained kernel with more than one round, on a GPU with TMA, can prefetch"
    end
    if config.tiles > 1 and config.registers > 256 or config.threads * (math.min(config.registers, 255) - 8) > 65536 then
        return nil, "it would need more registers than there are"
    end
    return true
end

local function promising(job, config)
    local blocks, positions = blocks_without_splits(job) * config.splits, TILE * teams_of(config.width, config.warps) * config.splits
    if blocks * 4 < job.target.sm_count and job.context > LONG_WARP * positions then
        return false -- a warp would crawl through a long context while most SMs idle
    elseif config.tiles > 1 and job.context <= positions * config.tiles // 2 then
        return false -- half of the warps would have nothing to do
    elseif config.warps * config.tiles * blocks < 2 * job.target.sm_count and rounds(job, config) > 2 then
        return false -- too few bytes would be in flight
    end
    return config.early > 0 or rounds(job, config) > 2 -- with fewer, the last loads are issued at once
end

local function launch(job, config)
    return {
        threads = config.threads, registers = math.min(255, config.registers),
        shared_bytes = config.shared_bytes,
        grid = { { "caches" }, { "group", per = tile_heads(job.target) }, { "most_blocks", most = config.splits + config.mergers } },
        guards = { { "head_size", most = config.width } },
    }
end

local function generals(op, target)
    local list, appends = {}, op == "rope_attention"
    local any = "heads=* kv_heads=* head_size=* batch=* context=* launch=* pages=* sinks=* gated=*"
    any = appends and any .. " rotary=* pairs=* norm=* value_norm=*" or any
    for _, dtype in ipairs({ "bf16", "f16" }) do
        for _, width in ipairs({ 64, 128, LONGEST_IN_A_WARP, LONGEST_HEAD }) do
            local warps = fits(target, 4, tile_heads(target), width, appends) and 4 or 2
            table.insert(list, {
                pattern = ("%s %s dtype=%s"):format(op, any, dtype),
                parameters = {
                    warps = warps, tiles = width == 64 and 2 or 1, splits = 32, mergers = 4, early = 1, prefetch = 0, width = width,
                },
                priority = 0,
            })
        end
    end
    return list
end

---@param op string
---@return table family
return function(op)
    return {
        contract = 1,
        op = op,
        summary = "warps feed tiles of 16 positions straight to the tensor cores, and blocks share long contexts",
        template = "families/attention.cu.in",
        needs = { features = { "tensor_cores" } },
        tags = { "deterministic" },
        parameters = {
            warps = { 1, 16 },
            tiles = { 1, 4 }, -- that a warp holds in registers, and takes in one round
            splits = { 1, 128 }, -- the blocks that share one kv head of one row
            mergers = { 0, 8 }, -- the blocks that merge their results; with 0, the last of them does
            early = { 0, 2 }, -- when the next kernel may start: with the last loads, after the wait, or at once
            prefetch = { 0, 1 }, -- whether a warp asks L2 for its second round before the wait
            width = { 8, LONGEST_HEAD }, -- the largest head size that it takes
        },
        space = space, default = default, derive = derive, check = check, promising = promising, launch = launch,
        generals = function(target) return generals(op, target) end,
    }
end
