-- GGUF Q6_K: ql[128], qh[64], int8 scale[16], d. A weight is d * scale * (q - 32), with a scale for each 16.
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 256, block_bytes = 210, scale_type = "f16",
    codes = "unsigned", zero = 32, group = 16, unit_offset = 208, lane_bytes = { first = 0, count = 192 },
    source = [[
// Each half of the block is four runs of 32 weights, which share 64 bytes of ql and 32 of qh.
DEVICE u32 q6_k_codes(Block block, int step) {
    const int half = step / 8, run = step / 2 % 4, within = step % 2 * 16;
    const u32 low = lane_word(block, 64 * half + run % 2 * 32 + within) >> run / 2 * 4;
    return (low & 0x0f0f0f0f) | (move_bits(lane_word(block, 128 + 32 * half + within), 2 * run, 4) & 0x30303030);
}

DEVICE float q6_k_scale(Block block, int group) {
    return scaled_byte(block_bytes(block, 192 + group / 4 * 4, 4) ^ 0x80808080, group % 4, 128, block_f16(block, 208));
}

DEVICE void q6_k_quantise(const float *values, u8 *block) {
    float steps[16];
    NO_UNROLL for (int group = 0; group < 16; group++)
        steps[group] = extreme(values + 16 * group, 16) / -32;
    const float d = put_f16(block + 208, extreme(steps, 16) / -128);
    NO_UNROLL for (int i = 0; i < 256; i++) {
        const int scale = nearest(steps[i / 16], d, -128, 127), half = i / 128, run = i / 32 % 4;
        const int code = nearest(values[i], multiply(d, scale), -32, 31) + 32;
        block[192 + i / 16] = scale;
        block[64 * half + run % 2 * 32 + i % 32] |= (code & 15) << run / 2 * 4;
        block[128 + 32 * half + i % 32] |= code >> 4 << 2 * run;
    }
}

DEVICE void q6_k_search(const float *values, u8 *block) {
    typedef BlockFit<EvenLevels<-32, 31>, 16, 16, -128, 127> Fit;
    const Fit fit = search_block<Fit>(values);
    put_f16(block + 208, fit.d);
    NO_UNROLL for (int i = 0; i < 256; i++) {
        const int code = Fit::code(fit, values, i) + 32;
        block[192 + i / 16] = fit.scales[i / 16];
        block[i / 128 * 64 + i % 64] |= (code & 15) << i / 64 % 2 * 4;
        block[128 + i / 128 * 32 + i % 32] |= code >> 4 << i / 32 % 4 * 2;
    }
}
]],
    values = function(block)
        local d = reference.f16(block, 208)
        return reference.tabulate(256, function(i)
            local h, g, l = i // 128, i % 128 // 32, i % 32
            local q = reference.bits(block, 64 * h + 32 * (g % 2) + l, g // 2 * 4, 4)
                + 16 * reference.bits(block, 128 + 32 * h + l, 2 * g, 2)
            return d * reference.signed_byte(block, 192 + i // 16) * (q - 32)
        end)
    end,
    random = function(draw)
        return reference.random_bytes(draw, 208) .. reference.random_signed_f16(draw, -11)
    end,
}
