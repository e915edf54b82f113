local generals = require("pieces.hopper.generals")
local tma_family = require("pieces.hopper.tma_family")

local wgmma = merge(tma_family, {
    summary = "TMA and Hopper's warpgroup MMA; a cluster splits k, or shares x",
    needs = { features = { "bulk_copy" }, wgmma = true, dtypes = { "bf16", "f16" }, k_multiple = 64 },
    generals = generals,
})

---@param job table
---@param config table
---@return table
function wgmma.derive(job, config)
    return tma_family.configure(job, config, true)
end

return wgmma
