local util = require("core.util")

local TILE = 16 -- positions
local LONG_WARP = 64 -- the tiles beyond which a warp's work dwarfs the cost of splitting

local family = {
    contract = 1,
    op = "attention",
    summary = "warps feed tiles of 16 positions straight to the tensor cores, and blocks share long contexts",
    needs = { features = { "tensor_cores" } },
    tags = { "deterministic" },
    parameters = {
        warps = { 1, 16 },
        splits = { 1, 128 }, -- the most blocks that share one kv head of one row
        span = { 1, 16 }, -- the tiles that each warp must have before another block is used
        prefetch = { 0, 1 }, -- whether a warp asks L2 for its first tile before the previous kernel has ended
        width = { 8, 256 }, -- the largest head size that it takes
    },
}

-- The query heads that one tile of the tensor cores holds.
local function tile_heads(target)
    return target.warp_width == 32 and 8 or 16
end

local function can_prefetch(job)
    return job.target.has.bulk_copy and job.launch ~= "plain" and job.pages ~= 1
end

local function blocks_without_splits(job)
    return job.batch * job.kv_heads * util.ceil_div(job.heads // job.kv_heads, tile_heads(job.target))
end

-- The splits that give every SM this many blocks, but leave no warp without a tile.
local function splits_for(job, warps, blocks_per_sm)
    local filling = blocks_per_sm * job.target.sm_count // blocks_without_splits(job)
    return math.max(1, math.min(filling, util.ceil_div(job.context, TILE * warps), 128))
end

---@param job table
---@return table[]
function family.space(job)
    local spaces = {}
    for i, warps in ipairs({ 2, 4, 8, 12, 16 }) do
        local one = splits_for(job, warps, 1)
        spaces[i] = {
            warps = { warps }, span = { 1 }, prefetch = can_prefetch(job) and { 0, 1 } or { 0 }, width = { job.head_size },
            splits = { 1, util.ceil_div(one, 4), util.ceil_div(one, 2), one, splits_for(job, warps, 2), splits_for(job, warps, 4) },
        }
    end
    return spaces
end

---Splitting costs a trip through L2, which a context of one or two tiles a warp does not repay.
---@param job table
---@return table
function family.default(job)
    local warps = job.head_size > 128 and 4 or 8
    local splits = job.context <= 2 * TILE * warps and 1 or splits_for(job, warps, 1)
    return { warps = warps, splits = splits, span = 1, prefetch = can_prefetch(job) and 1 or 0, width = job.head_size }
end

---@param job table
---@param config table
---@return table
function family.derive(job, config)
    local lane_rows, chunks = 64 // job.target.warp_width, config.width // 8
    local key_chunks, value_chunks = util.ceil_div(chunks, 4), util.ceil_div(chunks, job.target.warp_width // 4)
    local heads = tile_heads(job.target)
    return {
        threads = config.warps * job.target.warp_width, key_chunks = key_chunks, value_chunks = value_chunks,
        block_heads = job.heads and math.min(heads, job.heads // job.kv_heads) or heads,
        -- The queries, a tile's keys and values, the sums, and some for addresses and the softmax.
        registers = 4 * key_chunks * (1 + lane_rows) + 16 * value_chunks + 32 * value_chunks // lane_rows + 48,
    }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function family.check(job, config)
    if config.width % 8 ~= 0 or job.head_size and job.head_size ~= config.width then
        return nil, "width must be the head size"
    end
    if config.prefetch == 1 and not can_prefetch(job) then
        return nil, "only a chained kernel over a contiguous cache, on a GPU with TMA, can prefetch"
    end
    if config.threads * (config.registers - 24) > 65536 then
        return nil, "a block would need far more registers than an SM has"
    end
    return true
end

---@param job table
---@param config table
---@return boolean
function family.promising(job, config)
    -- A warp would crawl through a long context while most SMs idle.
    local idle = blocks_without_splits(job) * config.splits * 4 < job.target.sm_count
    return not (idle and job.context > LONG_WARP * TILE * config.warps * config.splits)
end

---@param job table
---@param config table
---@return table
function family.launch(job, config)
    return {
        threads = config.threads, registers = math.min(255, config.registers),
        shared_bytes = 4 * config.warps * config.block_heads * (config.width + 4) + 16,
        grid = { { "caches" }, { "group", per = tile_heads(job.target) }, { "most_splits", most = config.splits } },
        guards = { { "head_size", most = config.width } },
    }
end

---@param target table
---@return table[]
function family.generals(target)
    local list = {}
    for _, dtype in ipairs({ "bf16", "f16" }) do
        for _, width in ipairs({ 64, 128, 256 }) do
            local fitting = target.shared_bytes_per_block // (4 * tile_heads(target) * (width + 4) + 16)
            table.insert(list, {
                pattern = ("attention heads=* kv_heads=* head_size=* batch=* context=* dtype=%s launch=* pages=* sinks=*"):format(dtype),
                parameters = { warps = math.min(width > 128 and 4 or 8, fitting), splits = 64, span = 2, prefetch = 0, width = width },
                priority = 0,
            })
        end
    end
    return list
end

return family
