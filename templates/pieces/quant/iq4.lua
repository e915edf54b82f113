-- What iq4_nl and iq4_xs share: 16 uneven levels, and runs of 16 bytes in which byte j holds the codes of weights j and j + 16.
local reference = require("pieces.quant.reference")

local LEVELS = { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 }

local function sizes(first)
    local word = 0
    for i = 3, 0, -1 do
        word = word << 8 | math.abs(LEVELS[first + i])
    end
    return ("0x%08x"):format(word)
end

local iq4 = {}

iq4.source = ([[
// 128 more than the levels of the four codes in the low half of a word. The first eight levels are negative and the others positive,
// and each look-up gives 0 for the codes that belong to the other.
DEVICE u32 iq4_look_up(u32 codes, u32 flipped) {
    return 0x80808080 + permute_or_sign($3, $4, flipped) - permute_or_sign($1, $2, codes);
}

// As fractions, so they want 64 times the scale.
DEVICE u32 iq4_codes(Block block, int qs, int step) {
    const u32 codes = lane_word(block, qs + step / 2 * 16), flipped = codes ^ 0x88888888;
    return permute(iq4_look_up(codes, flipped), iq4_look_up(codes >> 16, flipped >> 16), step % 2 ? 0x7531 : 0x6420);
}

struct Iq4Levels {
    static constexpr int FIRST = 0, LAST = 15;
    DEVICE float level(int code) {
        static const float LEVELS[] = {$5};
        return LEVELS[code];
    }
    DEVICE int code(float value, float step) {
        const float twice = step == 0 ? 0 : 2 * value / step;
        int code = 0;
        UNROLL for (int stride = 8; stride; stride /= 2)
            code += twice > level(code + stride - 1) + level(code + stride) ? stride : 0;
        return code;
    }
};

template <typename Fit> DEVICE void put_iq4_codes(const Fit &fit, const float *values, int count, u8 *qs) {
    NO_UNROLL for (int i = 0; i < count; i++)
        qs[i / 32 * 16 + i % 16] |= Fit::code(fit, values, i) << i / 16 % 2 * 4;
}
]]):gsub("%$(%d)", { ["1"] = sizes(1), ["2"] = sizes(5), ["3"] = sizes(9), ["4"] = sizes(13), ["5"] = table.concat(LEVELS, ", ") })

---@param block string
---@param qs integer where the codes start
---@param i integer
---@return integer
function iq4.level(block, qs, i)
    return LEVELS[reference.nibble(block, qs, 16, i) + 1]
end

return iq4
