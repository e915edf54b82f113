-- Small helpers for every template.
local aliases = require("core.aliases")

local util = {}

-- A user's copy of a piece may make a table with the old name of a field, or read one with the new.
local other_name = {}
for old, new in pairs(aliases.fields) do
    other_name[old], other_name[new] = new, old
end

local strict = {
    __index = function(t, key)
        local value = rawget(t, other_name[key])
        if value == nil then
            value = aliases.later_fields[key]
        end
        if value == nil then
            error(("there is no field '%s'"):format(key), 2)
        end
        return value
    end,
}

---Makes reading a missing field of `t` an error.
---@generic T: table
---@param t T
---@return T
function util.strict(t)
    return setmetatable(t, strict)
end

---Appends the elements of `more` to `list`, and returns `list`.
---@generic T
---@param list T[]
---@param more T[]
---@return T[]
function util.extend(list, more)
    return table.move(more, 1, #more, #list + 1, list)
end

---@param a integer
---@param b integer
---@return integer
function util.ceil_div(a, b)
    return (a + b - 1) // b
end

---The greatest common divisor.
---@param a integer
---@param b integer
---@return integer
function util.gcd(a, b)
    while b ~= 0 do
        a, b = b, a % b
    end
    return a
end

---The least number from `size` up that leaves `remainder` when divided by `modulus`.
---@param size integer
---@param remainder integer
---@param modulus integer
---@return integer
function util.pad(size, remainder, modulus)
    return size + (remainder - size) % modulus
end

---Joins those of the conditions that are not `false` with `&&`, for kernel text.
---@param ... string|false
---@return string
function util.all_of(...)
    local kept = {}
    for _, condition in ipairs({ ... }) do
        kept[#kept + 1] = condition or nil
    end
    return table.concat(kept, " && ")
end

---The nearest f32, for a reference that must round where a kernel does.
---@param value number
---@return number
function util.to_f32(value)
    return (string.unpack("f", string.pack("f", value)))
end

---The nearest bf16 or f16 to the nearest f32, for a value within the type's range.
---@param value number
---@param dtype string
---@return number
function util.to_16_bits(value, dtype)
    local exponent = (string.unpack("I4", string.pack("f", value)) >> 23 & 255) - 127
    local last_place = dtype == "bf16" and 2.0 ^ (math.max(exponent, -126) - 7) or 2.0 ^ (math.max(exponent, -14) - 10)
    local shift = last_place * 0x1.8p52 -- a double of this size has no smaller place
    return util.to_f32(value) + shift - shift
end

---@param x number
---@return number
function util.tanh(x)
    return 1 - 2 / (math.exp(2 * x) + 1)
end

---The C constant that a word is as a value of a call: its first eight bytes.
---@param word string
---@return string
function util.word_code(word)
    return ("0x%x"):format((string.unpack("<i8", word .. ("\0"):rep(8))))
end

---SplitMix64: the same numbers for the same seed, on every machine.
---@param seed integer
---@return fun(limit: integer): integer random gives 0 to limit - 1
function util.random(seed)
    local state = seed
    return function(limit)
        state = state + 0x9e3779b97f4a7c15
        local mixed = (state ~ state >> 30) * 0xbf58476d1ce4e5b9
        mixed = (mixed ~ mixed >> 27) * 0x94d049bb133111eb
        return ((mixed ~ mixed >> 31) >> 1) % limit
    end
end

---Remembers the results of a function of one string.
---@generic T
---@param compute fun(key: string): T
---@return fun(key: string): T
function util.memoise(compute)
    local known = {}
    return function(key)
        known[key] = known[key] or compute(key)
        return known[key]
    end
end

---As `memoise`, for arguments that are too many to keep: it forgets them all once it has `most`.
---@generic T
---@param compute fun(key: string): T
---@param most integer
---@return fun(key: string): T
function util.memoise_recent(compute, most)
    local known, count = {}, 0
    return function(key)
        if known[key] == nil then
            if count == most then
                known, count = {}, 0
            end
            known[key], count = compute(key), count + 1
        end
        return known[key]
    end
end

return util
