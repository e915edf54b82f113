return {
    contract = 1,
    op = "rms_norm",
    summary = "a block normalises a row",
    parameters = { warps = { 1, 16 } },
    space = function() return { warps = { 1, 2, 4, 8 } } end,
    default = function() return { warps = 4 } end,
    launch = function(job, config)
        return { threads = config.warps * job.target.warp_width, grid = { { "batch" } }, shared_bytes = 4 * config.warps }
    end,
    generals = function()
        local list = {}
        for i, dtype in ipairs({ "bf16", "f16", "f32" }) do
            list[i] = { pattern = "rms_norm n=* batch=* launch=* dtype=" .. dtype, parameters = { warps = 4 }, priority = 0 }
        end
        return list
    end,
}
