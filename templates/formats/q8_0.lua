-- GGUF Q8_0: d, int8[32]. A weight is d * q.
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 32, block_bytes = 34, scale_type = "f16",
    codes = "signed", group = 32, lane_bytes = { first = 2, count = 32 },
    source = [[
DEVICE u32 q8_0_codes(Block block, int step) { return lane_word(block, 2 + 16 * step); }

DEVICE float q8_0_scale(Block block, int) { return block_f16(block, 0); }

DEVICE void q8_0_quantise(const float *values, u8 *block) {
    const float d = put_f16(block, magnitude(extreme(values, 32)) / 127);
    for (int i = 0; i < 32; i++)
        block[2 + i] = nearest(values[i], d, -127, 127);
}
]],
    values = function(block)
        local d = reference.f16(block, 0)
        return reference.tabulate(32, function(i) return d * reference.signed_byte(block, 2 + i) end)
    end,
    random = function(draw)
        return reference.random_f16(draw, -7) .. reference.random_bytes(draw, 32)
    end,
}
