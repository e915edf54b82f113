-- bf16 without loss, in 12.5 bits: exponents[4], codes[32], rest[64]. Users store this format: it must never change.
--
-- The exponents of 64 neighbouring weights nearly always lie close together, so each weight has a 4-bit code in place of its own.
-- Codes 0 to 2 stand for the block's first three exponents, which may be any. Code 3 stands for the fourth, which is at most 243,
-- and the codes above it for the twelve that follow. Weight 32 r + 16 s + 8 h + 2 p + e has nibble e of byte 16 r + 8 s + 2 p + h,
-- where p is below 4, and the others are 0 or 1. That is the order in which one instruction looks up a lane's four.
--
-- Byte i of the rest has the mantissa of weight i in its upper seven bits, and in its lowest the sign of the other weight of its
-- pair. A pair's four bytes, rotated right by one bit, are then its two bf16 numbers.
local reference = require("pieces.quant.reference")

local LENGTH, CODES, REST = 64, 4, 36
local LISTED, WINDOW = 3, 13

local function code_place(i)
    return CODES + i // 16 * 8 + (i & 6) + i // 8 % 2, i % 2 * 4
end

local function bits_of(block, i)
    local byte, first_bit = code_place(i)
    local code = reference.bits(block, byte, first_bit, 4)
    local exponent = code < LISTED and block:byte(code + 1) or block:byte(LISTED + 1) + code - LISTED
    return reference.bits(block, REST + (i ~ 1), 0, 1) << 15 | exponent % 256 << 7 | reference.bits(block, REST + i, 1, 7)
end

-- The block's first four bytes and each exponent's code, for the window that ends at `top`, if few enough lie outside it.
local function code_exponents(exponents, top)
    local header, codes, count = { 0, 0, 0, math.max(0, top - WINDOW + 1) }, {}, 0
    for code = LISTED, 15 do
        codes[header[LISTED + 1] + code - LISTED] = code
    end
    for _, exponent in ipairs(exponents) do
        if not codes[exponent] and count == LISTED then
            return nil
        elseif not codes[exponent] then
            codes[exponent], header[count + 1], count = count, exponent, count + 1
        end
    end
    return header, codes
end

---The window is the highest that will do, of those that end at one of the exponents.
---@param numbers integer[] the bits of 64 weights
---@return string? block unless they do not fit
local function pack(numbers)
    local exponents = reference.tabulate(LENGTH, function(i) return numbers[i + 1] >> 7 & 255 end)
    local tops, bytes, codes = table.move(exponents, 1, LENGTH, 1, {}), nil, nil
    table.sort(tops)
    while not bytes and #tops > 0 do
        bytes, codes = code_exponents(exponents, table.remove(tops))
    end
    for i = 0, bytes and LENGTH - 1 or -1 do
        local byte, first_bit = code_place(i)
        bytes[byte + 1] = (bytes[byte + 1] or 0) | codes[exponents[i + 1]] << first_bit
        bytes[REST + i + 1] = (numbers[i + 1] & 127) << 1 | numbers[(i ~ 1) + 1] >> 15
    end
    return bytes and string.char(table.unpack(bytes, 1, REST + LENGTH))
end

return {
    contract = 1, built_in = false, block_elements = LENGTH, block_bytes = REST + LENGTH,
    codes = "bf16", order = "pairs", lane_bytes = { first = CODES, count = REST + LENGTH - CODES },
    source = [[
DEVICE u32 bf16_packed_exponents(Block block, int step) {
    const u32 first = block_bytes(block, 0, 4), window = (first >> 24) * 0x01010101;
    const u32 codes = lane_pairs(block, 4 + step / 2 * 16), low_bits = (codes & 0x77777777) >> step % 2 * 16;
    const u32 is_high = permute_or_sign(codes << 4, codes, step % 2 ? 0xfbea : 0xd9c8);
    const u32 if_low = permute_or_sign(first, window + 0x04030201, low_bits);
    const u32 if_high = permute_or_sign(window + 0x08070605, window + 0x0c0b0a09, low_bits);
    return (if_low & ~is_high) | (if_high & is_high);
}

DEVICE u32 bf16_packed_pair(Block block, int step, int half) {
    const u32 bytes = permute(lane_pairs(block, 36 + 16 * step), bf16_packed_exponents(block, step), half ? 0x7362 : 0x5140);
    return bytes >> 1 | bytes << 31;
}
]],
    values = function(block)
        return reference.tabulate(LENGTH, function(i) return reference.float(bits_of(block, i), 8, 7) end)
    end,
    -- The listed exponents are as large as any, so that a kernel that mistook them would be far off.
    random = function(draw)
        return string.char(124 + draw(4), 124 + draw(4), 124 + draw(4), 114 + draw(3)) .. reference.random_bytes(draw, 96)
    end,
    pack = pack,
}
