-- GGUF Q5_K: d, dmin, s[12], qh[32], qs[128]. As q4_k, and bit j of qh[l] is the fifth of weight l of group j.
local fits = require("pieces.quant.fits")
local k_quant = require("pieces.quant.k_quant")
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 256, block_bytes = 176, scale_type = "f16",
    codes = "unsigned", minimum = true, middle = 16, group = 32, unit_offset = 0, lane_bytes = { first = 16, count = 160 },
    source = k_quant.source .. [[

DEVICE u32 q5_k_codes(Block block, int step) {
    const u32 fifths = move_bits(lane_word(block, 16 + step % 2 * 16), step / 2, 4);
    return k_quant_nibbles(block, 48, step) | (fifths & 0x10101010);
}

DEVICE float q5_k_scale(Block block, int group) { return k_quant_field(block, 0, group); }

DEVICE float q5_k_minimum(Block block, int group) { return k_quant_field(block, 1, group); }
]] .. fits("q5_k", "k_quant_store", "BlockFit<EvenLevels<0, 31>, 8, 32, 0, 63>"),
    values = function(block)
        return k_quant.values(block, 48, function(i) return reference.bits(block, 16 + i % 32, i // 32, 1) end)
    end,
    random = function(draw)
        return reference.random_f16(draw, -9) .. reference.random_f16(draw, -5) .. reference.random_bytes(draw, 172)
    end,
}
