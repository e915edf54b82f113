local catalogue = require("core.catalogue")
local repack = require("pieces.quant.repack")

local family = {
    contract = 1,
    op = "repack",
    summary = "a block moves one tile at a time, byte by byte",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = { warps = { 1, 16 } },
    space = function() return { warps = { 4, 8, 16 } } end,
    default = function() return { warps = 4 } end,
}

---@param job table
---@param config table
---@return table
function family.derive(job, config)
    local format = job.format
    return {
        threads = config.warps * job.target.warp_width, sections = repack.layout(format).sections, rows = repack.ROWS,
        length = repack.LENGTH, dealt = repack.dealt(format),
    }
end

---@param _ table
---@param config table
---@return table
function family.launch(_, config)
    return { threads = config.threads, grid = { { "elements", per = config.rows * config.length, most = 1 << 20 } } }
end

---@return table[]
function family.generals()
    local list = {}
    for _, format in ipairs(catalogue.formats()) do
        if repack.applies(format) then
            local pattern = "repack n=* k=* tails=* weights=" .. format.name
            table.insert(list, { pattern = pattern, priority = 0, parameters = { warps = 4 }, off_path = true })
        end
    end
    return list
end

return family
