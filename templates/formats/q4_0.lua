-- GGUF Q4_0: d, qs[16]. A weight is d * (q - 8). Byte j of qs holds weights j and j + 16.
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 32, block_bytes = 18, scale_type = "f16",
    codes = "unsigned", zero = 8, group = 32, lane_bytes = { first = 2, count = 16 },
    source = [[
DEVICE u32 q4_0_codes(Block block, int step) { return lane_word(block, 2) >> 4 * step & 0x0f0f0f0f; }

DEVICE float q4_0_scale(Block block, int) { return block_f16(block, 0); }

DEVICE void q4_0_quantise(const float *values, u8 *block) {
    const float d = put_f16(block, extreme(values, 32) / -8);
    for (int i = 0; i < 32; i++)
        block[2 + i % 16] |= (nearest(values[i], d, -8, 7) + 8) << i / 16 * 4;
}
]],
    values = function(block)
        local d = reference.f16(block, 0)
        return reference.tabulate(32, function(i)
            return d * (reference.bits(block, 2 + i % 16, i // 16 * 4, 4) - 8)
        end)
    end,
    random = function(draw)
        return reference.random_signed_f16(draw, -3) .. reference.random_bytes(draw, 16)
    end,
}
