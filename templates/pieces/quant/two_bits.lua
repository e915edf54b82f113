-- What q2_k and q3_k share: 64 bytes with two bits for each weight. Each 32 of them hold four runs of 32 weights, the first lowest.
local reference = require("pieces.quant.reference")

local two_bits = {}

two_bits.source = [[
DEVICE u32 two_bit_codes(Block block, int qs, int step) {
    return lane_word(block, qs + step / 8 * 32 + step % 2 * 16) >> step / 2 % 4 * 2 & 0x03030303;
}

DEVICE void put_two_bits(u8 *qs, int i, int code) { qs[i / 128 * 32 + i % 32] |= (code & 3) << i / 32 % 4 * 2; }
]]

---@param block string
---@param qs integer where the 64 bytes start
---@param i integer
---@return integer
function two_bits.code(block, qs, i)
    return reference.bits(block, qs + i // 128 * 32 + i % 32, i // 32 % 4 * 2, 2)
end

return two_bits
