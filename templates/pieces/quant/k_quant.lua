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

// Writes d or dmin and its eight 6-bit multiples, and replaces each wanted value with the one that was stored.
DEVICE void put_k_quant_field(u8 *block, int field, float (&wanted)[8]) {
    const float unit = put_f16(block + 2 * field, highest(wanted, 8) / 63);
    for (int group = 0; group < 8; group++) {
        const int code = nearest(wanted[group], unit, 0, 63);
        wanted[group] = multiply(unit, code);
        block[4 + 4 * field + group % 4] |= group < 4 ? code : code >> 4 << 6;
        if (group >= 4)
            block[8 + group] |= (code & 15) << 4 * field;
    }
}

// The plain fit: each group's range, stretched to take in 0, in `top` equal steps. The codes are chosen last, against
// the scales as rounded. Their low four bits go to `qs`, and any fifth to the 32 bytes after the scales.
DEVICE void k_quant_quantise(const float *values, u8 *block, int top, int qs) {
    float steps[8], minimums[8];
    NO_UNROLL for (int group = 0; group < 8; group++) {
        const float low = lowest(values + 32 * group, 32);
        minimums[group] = low >= 0 ? 0 : -low;
        const float range = highest(values + 32 * group, 32) + minimums[group];
        steps[group] = range / top;
    }
    put_k_quant_field(block, 0, steps);
    put_k_quant_field(block, 1, minimums);
    NO_UNROLL for (int i = 0; i < 256; i++) {
        const int group = i / 32, code = nearest(values[i] + minimums[group], steps[group], 0, top);
        block[qs + group / 2 * 32 + i % 32] |= (code & 15) << group % 2 * 4;
        if (top > 15)
            block[16 + i % 32] |= code >> 4 << group;
    }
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
