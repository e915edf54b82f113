local catalogue = require("core.catalogue")
local util = require("core.util")

local MOST_EXPERTS = 512

local family = {
    contract = 1,
    op = "route",
    summary = "a warp holds a token's logits in its registers, and takes the best in turn",
    tags = { "deterministic", "portable" },
    parameters = { warps = { 1, 8 } },
    space = function() return { warps = { 1, 2, 4 } } end,
    default = function() return { warps = 1 } end,
}

---@param job table
---@return table
function family.derive(job)
    return {
        per_lane = util.ceil_div(job.experts or MOST_EXPERTS, job.target.warp_width),
        element_bytes = catalogue.format(job.dtype).block_bytes,
    }
end

---@param job table
---@param config table
---@return table
function family.launch(job, config)
    return { threads = config.warps * job.target.warp_width, grid = { { "batch", per = config.warps } }, registers = 96 }
end

---@return table[]
function family.generals()
    local list = {}
    local any = "experts=* top_k=* batch=* launch=* scoring=* renormalize=* bias=* groups=* top_groups=* gains=* shared=* shared_gate=*"
    for i, dtype in ipairs({ "bf16", "f16", "f32" }) do
        list[i] = {
            pattern = ("route %s dtype=%s"):format(any, dtype), parameters = { warps = 1 }, priority = 0,
            tags = { "batch-invariant" }, built_in = dtype == "f32",
        }
    end
    return list
end

return family
