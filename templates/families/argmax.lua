local catalogue = require("core.catalogue")

local VECTOR_BYTES = 16
local MOST_CLUSTER = 8

local family = {
    contract = 1,
    op = "argmax",
    summary = "a block, or a cluster of blocks, scans a row in 16-byte loads",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = { threads = { 64, 1024 }, loads = { 1, 8 }, cluster = { 1, MOST_CLUSTER } },
}

local function element_bytes(job)
    return catalogue.format(job.dtype).block_bytes
end

---@param job table
---@return table
function family.space(job)
    return {
        threads = { 64, 128, 256, 512, 1024 }, loads = { 2, 4, 8 },
        cluster = job.target.has.clusters and { 1, 2, 4, 8 } or { 1 },
    }
end

-- For long rows on a GPU with clusters, by the most rows for each SM. The blocks of a cluster must lie in one group of SMs, so
-- large blocks in large clusters leave some waiting once there are more than a few.
local LONG_ROWS = {
    { rows_per_sm = 0.1, parameters = { threads = 512, loads = 8, cluster = 8 } },
    { rows_per_sm = 0.35, parameters = { threads = 128, loads = 4, cluster = 8 } },
    { rows_per_sm = 1, parameters = { threads = 512, loads = 4, cluster = 2 } },
}

-- The first of these that suits a problem serves it.
local function choices(target)
    local list = {}
    local alone = { { rows_per_sm = 1, parameters = { threads = 1024, loads = 4, cluster = 1 } } }
    for i, choice in ipairs(target.has.clusters and LONG_ROWS or alone) do
        list[i] = { least_n = 16384, most_batch = math.ceil(choice.rows_per_sm * target.sm_count), parameters = choice.parameters }
    end
    table.insert(list, { least_n = 2048, parameters = { threads = 256, loads = 4, cluster = 1 } })
    table.insert(list, { parameters = { threads = 64, loads = 2, cluster = 1 } })
    return list
end

---@param job table
---@return table
function family.default(job)
    for _, choice in ipairs(choices(job.target)) do
        if job.n >= (choice.least_n or 0) and job.batch <= (choice.most_batch or job.batch) then
            return merge(choice.parameters)
        end
    end
end

---@param job table
---@param config table
---@return table
function family.derive(job, config)
    return { element_bytes = element_bytes(job), warps = config.threads // job.target.warp_width }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function family.check(job, config)
    if config.threads % job.target.warp_width ~= 0 then
        return nil, "a block must be a whole number of warps"
    end
    return true
end

---@param job table
---@param config table
---@return boolean
function family.promising(job, config)
    -- Half of the threads or more would have nothing to load.
    return config.threads * config.cluster == 64 or config.threads * config.cluster * VECTOR_BYTES < 2 * job.n * config.element_bytes
end

---@param config table
---@return table
function family.launch(_, config)
    return {
        threads = config.threads, cluster = config.cluster, grid = { { "batch" } },
        shared_bytes = 8 * (config.warps + 1), -- a key and an index for each warp, and for the block
        registers = 32 + 4 * config.loads,
    }
end

---@param target table
---@return table[]
function family.generals(target)
    local list = {}
    for _, choice in ipairs(choices(target)) do
        local when = {}
        when[#when + 1] = choice.least_n and { "n", least = choice.least_n }
        when[#when + 1] = choice.most_batch and { "batch", most = choice.most_batch }
        for _, dtype in ipairs({ "bf16", "f16", "f32" }) do
            local pattern = ("argmax n=* batch=* dtype=%s launch=*"):format(dtype)
            table.insert(list, { pattern = pattern, parameters = choice.parameters, when = when, priority = 0 })
        end
    end
    return list
end

return family
