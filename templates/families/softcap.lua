local catalogue = require("core.catalogue")

local MOST_BLOCKS = 65535 -- along a grid's second axis

return {
    contract = 1,
    op = "softcap",
    summary = "a thread loads a few elements of a row, and then caps them",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = { warps = { 1, 16 }, loads = { 1, 8 } },
    space = function() return { warps = { 4, 8, 16 }, loads = { 2, 4, 8 } } end,
    default = function(job) return { warps = 8, loads = job.batch > 4 and 8 or 4 } end,
    derive = function(job, config)
        return {
            threads = config.warps * job.target.warp_width, most_blocks = MOST_BLOCKS,
            element_bytes = catalogue.format(job.dtype).block_bytes,
        }
    end,
    launch = function(_, config)
        local across = { "n", per = config.threads * config.loads, most = MOST_BLOCKS }
        return { threads = config.threads, registers = 32, grid = { { "batch" }, across } }
    end,
    generals = function()
        local list = {}
        for i, dtype in ipairs({ "bf16", "f16", "f32" }) do
            list[i] = { pattern = "softcap n=* batch=* launch=* dtype=" .. dtype, parameters = { warps = 8, loads = 4 }, priority = 0 }
        end
        return list
    end,
}
