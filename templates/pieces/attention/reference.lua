-- The test data and the float64 references of `attention`, `rope` and `rope_attention`.
local util = require("core.util")

local reference = {}

-- Where kv head 0 of a position lies in k and v.
local function place_of(problem, data, row, position)
    local page = problem.pages == 1 and data.pages[row * data.row_pages + position // data.capacity] or row
    return (page * problem.kv_heads * data.capacity + position % data.capacity) * problem.head_size
end

local function length_of(data, row)
    local length = math.max(0, math.min(data.lengths[row], data.row_pages * data.capacity))
    if length ~= data.lengths[row] then
        data.bad_index[0] = 1
    end
    return length
end

---Draw 0 has a row that is too long and a soft cap, and draw 1 a window. The last draw is the one that is timed. Its rows are
---full, and its softmax so flat that every position counts.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function reference.fill_attention(problem, data, random, draw)
    local full = problem.context
    for row = 0, problem.batch - 1 do
        data.lengths[row] = draw == 2 and full or (row + draw) % 3 == 2 and random(3) or 1 + random(math.max(1, full))
        data.lengths[row] = math.min(full, data.lengths[row])
    end
    for i = 0, problem.pages == 1 and #data.pages - 1 or -1 do
        data.pages[i] = data.pools - 1 - i
    end
    data.bad_index[0] = 0
    data.scale = draw == 0 and 0 or 0.1 / math.sqrt(problem.head_size)
    data.softcap = draw == 0 and 8 or 0
    data.window = draw == 1 and 1 + random(math.max(1, full // 2)) or 0
    if draw == 0 and problem.batch > 0 then
        data.lengths[0] = data.row_pages * data.capacity + 1
    end
end

---@param problem table
---@param data table
---@param random fun(limit: integer): integer
function reference.fill_rope(problem, data, random)
    for pair = 0, problem.rotary // 2 - 1 do
        data.frequencies[pair], data.divisors[pair] = 1e4 ^ (-2 * pair / problem.rotary), 1 + random(3)
    end
    data.epsilon, data.amplitude = 0.5, 1.125
end

local function normalise(problem, data, head, gain)
    local squares = 0
    for i = 0, problem.head_size - 1 do
        squares = squares + head[i] ^ 2
    end
    for i = 0, problem.head_size - 1 do
        local factor = gain and gain[i] + (problem.norm == "rms1p" and 1 or 0) or 1
        head[i] = head[i] * factor / math.sqrt(squares / problem.head_size + data.epsilon)
    end
end

local function copy_head(problem, operand, index)
    local head = {}
    for i = 0, problem.head_size - 1 do
        head[i] = operand[index * problem.head_size + i]
    end
    return head
end

-- The angle is an f32 product, as in the models that were trained with it.
local function rotate(problem, data, row, head, gain_name)
    if problem.norm ~= "none" then
        normalise(problem, data, head, data[gain_name])
    end
    local half, position = problem.rotary // 2, util.to_f32(math.max(0, data.lengths[row] - 1))
    for pair = 0, half - 1 do
        local angle = util.to_f32(position * util.to_f32(data.frequencies[pair] / data.divisors[pair]))
        local cos, sin = data.amplitude * math.cos(angle), data.amplitude * math.sin(angle)
        local i, j = 2 * pair, 2 * pair + 1
        if problem.pairs == "halves" then
            i, j = pair, pair + half
        end
        head[i], head[j] = head[i] * cos - head[j] * sin, head[j] * cos + head[i] * sin
    end
    return head
end

---One head of q, without its gate.
---@param problem table
---@param data table
---@param head integer counted through the rows
---@return table<integer, number> values from index 0
function reference.plain_query(problem, data, head)
    return copy_head(problem, data.q, rawget(problem, "gated") == 1 and 2 * head or head)
end

---One head of q, after its norm and RoPE.
---@param problem table
---@param data table
---@param row integer
---@param head integer
---@return table<integer, number> values from index 0
function reference.query(problem, data, row, head)
    return rotate(problem, data, row, reference.plain_query(problem, data, row * problem.heads + head), "q_gain")
end

---Writes each row's new key and value to the cache.
---@param problem table
---@param data table
---@return table<integer, {key: table, value: table}> appended by their places, since reading k and v gives what they held before
function reference.append(problem, data)
    local appended = {}
    for row = 0, problem.batch - 1 do
        local length = length_of(data, row)
        for kv_head = 0, length > 0 and length == data.lengths[row] and problem.kv_heads - 1 or -1 do
            local place = place_of(problem, data, row, length - 1) + kv_head * data.capacity * problem.head_size
            local key = rotate(problem, data, row, copy_head(problem, data.new_k, row * problem.kv_heads + kv_head), "k_gain")
            local value = copy_head(problem, data.new_v, row * problem.kv_heads + kv_head)
            if problem.value_norm == 1 then
                normalise(problem, data, value)
            end
            for i = 0, problem.head_size - 1 do
                data.k[place + i], data.v[place + i] = key[i], value[i]
                key[i], value[i] = util.to_16_bits(key[i], problem.dtype), util.to_16_bits(value[i], problem.dtype)
            end
            appended[place] = { key = key, value = value }
        end
    end
    return appended
end

local function dot(size, array, at, head)
    local sum = 0
    for i = 0, size - 1 do
        sum = sum + array[at + i] * head[i]
    end
    return sum
end

local function softmax(problem, data, head, products)
    local scale, cap = data.scale ~= 0 and data.scale or 1 / math.sqrt(problem.head_size), data.softcap
    local sink = problem.sinks == 1 and data.sinks[head] or -math.huge
    local weights, largest = {}, sink
    for i, product in ipairs(products) do
        weights[i] = cap > 0 and cap * util.tanh(scale * product / cap) or scale * product
        largest = math.max(largest, weights[i])
    end
    local total = problem.sinks == 1 and math.exp(sink - largest) or 0
    for i, score in ipairs(weights) do
        weights[i] = math.exp(score - largest)
        total = total + weights[i]
    end
    return weights, total
end

local function attend_head(problem, data, row, head, places, appended)
    local size, y = problem.head_size, data.y
    local own, offset = (row * problem.heads + head) * size, head // (problem.heads // problem.kv_heads) * data.capacity * size
    local products = {}
    for i, place in ipairs(places) do
        local new = appended[place + offset]
        products[i] = new and dot(size, y, own, new.key) or y:dot(own, data.k, place + offset, size)
    end
    local weights, total = softmax(problem, data, head, products)
    for i = own, own + size - 1 do
        y[i] = 0
    end
    for i, place in ipairs(places) do
        local new = appended[place + offset]
        for j = 0, new and size - 1 or -1 do
            y[own + j] = y[own + j] + new.value[j] * weights[i] / total
        end
        y:add(own, data.v, place + offset, new and 0 or size, weights[i] / total)
    end
    for i = 0, problem.gated == 1 and size - 1 or -1 do
        y[own + i] = y[own + i] / (1 + math.exp(-data.q[2 * own + size + i]))
    end
end

---Replaces the queries in y by what they attend to.
---@param problem table
---@param data table
---@param appended table as reference.append gives it
function reference.attend(problem, data, appended)
    for row = 0, problem.batch - 1 do
        local length, places = length_of(data, row), {}
        for position = data.window > 0 and math.max(0, length - data.window) or 0, length - 1 do
            places[#places + 1] = place_of(problem, data, row, position)
        end
        for head = 0, problem.heads - 1 do
            attend_head(problem, data, row, head, places, appended)
        end
    end
end

---Rows with pages would repeat other rows' pages, and so be timed from the cache.
---@param problem table
---@return table|false
function reference.independent(problem)
    return problem.pages == 0 and { key = "batch" }
end

return reference
