-- The activations in float64, straight from their definitions, for the references of ops.
local reference = {}

local CUBIC = 0.044715

-- The normal distribution function and its density. All the terms of this series have one sign, so none cancel.
local function normal(x)
    local density = math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    if math.abs(x) > 9 then
        return x > 0 and 1 or 0, density
    end
    local term, sum, divisor = x, 0, 1
    while sum + term ~= sum do
        sum, divisor = sum + term, divisor + 2
        term = term * x * x / divisor
    end
    return 0.5 + density * sum, density
end

local function logistic(x, rate)
    local value = 1 / (1 + math.exp(-x))
    return value, value * (1 - value) * rate
end

-- Each activation is x times one of these, which also give their own derivative.
local GATES = {
    gelu = normal,
    gelu_tanh = function(x)
        local factor = 2 * math.sqrt(2 / math.pi)
        return logistic(factor * (x + CUBIC * x * x * x), factor * (1 + 3 * CUBIC * x * x))
    end,
    silu = function(x) return logistic(x, 1) end,
}

---@param act "gelu"|"gelu_tanh"|"silu"
---@param x number
---@return number activation
---@return number slope
function reference.activate(act, x)
    local gate, slope = GATES[act](x)
    return x * gate, gate + x * slope
end

return reference
