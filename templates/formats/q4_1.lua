-- GGUF Q4_1: d, m, qs[16]. A weight is d * q + m. qs is as in q4_0.
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 32, block_bytes = 20, scale_type = "f16", built_in = false,
    codes = "unsigned", minimum = true, middle = 8, group = 32, nibble_steps = 1, lane_bytes = { first = 4, count = 16 },
    source = [[
DEVICE u32 q4_1_nibbles(Block block, int) { return lane_word(block, 4); }

DEVICE u32 q4_1_codes(Block block, int step) { return q4_1_nibbles(block, step) >> 4 * step & 0x0f0f0f0f; }

DEVICE float q4_1_scale(Block block, int) { return block_f16(block, 0); }

DEVICE float q4_1_minimum(Block block, int) { return -block_f16(block, 2); }

DEVICE void q4_1_quantise(const float *values, u8 *block) {
    const float low = lowest(values, 32);
    const float d = put_unit(block, highest(values, 32) - low, 15), m = put_f16(block + 2, low);
    for (int i = 0; i < 32; i++)
        block[4 + i % 16] |= nearest(values[i] - m, d, 0, 15) << i / 16 * 4;
}
]],
    values = function(block)
        local d, m = reference.f16(block, 0), reference.f16(block, 2)
        return reference.tabulate(32, function(i) return d * reference.nibble(block, 4, 16, i) + m end)
    end,
    random = function(draw)
        return reference.random_f16(draw, -3) .. reference.negated_f16(reference.random_f16(draw, 0)) .. reference.random_bytes(draw, 16)
    end,
}
