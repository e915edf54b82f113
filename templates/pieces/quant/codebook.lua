-- What the formats iq2_* and iq3_* share. An index picks the sizes of 8 or 4 weights from a codebook, and their signs lie apart.
--
-- A codebook is written as words of four digits, one for each four weights. A digit is the place of a size among the format's levels,
-- and the last digit is the first weight's. So a word is the selector with which one permute looks the sizes up. The codebooks are
-- ggml's (MIT licence), and their numbers were taken from the `gguf` Python package 0.19.
local reference = require("pieces.quant.reference")

local codebook = {}

-- A code is 64 plus or minus a size.
local SOURCE = [[
DEVICE const u16 *$name_table() {
    alignas(4) static const u16 WORDS[] = {
$words    };
    return WORDS;
}

// The codes of word `index` of the codebook. The top bit of each byte of `signs` says whether that weight is negative.
DEVICE u32 $name_look_up(u32 index, u32 signs) {
    const u32 positive = permute_or_sign($low, $high, nearest_copy($name_table())[index]);
    const u32 is_negative = permute_or_sign(signs, 0, 0xba98);
    return (positive & ~is_negative) | ((0x80808080 - positive) & is_negative);
}

// The low four bits, each at the top of a byte.
DEVICE u32 four_signs(u32 bits) { return (bits & 15) * 0x10204080; }

// The same for the first or the second half of eight signs. Seven are the low bits, and the eighth makes the number of negative
// weights even.
DEVICE u32 half_of_eight_signs(u32 bits, int half) {
    return (bits & (half ? 0x70 : 15)) * (0x10204080u >> 4 * half) + count_ones(bits & 127) * opaque_word((u32)half << 31);
}

// 1 + 2 * s for nibble `index` of a word, times a unit.
DEVICE float odd_scale(u32 word, int index, float unit) {
    return scaled_byte((word >> index % 2 * 4 & 0x0f0f0f0f) * 2 + 0x01010101, index / 2, 0, unit);
}

]]

local function codes_of(levels, first)
    local word = 0
    for i = 3, 0, -1 do
        word = word << 8 | 64 + (levels[first + i] or 0)
    end
    return ("0x%08x"):format(word)
end

---The eight signs that seven stand for.
---@param seven integer
---@return integer
function codebook.eight_signs(seven)
    local odd = 0
    for i = 0, 6 do
        odd = odd ~ seven >> i & 1
    end
    return seven & 127 | odd << 7
end

---@class CodebookFormat
---@field name string
---@field block_bytes integer
---@field group integer
---@field lane_bytes table?
---@field levels integer[]
---@field words string
---@field source string which may call NAME_look_up
---@field power integer of two, of a d that puts the weights near 1
---@field quad fun(block: string, quad: integer): number, integer, integer four weights' scale in units of d, word, and signs

---The module of a format whose block of 256 weights starts with d.
---@param own CodebookFormat
---@return table
function codebook.format(own)
    local source = SOURCE:gsub("%$(%l+)", {
        name = own.name, low = codes_of(own.levels, 1), high = codes_of(own.levels, 5), words = own.words:gsub("%d+", "0x%0,"),
    })
    local digits = own.words:gsub("%s+", "")
    return {
        contract = 1, block_elements = 256, block_bytes = own.block_bytes, scale_type = "f16", built_in = false, tuned_like = "mxfp4",
        codes = "unsigned", zero = 64, group = own.group, unit_offset = 0, order = "quads", table_bytes = #digits // 2,
        lane_bytes = own.lane_bytes or { first = 0, count = 0 }, source = source .. own.source,
        values = function(block)
            local d, values = reference.f16(block, 0), {}
            for quad = 0, 63 do
                local scale, word, signs = own.quad(block, quad)
                for i = 0, 3 do
                    local size = own.levels[digits:byte(4 * word + 4 - i) - ("0"):byte() + 1]
                    values[4 * quad + i + 1] = d * scale * (signs >> i & 1 == 1 and -size or size)
                end
            end
            return values
        end,
        random = function(draw)
            return reference.random_signed_f16(draw, own.power) .. reference.random_bytes(draw, own.block_bytes - 2)
        end,
    }
end

return codebook
