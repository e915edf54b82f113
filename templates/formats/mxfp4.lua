-- GGUF MXFP4: e, qs[16]. A weight is 2^(e - 128) * T[q], where T is twice the E2M1 values. qs is as in q4_0.
local reference = require("pieces.quant.reference")

local SIZES = { 0, 1, 2, 3, 4, 6, 8, 12 }

return {
    contract = 1, block_elements = 32, block_bytes = 17, scale_type = "e8m0",
    codes = "e2m1", group = 32, nibble_steps = 1, lane_bytes = { first = 1, count = 16 },
    source = [[
DEVICE u32 mxfp4_codes(Block block, int step) { return lane_word(block, 1) >> 4 * step & 0x0f0f0f0f; }

DEVICE u32 mxfp4_nibbles(Block block, int) { return lane_word(block, 1); }

// 2^(e - 128). The two smallest are subnormal: for them the second term is the greater.
DEVICE float mxfp4_power(int e) { return as_float(greatest((e - 1) * 0x800000, (e + 1) * 0x200000)); }

DEVICE float mxfp4_scale(Block block, int) { return mxfp4_power(block_bytes(block, 0, 1) & 255); }

// The scale puts the largest value between 8 and 16 of its units. Ties go to the even code.
DEVICE void mxfp4_quantise(const float *values, u8 *block) {
    block[0] = greatest(0, (int)(as_bits(extreme(values, 32)) >> 23 & 255) - 2);
    for (int i = 0; i < 32; i++) {
        const float size = magnitude(values[i]) / mxfp4_power(block[0]);
        const int code = size <= 4 ? nearest(size, 1, 0, 4) : size <= 8 ? 2 + nearest(size, 2, 2, 4) : 4 + nearest(size, 4, 2, 3);
        block[1 + i % 16] |= (code && values[i] < 0 ? code + 8 : code) << i / 16 * 4;
    }
}
]],
    values = function(block)
        local scale = 2.0 ^ (reference.bits(block, 0, 0, 8) - 128)
        return reference.tabulate(32, function(i)
            local q = reference.bits(block, 1 + i % 16, i // 16 * 4, 4)
            return scale * SIZES[q % 8 + 1] * (q < 8 and 1 or -1)
        end)
    end,
    random = function(draw)
        return string.char(123 + draw(4)) .. reference.random_bytes(draw, 16)
    end,
}
