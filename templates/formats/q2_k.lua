-- GGUF Q2_K: s[16], qs[64], d, dmin. A weight is d * scale * q - dmin * min. A byte of s holds the scale and, above it, the
-- min of 16 weights.
local fits = require("pieces.quant.fits")
local reference = require("pieces.quant.reference")
local two_bits = require("pieces.quant.two_bits")

return {
    contract = 1, block_elements = 256, block_bytes = 84, scale_type = "f16", built_in = false, tuned_like = "q6_k",
    codes = "unsigned", minimum = true, middle = 2, group = 16, unit_offset = 80, lane_bytes = { first = 16, count = 64 },
    source = two_bits.source .. [[

DEVICE u32 q2_k_codes(Block block, int step) { return two_bit_codes(block, 16, step); }

DEVICE float q2_k_field(Block block, int field, int group) {
    return scaled_byte(block_bytes(block, group / 4 * 4, 4) >> 4 * field & 0x0f0f0f0f, group % 4, 0, block_f16(block, 80 + 2 * field));
}

DEVICE float q2_k_scale(Block block, int group) { return q2_k_field(block, 0, group); }

DEVICE float q2_k_minimum(Block block, int group) { return q2_k_field(block, 1, group); }

template <typename Fit> DEVICE void q2_k_store(const Fit &fit, const float *values, u8 *block) {
    put_f16(block + 80, fit.d);
    put_f16(block + 82, fit.dmin);
    NO_UNROLL for (int i = 0; i < 256; i++) {
        block[i / 16] = fit.scales[i / 16] | fit.minimums[i / 16] << 4;
        put_two_bits(block + 16, i, Fit::code(fit, values, i));
    }
}
]] .. fits("q2_k", "q2_k_store", "BlockFit<EvenLevels<0, 3>, 16, 16, 0, 15>"),
    values = function(block)
        local d, dmin = reference.f16(block, 80), reference.f16(block, 82)
        return reference.tabulate(256, function(i)
            return d * reference.bits(block, i // 16, 0, 4) * two_bits.code(block, 16, i) - dmin * reference.bits(block, i // 16, 4, 4)
        end)
    end,
    random = function(draw)
        local unit = reference.random_f16(draw, -4)
        local minimums_unit = string.pack("<I2", string.unpack("<I2", unit) + 512) -- about 1.5 times, which centres the weights
        return reference.random_bytes(draw, 80) .. unit .. minimums_unit
    end,
}
