-- The int4 formats, into which GPTQ, AWQ and compressed-tensors checkpoints are imported. A block is one group: a scale d in f16
-- or bf16, a zero point z from 0 to 15 in 16 bits if the format has one, and the codes. A weight is d * (q - z), where z is otherwise 8.
--
-- Each 16 bytes of codes hold 32 weights, ordered so that one mask gives a pair as the tensor cores take it. Weight
-- 16 s + 8 h + 2 p + e is nibble h of byte 8 e + 2 p + s, where p is below 4, and the others are 0 or 1.
local reference = require("pieces.quant.reference")
local util = require("core.util")

local int4 = { GROUPS = { 128, 64, 32 }, SCALE_TYPES = { "f16", "bf16" } }

local SOURCE = [[
DEVICE u32 $name_pairs(Block block, int step) { return lane_pairs(block, $header + step / 2 * 16) >> step % 2 * 8; }

DEVICE u32 $name_codes(Block block, int step) {
    const u32 pairs = $name_pairs(block, step);
    return permute(pairs, pairs >> 4, 0x6420) & 0x0f0f0f0f;
}

DEVICE float $name_scale(Block block, int) { return $type_to_float(block_bytes(block, 0, 2)); }
$minimum
DEVICE void $name_quantise(const float *values, u8 *block) {
$fit
    block[0] = bits & 255;
    block[1] = bits >> 8;
    for (int i = 0; i < $group; i++) {
        const int code = nearest(values[i], $type_to_float(bits), -zero, 15 - zero) + zero;
        block[$header + i / 32 * 16 + i % 2 * 8 + (i & 6) + i / 16 % 2] |= code << i / 8 % 2 * 4;
    }
}
]]

local MINIMUM = [[

DEVICE float $name_zero(Block block) { return scaled_byte(block_bytes(block, 0, 4) & 0xf0000, 2, 0, 1); }

DEVICE float $name_minimum(Block block, int) { return $name_zero(block) * $name_scale(block, 0); }
]]

local SYMMETRIC_FIT = [[
    const u16 bits = float_to_$type(extreme(values, $group) / -8);
    constexpr int zero = 8;]]

local ZERO_POINT_FIT = [[
    const float low = lowest(values, $group), high = highest(values, $group), below = low > 0 ? 0 : -low;
    const u16 bits = float_to_$type(((high < 0 ? 0 : high) + below) / 15);
    const int zero = block[2] = nearest(below, $type_to_float(bits), 0, 15);]]

---@param group integer
---@param scale_type "f16"|"bf16"
---@param zero_points boolean
---@return string name such as "int4" or "int4bz_32"
function int4.name(group, scale_type, zero_points)
    return ("int4%s%s%s"):format(scale_type == "bf16" and "b" or "", zero_points and "z" or "", group == 128 and "" or "_" .. group)
end

---@param scale_type "f16"|"bf16"
---@return string[] names of the formats with such scales
function int4.names(scale_type)
    local names = {}
    for _, group in ipairs(int4.GROUPS) do
        util.extend(names, { int4.name(group, scale_type, false), int4.name(group, scale_type, true) })
    end
    return names
end

---Where a weight's code lies among the codes of its block.
---@param i integer
---@return integer byte
---@return integer first_bit
function int4.place(i)
    return i // 32 * 16 + i % 2 * 8 + (i & 6) + i // 16 % 2, i // 8 % 2 * 4
end

local function source(fields)
    local text = SOURCE:gsub("%$(%l+)", fields)
    return (text:gsub("%$(%l+)", fields))
end

---@param group integer
---@param scale_type "f16"|"bf16"
---@param zero_points boolean
---@return table format
function int4.format(group, scale_type, zero_points)
    local header, exponent_bits = zero_points and 4 or 2, scale_type == "f16" and 5 or 8
    local mantissa_bits = 15 - exponent_bits
    return {
        contract = 1, built_in = false, tuned_like = group == 128 and scale_type == "f16" and not zero_points and "q4_0" or "int4",
        block_elements = group, block_bytes = header + group // 2, scale_type = scale_type,
        codes = "unsigned", group = group, order = "pairs", nibble_pairs = true, lane_bytes = { first = header, count = group // 2 },
        zero = zero_points and 0 or 8, minimum = zero_points, middle = zero_points and 8,
        source = source({
            name = int4.name(group, scale_type, zero_points), type = scale_type, group = group, header = header,
            minimum = zero_points and MINIMUM or "", fit = zero_points and ZERO_POINT_FIT or SYMMETRIC_FIT,
        }),
        values = function(block)
            local d = reference.float(string.unpack("<I2", block), exponent_bits, mantissa_bits)
            local zero = zero_points and reference.bits(block, 2, 0, 4) or 8
            return reference.tabulate(group, function(i)
                local byte, first_bit = int4.place(i)
                return d * (reference.bits(block, header + byte, first_bit, 4) - zero)
            end)
        end,
        random = function(draw)
            local sixteenth = (1 << exponent_bits - 1) - 5 << mantissa_bits
            local d = string.pack("<I2", draw(2) << 15 | sixteenth + draw(2 << mantissa_bits))
            return d .. (zero_points and string.pack("<I2", draw(16)) or "") .. reference.random_bytes(draw, group // 2)
        end,
    }
end

return int4
