-- Plain Lua for the formats' reference definitions and random blocks.
local reference = {}

---The value of a float with one sign bit and IEEE's bias, infinities and NaNs.
---@param bits integer
---@param exponent_bits integer
---@param mantissa_bits integer
---@return number
function reference.float(bits, exponent_bits, mantissa_bits)
    local top = (1 << exponent_bits) - 1
    local exponent, mantissa = bits >> mantissa_bits & top, bits & (1 << mantissa_bits) - 1
    local size = (exponent > 0 and mantissa + (1 << mantissa_bits) or mantissa)
        * 2.0 ^ (math.max(exponent, 1) - top // 2 - mantissa_bits)
    if exponent == top then
        size = mantissa == 0 and math.huge or 0 / 0
    end
    return bits >> exponent_bits + mantissa_bits & 1 == 1 and -size or size
end

---`count` bits of a block's byte `offset`, from bit `first` up. Both count from 0.
---@param block string
---@param offset integer
---@param first integer
---@param count integer
---@return integer
function reference.bits(block, offset, first, count)
    return block:byte(offset + 1) >> first & (1 << count) - 1
end

---Code i of a run in which each `width` bytes hold `width` codes in their low halves, and the next as many in their high halves.
---@param block string
---@param offset integer of the run
---@param width integer
---@param i integer
---@return integer
function reference.nibble(block, offset, width, i)
    return reference.bits(block, offset + i // (2 * width) * width + i % width, i // width % 2 * 4, 4)
end

---@param block string
---@param offset integer
---@return integer
function reference.signed_byte(block, offset)
    return (string.unpack("i1", block, offset + 1))
end

---@param block string
---@param offset integer
---@return number
function reference.f16(block, offset)
    return reference.float(string.unpack("<I2", block, offset + 1), 5, 10)
end

---The list of value(0) to value(count - 1).
---@param count integer
---@param value fun(i: integer): number
---@return number[]
function reference.tabulate(count, value)
    local list = {}
    for i = 0, count - 1 do
        list[i + 1] = value(i)
    end
    return list
end

---@param draw fun(limit: integer): integer gives 0 to limit - 1
---@param count integer
---@return string
function reference.random_bytes(draw, count)
    return string.char(table.unpack(reference.tabulate(count, function() return draw(256) end)))
end

---A positive f16 between 2^(power - 1) and 2^(power + 1).
---@param draw fun(limit: integer): integer
---@param power integer
---@return string
function reference.random_f16(draw, power)
    return string.pack("<I2", (power + 14 << 10) + draw(2048))
end

---@param bytes string of an f16
---@return string
function reference.negated_f16(bytes)
    return string.pack("<I2", string.unpack("<I2", bytes) ~ 0x8000)
end

---As random_f16, with either sign.
---@param draw fun(limit: integer): integer
---@param power integer
---@return string
function reference.random_signed_f16(draw, power)
    return string.pack("<I2", string.unpack("<I2", reference.random_f16(draw, power)) | draw(2) << 15)
end

---The format module of an IEEE-like type. Its random values have either sign, and sizes from 1/8 to 2.
---@param exponent_bits integer
---@param mantissa_bits integer
---@return table
function reference.float_format(exponent_bits, mantissa_bits)
    local bytes = (1 + exponent_bits + mantissa_bits) // 8
    local packing, bias = "<I" .. bytes, (1 << exponent_bits - 1) - 1
    return {
        contract = 1, block_elements = 1, block_bytes = bytes, alignment = bytes,
        values = function(block)
            return { reference.float(string.unpack(packing, block), exponent_bits, mantissa_bits) }
        end,
        random = function(draw)
            local size = (bias - 3 << mantissa_bits) + draw(4 << mantissa_bits)
            return string.pack(packing, draw(2) << 8 * bytes - 1 | size)
        end,
    }
end

return reference
