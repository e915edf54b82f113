return {
    contract = 1,
    op = "advance",
    summary = "a thread takes a row",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = { warps = { 1, 8 } },
    space = function() return { warps = { 2 } } end,
    default = function() return { warps = 2 } end,
    launch = function(job, config)
        local threads = config.warps * job.target.warp_width
        return { threads = threads, registers = 32, grid = { { "batch", per = threads } } }
    end,
    generals = function() return { { pattern = "advance batch=* launch=*", parameters = { warps = 2 }, priority = 0 } } end,
}
