local generals = require("pieces.hopper.generals")
local tma_family = require("pieces.hopper.tma_family")

local wgmma = merge(tma_family, {
    summary = "TMA and Hopper's warpgroup MMA; a cluster splits k, or shares x",
    needs = { least_arch = "sm_90", most_arch = "sm_90", features = { "bulk_copy" }, dtypes = { "bf16", "f16" }, k_multiple = 64 },
})

---@param job table
---@return boolean? served
---@return string? reason
function wgmma.serves(job)
    if not job.target.has.wgmma then
        return nil, "this target has no wgmma, nor can PTX for later GPUs hold it"
    end
    return tma_family.serves(job)
end

---@param job table
---@param config table
---@return table
function wgmma.derive(job, config)
    return tma_family.configure(job, config, true)
end

---@param target table
---@return table[]
function wgmma.generals(target)
    return target.has.wgmma and generals(target) or {}
end

return wgmma
