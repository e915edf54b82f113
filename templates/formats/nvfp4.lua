-- GGUF NVFP4: s[4], qs[32]. A weight is an E2M1 value times the unsigned E4M3 scale of its 16. Of a group's 8 bytes, byte j
-- holds weights j and j + 8. The scale 0x7f, which is E4M3's NaN, counts as 0.
local reference = require("pieces.quant.reference")

local SIZES = { 0, 0.5, 1, 1.5, 2, 3, 4, 6 }

local function scale_of(byte)
    local exponent, mantissa = byte >> 3 & 15, byte & 7
    return byte == 0x7f and 0 or (exponent == 0 and mantissa or 8 + mantissa) * 2.0 ^ (math.max(exponent, 1) - 10)
end

return {
    contract = 1, block_elements = 64, block_bytes = 36, scale_type = "e4m3", built_in = false, tuned_like = "mxfp4",
    codes = "e2m1", group = 16, order = "pairs", lane_bytes = { first = 4, count = 32 },
    source = [[
DEVICE u32 nvfp4_codes(Block block, int step) {
    const u32 bytes = lane_pairs(block, 4 + step / 2 * 16);
    return permute(bytes & 0x0f0f0f0f, bytes >> 4 & 0x0f0f0f0f, step % 2 ? 0x7632 : 0x5410);
}

// Half the scale, as codes count double. Its bits move to the bottom of f32's range, and a multiplication brings them up.
DEVICE float nvfp4_half(u32 bits) { return multiply(as_float(bits << 20), 0x1p119f); }

DEVICE float nvfp4_scale(Block block, int group) {
    const u32 bytes = block_bytes(block, 0, 4), sizes = bytes & 0x7f7f7f7f;
    const u32 not_numbers = permute_or_sign((sizes + 0x01010101) & ~bytes, 0, 0xba98);
    return nvfp4_half(permute(sizes & ~not_numbers, 0, 0x4440 + group));
}

// The scale is the nearest that gives the greatest size the code of 6, and at least the smallest. Ties go to the even code.
DEVICE void nvfp4_quantise(const float *values, u8 *block) {
    NO_UNROLL for (int group = 0; group < 4; group++) {
        const float wanted = magnitude(extreme(values + 16 * group, 16)) / 6;
        const int bits = wanted < 448 ? (as_bits(multiply(wanted, 0x1p-120f)) + 0x80000) >> 20 : 0x7e;
        block[group] = wanted == 0 ? 0 : greatest(bits, 1);
        for (int i = 0; i < 16 && block[group]; i++)
            block[4 + 8 * group + i % 8] |= nearest_e2m1(values[16 * group + i] / nvfp4_half(block[group])) << i / 8 * 4;
    }
}
]],
    values = function(block)
        return reference.tabulate(64, function(i)
            local q = reference.nibble(block, 4, 8, i)
            return scale_of(block:byte(i // 16 + 1)) * SIZES[q % 8 + 1] * (q < 8 and 1 or -1)
        end)
    end,
    random = function(draw)
        return string.char(24 + draw(24), 24 + draw(24), 24 + draw(24), 24 + draw(24)) .. reference.random_bytes(draw, 32)
    end,
}
