-- The repacked layout of a block format: the same bytes, ordered so that each lane loads its share whole.
--
-- The matrix is a run of tiles of 16 rows by 256 weights, in order of k and then of n. Of a row's bytes in a tile,
-- those in the format's `lane_bytes` are dealt to four lanes, 4, 2 or 1 at a time, and the rest are common to them.
-- Each lane's bytes, and the common bytes, are cut into sections of 16, then 8, 4, 2 and 1. A tile stores one
-- section for all its rows and lanes, then the next. Users store this layout: it must never change.
--
-- Where k is no multiple of 256, each row has a tail. The 16 tails follow their rows' tiles, one after the other, as they are.
local repack = { ROWS = 16, LENGTH = 256 }

local layouts = {}

---@param format table
---@return boolean
function repack.applies(format)
    return format.lane_bytes and repack.LENGTH % format.block_elements == 0
end

---How many bytes a lane is dealt at a time: those of its weights that lie together.
---@param format table
---@return integer
function repack.dealt(format)
    return format.order == "quads" and 1 or format.order == "pairs" and 2 or 4
end

---@class Section
---@field common boolean
---@field first integer its place among a lane's bytes, or among the common ones
---@field bytes integer
---@field start integer its place in the tile

---@param format table
---@return {sections: Section[], lane_bytes: integer, common_bytes: integer}
function repack.layout(format)
    if layouts[format] then
        return layouts[format]
    end
    local blocks = repack.LENGTH // format.block_elements
    local layout = { sections = {}, lane_bytes = blocks * format.lane_bytes.count // 4 }
    layout.common_bytes = blocks * format.block_bytes - 4 * layout.lane_bytes
    local start = 0
    for _, common in ipairs({ false, true }) do
        local first, total, bytes = 0, common and layout.common_bytes or layout.lane_bytes, 16
        while first < total do
            while first + bytes > total do
                bytes = bytes // 2
            end
            table.insert(layout.sections, { common = common, first = first, bytes = bytes, start = start })
            first, start = first + bytes, start + repack.ROWS * (common and 1 or 4) * bytes
        end
    end
    layouts[format] = layout
    return layout
end

-- Where, in a row's native bytes, byte `index` of a lane's or of the common bytes comes from.
local function native_offset(format, common, part, index)
    local first, count = format.lane_bytes.first, format.lane_bytes.count
    local per_block = common and format.block_bytes - count or count // 4
    local block, within = index // per_block * format.block_bytes, index % per_block
    if common then
        return block + (within < first and within or within + count)
    end
    local dealt = repack.dealt(format)
    return block + first + (within // dealt * 4 + part) * dealt + within % dealt
end

---For each byte of a tile, its offset in the same weights stored natively as a dense matrix.
---@param format table
---@return integer[]
function repack.order(format)
    local order, row_bytes = {}, repack.LENGTH // format.block_elements * format.block_bytes
    for _, section in ipairs(repack.layout(format).sections) do
        for row = 0, repack.ROWS - 1 do
            for part = 0, section.common and 0 or 3 do
                for index = section.first, section.first + section.bytes - 1 do
                    order[#order + 1] = row * row_bytes + native_offset(format, section.common, part, index)
                end
            end
        end
    end
    return order
end

return repack
