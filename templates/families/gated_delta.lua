local WIDTH = 128 -- the largest key_size and value_size

local family = {
    contract = 1,
    op = "gated_delta",
    summary = "a block holds one head's state in its registers, and takes its sequence's tokens in turn",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = {
        threads = { 128, 1024 },
        early = { 0, 1 }, -- the next kernel may start at once, and not only after the wait
    },
    space = function() return { threads = { 256, 512 }, early = { 0, 1 } } end,
    default = function() return { threads = 512, early = 0 } end,
}

---@param _ table
---@param config table
---@return boolean? valid
---@return string? reason
function family.check(_, config)
    return config.threads & config.threads - 1 == 0 or nil, "threads must be a power of two"
end

---@param _ table
---@param config table
---@return table
function family.launch(_, config)
    return {
        threads = config.threads, grid = { { "batch" }, { "heads" } }, registers = WIDTH * WIDTH // config.threads + 96,
        shared_bytes = 4 * WIDTH * (3 + 2 * config.threads // (WIDTH // 4)),
    }
end

---@return table[]
function family.generals()
    local list = {}
    for i, dtype in ipairs({ "bf16", "f16" }) do
        list[i] = {
            pattern = "gated_delta heads=* key_heads=* key_size=* value_size=* batch=* launch=* gguf=* dtype=" .. dtype,
            parameters = { threads = 512, early = 0 }, priority = 0, built_in = dtype == "bf16",
        }
    end
    return list
end

return family
