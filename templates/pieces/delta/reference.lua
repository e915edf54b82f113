-- What ops/gated_delta.lua must give, and the inputs that check it.
local reference = {}

local TIMED_DRAW = 2
local KEPT = 3 -- earlier tokens that the convolution sees

---In draw 0, rows share sequences, some of which begin there. Draw 1 also has an idle row, a page out of range, and a row that does not
---follow its state.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function reference.fill(problem, data, random, draw)
    local lengths = {}
    for pool = 0, data.pools - 1 do
        lengths[pool] = (pool + draw) % 3 == 0 and draw < TIMED_DRAW and 0 or 1 + random(1000)
        for head = 0, problem.heads - 1 do
            data.taken[pool * problem.heads + head] = lengths[pool] > 0 and lengths[pool] or 77
        end
    end
    for row = 0, problem.batch - 1 do
        local pool = draw == TIMED_DRAW and row % data.pools or random((data.pools + 1) // 2)
        lengths[pool] = lengths[pool] + 1
        data.pages[row], data.lengths[row] = pool, lengths[pool]
    end
    for row = draw == 1 and 1 or problem.batch, math.min(problem.batch - 1, 2) do
        data.lengths[row], data.pages[row] = row - 1, row == 1 and 0 or data.pools
    end
    for head = 0, problem.heads - 1 do
        data.rates[head] = problem.gguf == 1 and -math.abs(data.rates[head]) / 4 or data.rates[head] / 2 - 2
    end
    data.bad_index[0], data.epsilon = 0, draw == 0 and 0.01 or data.epsilon
end

local function sigmoid(x)
    return 1 / (1 + math.exp(-x))
end

-- The head's channels of qkv: those of q, of k and of v.
local function channels_of(problem, head)
    local key_head = problem.gguf == 1 and head % problem.key_heads or head // (problem.heads // problem.key_heads)
    local keys, channels = problem.key_heads * problem.key_size, {}
    for i = 0, problem.key_size - 1 do
        channels[i], channels[problem.key_size + i] = key_head * problem.key_size + i, keys + key_head * problem.key_size + i
    end
    for i = 0, problem.value_size - 1 do
        channels[2 * problem.key_size + i] = 2 * keys + head * problem.value_size + i
    end
    return channels
end

-- Also moves the recent tokens on by one.
local function convolve(problem, data, row, head, own)
    local width, recent, mixed = 2 * problem.key_size + problem.value_size, data.recent, {}
    local row_start = row * (2 * problem.key_heads * problem.key_size + problem.heads * problem.value_size)
    for i, channel in pairs(channels_of(problem, head)) do
        local sum, first = 0, own * KEPT * width + i
        for tap = 0, KEPT do
            local value = tap == KEPT and data.qkv[row_start + channel] or data.lengths[row] > 1 and recent[first + tap * width] or 0
            sum = sum + value * data.taps[4 * channel + tap]
            if tap > 0 then
                recent[first + (tap - 1) * width] = value
            end
        end
        mixed[i] = sum * sigmoid(sum)
    end
    return mixed
end

local function length_of(values, first, count)
    local squares = 0
    for i = first, first + count - 1 do
        squares = squares + values[i] ^ 2
    end
    return math.sqrt(squares + 1e-6)
end

-- Puts the product of the state with some of `mixed`, divided by `divisor`, in the first elements of `sums`.
local function multiply(problem, data, own, sums, mixed, first, divisor)
    local size = problem.value_size
    sums:add(0, sums, 0, size, -1)
    for i = 0, problem.key_size - 1 do
        sums:add(0, data.states, (own * problem.key_size + i) * size, size, mixed[first + i] / divisor)
    end
end

local function take_token(problem, data, row, head, sums)
    local keys, size, at = problem.key_size, problem.value_size, row * problem.heads + head
    local own = data.pages[row] * problem.heads + head
    local mixed, start = convolve(problem, data, row, head, own), own * keys * size
    local rate = problem.gguf == 1 and -data.rates[head] or math.exp(data.rates[head])
    local decay = data.lengths[row] > 1 and math.exp(-rate * math.log(1 + math.exp(data.a[at] + data.a_bias[head]))) or 0
    data.states:add(start, data.states, start, keys * size, decay - 1)
    local key_length = length_of(mixed, keys, keys)
    multiply(problem, data, own, sums, mixed, keys, key_length)
    for i = 0, size - 1 do
        sums[i] = (mixed[2 * keys + i] - sums[i]) * sigmoid(data.b[at])
    end
    for i = 0, keys - 1 do
        data.states:add(start + i * size, sums, 0, size, mixed[keys + i] / key_length)
    end
    multiply(problem, data, own, sums, mixed, 0, length_of(mixed, 0, keys) * math.sqrt(keys))
    local scale = 1 / math.sqrt(sums:dot(0, sums, 0, size) / size + data.epsilon)
    for i = 0, size - 1 do
        local z = data.z[at * size + i]
        data.y[at * size + i] = sums[i] * scale * data.gain[i] * z * sigmoid(z)
    end
    if data.lengths[row] > 1 and data.taken[own] ~= 0 and data.taken[own] ~= data.lengths[row] - 1 then
        data.bad_index[0] = 1
    end
    data.taken[own] = data.lengths[row]
end

---@param problem table
---@param data table
function reference.run(problem, data)
    local sums, row_length = data.gain:copy(), problem.heads * problem.value_size
    for row = 0, problem.batch - 1 do
        local is_live = data.lengths[row] > 0 and data.pages[row] >= 0 and data.pages[row] < data.pools
        for head = 0, is_live and problem.heads - 1 or -1 do
            take_token(problem, data, row, head, sums)
        end
        for i = 0, is_live and -1 or row_length - 1 do
            data.y[row * row_length + i] = 0
        end
        data.bad_index[0] = not is_live and data.lengths[row] ~= 0 and 1 or data.bad_index[0]
    end
end

return reference
