-- What q4_k and q5_k share: d, dmin, and twelve bytes that hold a 6-bit scale and minimum for each 32 weights.
local reference = require("pieces.quant.reference")

local k_quant = {}

k_quant.source = [[
// The scales (field 0) or minimums (field 1) of four groups, a byte each. Those of the first four are the low six bits
// of a word. The others have their low four bits in the last word, and their top two above the first four's.
DEVICE u32 six_bit_fields(Block block, int field, int group) {
    const u32 word = block_bytes(block, 4 + 4 * field, 4);
    const u32 later = (block_bytes(block, 12, 4) >> 4 * field & 0x0f0f0f0f) | (word >> 2 & 0x30303030);
    return group < 4 ? word & 0x3f3f3f3f : later;
}

DEVICE float k_quant_field(Block block, int field, int group) {
    return scaled_byte(six_bit_fields(block, field, group), group % 4, 0, block_f16(block, 2 * field));
}

DEVICE u32 k_quant_bytes(Block block, int qs, int step) { return lane_word(block, qs + step / 4 * 32 + step % 2 * 16); }

DEVICE u32 k_quant_nibbles(Block block, int qs, int step) { return k_quant_bytes(block, qs, step) >> step / 2 % 2 * 4 & 0x0f0f0f0f; }

DEVICE void put_six_bit_field(u8 *block, int field, int group, int code) {
    block[4 + 4 * field + group % 4] |= group < 4 ? code : code >> 4 << 6;
    if (group >= 4)
        block[8 + group] |= (code & 15) << 4 * field;
}

// Any fifth bits of the codes go to the 32 bytes after the scales, and their low four bits after those.
template <typename Fit> DEVICE void k_quant_store(const Fit &fit, const float *values, u8 *block) {
    constexpr bool FIVE_BITS = Fit::Levels::LAST > 15;
    put_f16(block, fit.d);
    put_f16(block + 2, fit.dmin);
    for (int group = 0; group < 8; group++) {
        put_six_bit_field(block, 0, group, fit.scales[group]);
        put_six_bit_field(block, 1, group, fit.minimums[group]);
    }
    NO_UNROLL for (int i = 0; i < 256; i++) {
        const int group = i / 32, code = Fit::code(fit, values, i);
        block[(FIVE_BITS ? 48 : 16) + group / 2 * 32 + i % 32] |= (code & 15) << group % 2 * 4;
        if (FIVE_BITS)
            block[16 + i % 32] |= code >> 4 << group;
    }
}

// For users' copies of the two formats.
DEVICE void k_quant_quantise(const float *values, u8 *block, int top, int) {
    if (top > 15)
        k_quant_store(BlockFit<EvenLevels<0, 31>, 8, 32, 0, 63>::plain(values), values, block);
    else
        k_quant_store(BlockFit<EvenLevels<0, 15>, 8, 32, 0, 63>::plain(values), values, block);
}
]]

local function six_bits(block, field, group)
    if group < 4 then
        return reference.bits(block, 4 + 4 * field + group, 0, 6)
    end
    return reference.bits(block, 8 + group, 4 * field, 4) + 16 * reference.bits(block, 4 * field + group, 6, 2)
end

---@param block string
---@param qs integer where the low four bits of the codes start
---@param fifth_bit fun(i: integer): integer
---@return number[]
function k_quant.values(block, qs, fifth_bit)
    local d, dmin = reference.f16(block, 0), reference.f16(block, 2)
    return reference.tabulate(256, function(i)
        local group = i // 32
        local q = reference.bits(block, qs + 32 * (group // 2) + i % 32, group % 2 * 4, 4) + 16 * fifth_bit(i)
        return d * six_bits(block, 0, group) * q - dmin * six_bits(block, 1, group)
    end)
end

return k_quant
