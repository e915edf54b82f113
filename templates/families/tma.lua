local generals = require("pieces.hopper.generals")
local tma_family = require("pieces.hopper.tma_family")

local tma = merge(tma_family, {
    summary = "as wgmma, but with mma.sync, for GPUs that have TMA and clusters but no wgmma",
    -- Where there is wgmma, that does the same with fewer reads of shared memory.
    needs = { features = { "bulk_copy", "clusters" }, wgmma = false, dtypes = { "bf16", "f16" }, k_multiple = 64 },
    generals = generals,
})

---@param job table
---@param config table
---@return table
function tma.derive(job, config)
    return tma_family.configure(job, config, false)
end

return tma
