-- GGUF IQ4_XS: d, sh[2], sl[4], qs[128]. A weight is d * (scale - 32) times the level of its code, with a 6-bit scale for each 32.
-- sl holds the scales' low four bits and sh their top two, the first lowest.
local fits = require("pieces.quant.fits")
local iq4 = require("pieces.quant.iq4")
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 256, block_bytes = 136, scale_type = "f16", built_in = false, tuned_like = "mxfp4",
    codes = "fraction", group = 32, unit_offset = 0, lane_bytes = { first = 8, count = 128 },
    source = iq4.source .. [[

DEVICE u32 iq4_xs_codes(Block block, int step) { return iq4_codes(block, 8, step); }

// The scales of the even groups, or of the odd ones, are put together in the bytes of one word.
DEVICE float iq4_xs_scale(Block block, int group) {
    const u32 high = block_bytes(block, 2, 2), spread = permute(high << 4 & 0xf0f0, high & 0xf0f0, 0x5140);
    const u32 scales = (block_bytes(block, 4, 4) >> group % 2 * 4 & 0x0f0f0f0f) | (spread >> group % 2 * 2 & 0x30303030);
    return scaled_byte(scales, group / 2, 32, 64 * block_f16(block, 0));
}

template <typename Fit> DEVICE void iq4_xs_store(const Fit &fit, const float *values, u8 *block) {
    put_f16(block, fit.d);
    for (int group = 0; group < 8; group++) {
        const int scale = fit.scales[group] + 32;
        block[2 + group / 4] |= scale >> 4 << group % 4 * 2;
        block[4 + group / 2] |= (scale & 15) << group % 2 * 4;
    }
    put_iq4_codes(fit, values, 256, block + 8);
}
]] .. fits("iq4_xs", "iq4_xs_store", "BlockFit<Iq4Levels, 8, 32, -32, 31>"),
    values = function(block)
        local d = reference.f16(block, 0)
        return reference.tabulate(256, function(i)
            local group = i // 32
            local scale = reference.nibble(block, 4, 1, group) + 16 * reference.bits(block, 2 + group // 4, group % 4 * 2, 2)
            return d * (scale - 32) * iq4.level(block, 8, i)
        end)
    end,
    random = function(draw)
        return reference.random_signed_f16(draw, -11) .. reference.random_bytes(draw, 134)
    end,
}
