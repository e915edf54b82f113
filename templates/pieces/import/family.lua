-- The family of an op that imports weights. It runs once for each matrix, so one general kernel serves every problem.

---@param op string
---@param pattern string of its keys
---@param summary string
---@return table family whose threads take the op's `units` in turn
return function(op, pattern, summary)
    return {
        contract = 1, op = op, summary = summary,
        tags = { "deterministic", "batch-invariant", "portable" },
        template = "pieces/import/run.cu.in",
        parameters = { warps = { 1, 16 } },
        space = function() return { warps = { 4, 8 } } end,
        default = function() return { warps = 4 } end,
        derive = function(job, config)
            return { threads = config.warps * job.target.warp_width, units_piece = ("pieces/import/%s.cu.in"):format(op) }
        end,
        launch = function(_, config)
            return { threads = config.threads, grid = { { "units", per = config.threads, most = 1 << 20 } } }
        end,
        generals = function()
            return { { pattern = ("%s %s"):format(op, pattern), priority = 0, parameters = { warps = 4 }, off_path = true } }
        end,
    }
end
