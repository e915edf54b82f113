-- GGUF IQ3_XXS: d, qs[64], u32 s[8]. A byte of qs is the index of 4 weights. A word of s holds seven signs for each 8 of 32 weights,
-- and at its top their scale. A weight is d * (1 + 2 * scale) / 4 times its level.
local codebook = require("pieces.quant.codebook")

return codebook.format({
    name = "iq3_xxs", block_bytes = 98, group = 32, lane_bytes = { first = 2, count = 64 }, power = -7,
    source = [[
DEVICE u32 iq3_xxs_codes(Block block, int step) {
    const int part = block_part(block);
    const u32 signs = block_bytes(block, 66 + step / 2 * 4, 4) >> (step % 2 * 14 + part / 2 * 7);
    return iq3_xxs_look_up(lane_byte(block, 2 + 4 * step), half_of_eight_signs(signs, part % 2));
}

DEVICE float iq3_xxs_scale(Block block, int group) { return odd_scale(block_bytes(block, 69 + 4 * group, 1), 1, block_f16(block, 0) / 4); }
]],
    quad = function(block, quad)
        local word = string.unpack("<I4", block, 67 + quad // 8 * 4)
        return (1 + 2 * (word >> 28)) / 4, block:byte(3 + quad), codebook.eight_signs(word >> quad // 2 % 4 * 7) >> quad % 2 * 4
    end,
    levels = { 4, 12, 20, 28, 36, 44, 52, 62 },
    words = [[
        0000 0002 0004 0011 0013 0017 0020 0022 0031 0042 0073 0075 0101 0103 0110 0112
        0121 0125 0130 0132 0141 0154 0170 0200 0202 0204 0211 0220 0222 0231 0233 0237
        0251 0257 0275 0301 0307 0310 0312 0325 0370 0413 0437 0444 0457 0473 0475 0501
        0507 0532 0552 0635 0664 0710 0714 0716 0743 0761 1001 1003 1010 1012 1021 1023
        1030 1032 1034 1047 1050 1100 1102 1111 1120 1122 1201 1203 1210 1212 1221 1230
        1272 1300 1302 1320 1331 1346 1366 1401 1405 1450 1520 1524 1546 1571 1605 1722
        1740 2000 2002 2011 2013 2020 2022 2026 2031 2042 2101 2103 2105 2110 2112 2121
        2130 2163 2167 2170 2200 2202 2211 2217 2220 2222 2237 2240 2255 2301 2310 2314
        2370 2374 2435 2453 2503 2527 2541 2574 2701 2703 2716 2745 3001 3010 3012 3021
        3023 3050 3065 3072 3100 3102 3120 3131 3144 3146 3201 3203 3210 3225 3252 3272
        3311 3333 3430 3447 3472 3500 3506 3522 3555 3614 3636 3663 3733 3760 4004 4017
        4035 4037 4053 4057 4174 4220 4237 4240 4260 4266 4307 4345 4404 4451 4464 4525
        4543 4570 4705 4710 4712 4730 5012 5041 5070 5100 5106 5126 5155 5214 5232 5272
        5302 5353 5410 5423 5427 5472 5502 5531 5650 5724 5742 6024 6044 6046 6064 6121
        6161 6217 6264 6330 6336 6444 6505 6552 6633 6703 6721 7003 7005 7007 7010 7032
        7052 7126 7140 7212 7245 7252 7300 7315 7333 7360 7421 7441 7500 7502 7524 7630
]],
})
