-- GGUF Q3_K: qh[32], qs[64], s[12], d. A weight is d * (scale - 32) * (q - 4), with a 6-bit scale for each 16. Bit j of qh[l] is
-- the third of weight 32 * j + l. The first 8 bytes of s hold the scales' low four bits, and the last 4 their top two.
local fits = require("pieces.quant.fits")
local reference = require("pieces.quant.reference")
local two_bits = require("pieces.quant.two_bits")

return {
    contract = 1, block_elements = 256, block_bytes = 110, scale_type = "f16", built_in = false, tuned_like = "q6_k",
    codes = "unsigned", zero = 4, group = 16, unit_offset = 108, lane_bytes = { first = 0, count = 96 },
    source = two_bits.source .. [[

DEVICE u32 q3_k_codes(Block block, int step) {
    return two_bit_codes(block, 32, step) | (move_bits(lane_word(block, step % 2 * 16), step / 2, 2) & 0x04040404);
}

DEVICE float q3_k_scale(Block block, int group) {
    const u32 low = block_bytes(block, 96 + group / 4 % 2 * 4, 4) >> group / 8 * 4, high = block_bytes(block, 104, 4) >> group / 4 * 2;
    return scaled_byte((low & 0x0f0f0f0f) | (high << 4 & 0x30303030), group % 4, 32, block_f16(block, 108));
}

template <typename Fit> DEVICE void q3_k_store(const Fit &fit, const float *values, u8 *block) {
    put_f16(block + 108, fit.d);
    NO_UNROLL for (int i = 0; i < 256; i++) {
        const int group = i / 16, scale = fit.scales[group] + 32, code = Fit::code(fit, values, i) + 4;
        block[96 + group % 8] |= (scale & 15) << group / 8 * 4;
        block[104 + group % 4] |= scale >> 4 << group / 4 * 2;
        block[i % 32] |= code >> 2 << i / 32;
        put_two_bits(block + 32, i, code);
    }
}
]] .. fits("q3_k", "q3_k_store", "BlockFit<EvenLevels<-4, 3>, 16, 16, -32, 31>"),
    values = function(block)
        local d = reference.f16(block, 108)
        return reference.tabulate(256, function(i)
            local group = i // 16
            local scale = reference.nibble(block, 96, 8, group) + 16 * reference.bits(block, 104 + group % 4, group // 4 * 2, 2)
            return d * (scale - 32) * (two_bits.code(block, 32, i) + 4 * reference.bits(block, i % 32, i // 32, 1) - 4)
        end)
    end,
    random = function(draw)
        return reference.random_bytes(draw, 108) .. reference.random_signed_f16(draw, -6)
    end,
}
