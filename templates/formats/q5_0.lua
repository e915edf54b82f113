-- GGUF Q5_0: d, qh[4], qs[16]. A weight is d * (q - 16). qs is as in q4_0, and bit i of qh is weight i's fifth.
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 32, block_bytes = 22, scale_type = "f16",
    codes = "unsigned", zero = 16, group = 32, lane_bytes = { first = 6, count = 16 },
    source = [[
DEVICE u32 q5_0_codes(Block block, int step) {
    return (lane_word(block, 6) >> 4 * step & 0x0f0f0f0f) | fifth_bits(block, 2, step);
}

DEVICE float q5_0_scale(Block block, int) { return block_f16(block, 0); }

DEVICE void q5_0_quantise(const float *values, u8 *block) {
    const float d = put_f16(block, extreme(values, 32) / -16);
    for (int i = 0; i < 32; i++)
        put_five_bits(block + 2, i, nearest(values[i], d, -16, 15) + 16);
}
]],
    values = function(block)
        local d = reference.f16(block, 0)
        return reference.tabulate(32, function(i)
            local q = reference.bits(block, 6 + i % 16, i // 16 * 4, 4) + 16 * reference.bits(block, 2 + i // 8, i % 8, 1)
            return d * (q - 16)
        end)
    end,
    random = function(draw)
        return reference.random_signed_f16(draw, -4) .. reference.random_bytes(draw, 20)
    end,
}
