local family = {
    contract = 1,
    op = "rope",
    summary = "a warp rotates one head",
    tags = { "deterministic", "portable" },
    parameters = {
        warps = { 1, 16 },
        width = { 8, 512 }, -- the largest head size that it takes
    },
}

---@param job table
---@return table
function family.space(job)
    return { warps = { 1, 2, 4, 8 }, width = { job.head_size } }
end

---@param job table
---@return table
function family.default(job)
    return { warps = 4, width = job.head_size }
end

---@param job table
---@param config table
---@return table
function family.launch(job, config)
    return {
        threads = config.warps * job.target.warp_width,
        grid = { { "batch" }, { "all_heads", per = config.warps } },
        guards = { { "head_size", most = config.width } },
    }
end

---@return table[]
function family.generals()
    local list = {}
    for _, dtype in ipairs({ "bf16", "f16" }) do
        local pattern = "rope heads=* kv_heads=* head_size=* batch=* launch=* pages=* rotary=* pairs=* norm=* value_norm=* dtype=" .. dtype
        table.insert(list, { pattern = pattern, parameters = { warps = 4, width = 256 }, priority = 0 })
        table.insert(list, { pattern = pattern, parameters = { warps = 4, width = 512 }, priority = 0 })
    end
    return list
end

return family
