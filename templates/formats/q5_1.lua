-- GGUF Q5_1: d, m, qh[4], qs[16]. A weight is d * q + m, with the codes as in q5_0.
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 32, block_bytes = 24, scale_type = "f16",
    codes = "unsigned", minimum = true, middle = 16, group = 32, lane_bytes = { first = 8, count = 16 },
    source = [[
DEVICE u32 q5_1_codes(Block block, int step) {
    return (lane_word(block, 8) >> 4 * step & 0x0f0f0f0f) | fifth_bits(block, 4, step);
}

DEVICE float q5_1_scale(Block block, int) { return block_f16(block, 0); }

DEVICE float q5_1_minimum(Block block, int) { return -block_f16(block, 2); }

DEVICE void q5_1_quantise(const float *values, u8 *block) {
    const float low = lowest(values, 32);
    const float d = put_unit(block, highest(values, 32) - low, 31), m = put_f16(block + 2, low);
    for (int i = 0; i < 32; i++)
        put_five_bits(block + 4, i, nearest(values[i] - m, d, 0, 31));
}
]],
    values = function(block)
        local d, m = reference.f16(block, 0), reference.f16(block, 2)
        return reference.tabulate(32, function(i)
            local q = reference.bits(block, 8 + i % 16, i // 16 * 4, 4) + 16 * reference.bits(block, 4 + i // 8, i % 8, 1)
            return d * q + m
        end)
    end,
    random = function(draw)
        local negative_m = reference.negated_f16(reference.random_f16(draw, 0))
        return reference.random_f16(draw, -4) .. negative_m .. reference.random_bytes(draw, 20)
    end,
}
