-- The frequencies of rotary position embeddings. A frequency is multiplied by positions up to a million, so its last bit shows.
-- Each step is therefore rounded to f32 where Transformers rounds it.
local f32 = require("core.util").to_f32

local rope = {}

---@class Rope
---@field frequencies number[] one for each pair of a head's values that turns
---@field amplitude number multiplies the cosines and sines
---@field divisors string? the tensor of the file by which the frequencies are divided

-- PyTorch divides a number by a tensor in two steps.
local function over(number, value)
    return f32(f32(1 / value) * f32(number))
end

-- `scale` is given theta^(2 pair / rotary), and the pair.
local function tabulate(theta, rotary, scale, amplitude)
    local frequencies = {}
    for pair = 0, rotary // 2 - 1 do
        frequencies[pair + 1] = scale(f32(f32(theta) ^ f32(2 * pair / rotary)), pair)
    end
    return { frequencies = frequencies, amplitude = amplitude or 1 }
end

---@param theta number
---@param rotary integer how many of a head's values turn
---@param factor number? slows them all
---@return Rope
function rope.linear(theta, rotary, factor)
    return tabulate(theta, rotary, function(power) return f32(f32(1 / power) / f32(factor or 1)) end)
end

---Only the first pairs turn, as fast as they would if all did.
---@param theta number
---@param rotary integer
---@param share number of the pairs
---@param factor number slows them all
---@return Rope
function rope.proportional(theta, rotary, share, factor)
    return tabulate(theta, rotary, function(power, pair) return pair < share * rotary // 2 and f32(f32(1 / power) / f32(factor)) or 0 end)
end

---Slows the waves that are long beside the original context, leaves the short ones, and blends those between.
---@param theta number
---@param rotary integer
---@param scaling {factor: number, original: integer, low: number, high: number}
---@return Rope
function rope.llama3(theta, rotary, scaling)
    local factor = f32(scaling.factor)
    return tabulate(theta, rotary, function(power)
        local frequency = f32(1 / power)
        local wavelength = over(2 * math.pi, frequency)
        if wavelength > f32(scaling.original / scaling.low) then
            return f32(frequency / factor)
        elseif wavelength < f32(scaling.original / scaling.high) then
            return frequency
        end
        local kept = f32(f32(over(scaling.original, wavelength) - f32(scaling.low)) / f32(scaling.high - scaling.low))
        return f32(f32(f32(f32(1 - kept) * frequency) / factor) + f32(kept * frequency))
    end)
end

---Slows each pair by a factor of its own.
---@param theta number
---@param factors number[] one for each pair
---@param amplitude number
---@return Rope
function rope.by_pair(theta, factors, amplitude)
    return tabulate(theta, 2 * #factors, function(power, pair) return f32(1 / f32(f32(factors[pair + 1]) * power)) end, amplitude)
end

---LongRoPE has one set of factors for sequences within the original context, and another for longer ones. Cached keys
---are already turned, so a step keeps to one set: the long one if it is made for a longer context, and otherwise the short one.
---@param model Decoder whose `positions` this lowers for the short set
---@param original integer
---@return "short"|"long"
function rope.choose_longrope(model, original)
    if (model.longest or 0) > original then
        table.insert(model.notes, ("the context is above %d, so every position uses LongRoPE's long factors"):format(original))
        return "long"
    elseif not model.longest and model.positions > original then
        table.insert(model.notes, ("LongRoPE's short factors serve %d positions; a longer --context takes the long ones"):format(original))
    end
    model.positions = math.min(model.positions, original)
    return "short"
end

---@param factor number
---@param weight number?
---@return number
function rope.yarn_amplitude(factor, weight)
    return factor > 1 and 0.1 * (weight or 1) * math.log(factor) + 1 or 1
end

---Slows the pairs that turn fewer than `slow` times in the original context, and leaves those that turn more than `fast` times.
---@param theta number
---@param rotary integer
---@param scaling {factor: number, original: integer, fast: number, slow: number, truncate: boolean, amplitude: number}
---@return Rope
function rope.yarn(theta, rotary, scaling)
    local function pair_that_turns(times)
        return rotary * math.log(scaling.original / (times * 2 * math.pi)) / (2 * math.log(theta))
    end
    local first, last = pair_that_turns(scaling.fast), pair_that_turns(scaling.slow)
    first = math.max(scaling.truncate and first // 1 or first, 0)
    last = math.min(scaling.truncate and -(-last // 1) or last, rotary - 1)
    local span = f32(last == first and 0.001 or last - first)
    return tabulate(theta, rotary, function(power, pair)
        local kept = f32(1 - math.min(math.max(f32(f32(pair - f32(first)) / span), 0), 1))
        return f32(f32(f32(1 / f32(f32(scaling.factor) * power)) * f32(1 - kept)) + f32(f32(1 / power) * kept))
    end, scaling.amplitude)
end

return rope
