local generals = require("pieces.hopper.generals")
local tma_family = require("pieces.hopper.tma_family")

local tma = merge(tma_family, {
    summary = "as wgmma, but with mma.sync, for GPUs that have TMA and clusters but no wgmma",
    needs = { features = { "bulk_copy", "clusters" }, dtypes = { "bf16", "f16" }, k_multiple = 64 },
})

---@param job table
---@return boolean? served
---@return string? reason
function tma.serves(job)
    if job.target.has.wgmma then
        return nil, "wgmma does the same with fewer reads of shared memory"
    end
    return tma_family.serves(job)
end

---@param job table
---@param config table
---@return table
function tma.derive(job, config)
    return tma_family.configure(job, config, false)
end

---@param target table
---@return table[]
function tma.generals(target)
    return not target.has.wgmma and generals(target) or {}
end

return tma
