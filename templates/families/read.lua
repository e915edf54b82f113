return {
    contract = 1,
    op = "read",
    summary = "each block reads 32 KB in 16-byte loads, all issued at once",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = { threads = { 256, 256 } },
    space = function() return { threads = { 256 } } end,
    default = function() return { threads = 256 } end,
    launch = function(job, config)
        return { threads = config.threads, grid = { { "n", per = job.block_bytes } }, guards = { { "x", multiple = 16 } } }
    end,
}
