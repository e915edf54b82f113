local MOST_CLUSTER = 8
local DIGITS, BINS = 4, 256

local family = {
    contract = 1,
    op = "sample",
    summary = "a block, or a cluster of blocks, finds top-k by radix select and top-p by rejection",
    tags = { "deterministic", "portable" },
    parameters = { threads = { 64, 1024 }, cluster = { 1, MOST_CLUSTER } },
}

---@param job table
---@return table
function family.space(job)
    return { threads = { 64, 256, 512, 1024 }, cluster = job.target.has.clusters and { 1, 2, 4, 8 } or { 1 } }
end

-- The first of these that suits a problem serves it. A long row takes as many SMs as the batch leaves it.
local function choices(target)
    local list = {}
    if target.has.clusters then
        list[1] = { least_n = 16384, most_batch = math.ceil(target.sm_count / 8), parameters = { threads = 1024, cluster = 8 } }
        list[2] = { least_n = 16384, most_batch = target.sm_count, parameters = { threads = 512, cluster = 4 } }
    end
    table.insert(list, { least_n = 4096, parameters = { threads = 1024, cluster = 1 } })
    table.insert(list, { parameters = { threads = 64, cluster = 1 } })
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
    return { warps = config.threads // job.target.warp_width, digits = DIGITS, bins = BINS }
end

---@param job table
---@param config table
---@return boolean? valid
---@return string? reason
function family.check(job, config)
    return config.threads % job.target.warp_width == 0 or nil, "a block must be a whole number of warps"
end

---@param job table
---@param config table
---@return boolean
function family.promising(job, config)
    local threads = config.threads * config.cluster
    -- Half of the threads or more would have nothing to load, or each would have hundreds of logits while SMs idle.
    return threads == 64 and job.n <= 4096 or 2 * threads < job.n and (threads >= 1024 or job.n < 64 * threads)
end

---@param config table
---@return table
function family.launch(_, config)
    return {
        threads = config.threads, cluster = config.cluster, grid = { { "batch" } }, registers = 64,
        shared_bytes = 4 * (DIGITS + 1) * BINS + 8 + 12 * (config.warps + 3), -- the struct State
    }
end

---@param target table
---@return table[]
function family.generals(target)
    local list = {}
    for i, choice in ipairs(choices(target)) do
        local when = { choice.least_n and { "n", least = choice.least_n }, choice.most_batch and { "batch", most = choice.most_batch } }
        list[i] = { pattern = "sample n=* batch=* dtype=f32 launch=*", parameters = choice.parameters, when = when, priority = 0 }
    end
    return list
end

return family
