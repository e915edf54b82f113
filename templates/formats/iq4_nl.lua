-- GGUF IQ4_NL: d, qs[16]. A weight is d times the level of its code.
local fits = require("pieces.quant.fits")
local iq4 = require("pieces.quant.iq4")
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 32, block_bytes = 18, scale_type = "f16", built_in = false, tuned_like = "mxfp4",
    codes = "fraction", group = 32, lane_bytes = { first = 2, count = 16 },
    source = iq4.source .. [[

DEVICE u32 iq4_nl_codes(Block block, int step) { return iq4_codes(block, 2, step); }

DEVICE float iq4_nl_scale(Block block, int) { return 64 * block_f16(block, 0); }

template <typename Fit> DEVICE void iq4_nl_store(const Fit &fit, const float *values, u8 *block) {
    put_f16(block, fit.d);
    put_iq4_codes(fit, values, 32, block + 2);
}
]] .. fits("iq4_nl", "iq4_nl_store", "BlockFit<Iq4Levels, 1, 32, 1, 1>"),
    values = function(block)
        local d = reference.f16(block, 0)
        return reference.tabulate(32, function(i) return d * iq4.level(block, 2, i) end)
    end,
    random = function(draw)
        return reference.random_signed_f16(draw, -7) .. reference.random_bytes(draw, 16)
    end,
}
