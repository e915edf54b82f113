-- GGUF Q4_K: d, dmin, s[12], qs[128]. A weight is d * scale * q - dmin * min.
local fits = require("pieces.quant.fits")
local k_quant = require("pieces.quant.k_quant")
local reference = require("pieces.quant.reference")

return {
    contract = 1, block_elements = 256, block_bytes = 144, scale_type = "f16",
    codes = "unsigned", minimum = true, middle = 8, group = 32, nibble_steps = 2, unit_offset = 0,
    lane_bytes = { first = 16, count = 128 },
    source = k_quant.source .. [[

DEVICE u32 q4_k_codes(Block block, int step) { return k_quant_nibbles(block, 16, step); }

DEVICE u32 q4_k_nibbles(Block block, int step) { return k_quant_bytes(block, 16, step); }

DEVICE float q4_k_scale(Block block, int group) { return k_quant_field(block, 0, group); }

DEVICE float q4_k_minimum(Block block, int group) { return k_quant_field(block, 1, group); }
]] .. fits("q4_k", "k_quant_store", "BlockFit<EvenLevels<0, 15>, 8, 32, 0, 63>"),
    values = function(block)
        return k_quant.values(block, 16, function() return 0 end)
    end,
    random = function(draw)
        return reference.random_f16(draw, -8) .. reference.random_f16(draw, -5) .. reference.random_bytes(draw, 140)
    end,
}
