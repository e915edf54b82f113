local catalogue = require("core.catalogue")
local repack = require("pieces.quant.repack")

local retile = {
    contract = 1,
    op = "repack",
    summary = "a block moves one tile at a time, byte by byte",
    tags = { "deterministic", "batch-invariant", "portable" },
    parameters = { warps = { 1, 16 } },
    space = function() return { warps = { 4 } } end,
    default = function() return { warps = 4 } end,
}

---@param job table
---@param shape table
---@return table
function retile.derive(job, shape)
    local format = job.format
    return {
        threads = shape.warps * job.target.warp_width, sections = repack.layout(format).sections, rows = repack.ROWS,
        length = repack.LENGTH, row_bytes = repack.LENGTH // format.block_elements * format.block_bytes,
    }
end

---@param _ table
---@param shape table
---@return table
function retile.launch(_, shape)
    return { threads = shape.threads, grid = { { "elements", per = shape.rows * shape.length, most = 1 << 20 } } }
end

---@return table[]
function retile.generals()
    local list = {}
    for _, format in ipairs(catalogue.formats()) do
        if repack.applies(format) then
            table.insert(list, { pattern = "repack n=* k=* weights=" .. format.name, priority = 0, parameters = { warps = 4 } })
        end
    end
    return list
end

return retile
