-- What the ops experts_up and experts_down must give, and the inputs that check them.
local pointwise = require("pieces.pointwise.reference")
local util = require("core.util")

local reference = {}

local SCALE_BLOCK = 128
local TIMED_DRAW, TIMED_SEED = 2, 19

-- Each token has distinct experts, as far as there are enough. Every problem of these sizes gets the same ids.
local function random_ids(problem)
    local ids, random = {}, util.random(TIMED_SEED)
    for _ = 1, problem.batch do
        local taken = {}
        for slot = 1, problem.top_k do
            local id = random(problem.experts)
            while taken[id] and slot <= problem.experts do
                id = random(problem.experts)
            end
            ids[#ids + 1], taken[id] = id, true
        end
    end
    return ids
end

local count_touched = util.memoise(function(sizes)
    local batch, top_k, experts = string.unpack("jjj", sizes)
    local touched, seen = 0, {}
    for _, id in ipairs(random_ids({ batch = batch, top_k = top_k, experts = experts })) do
        touched, seen[id] = touched + (seen[id] and 0 or 1), true
    end
    return math.max(1, touched)
end)

---How many experts the timed launch reads.
---@param problem table
---@return integer
function reference.touched(problem)
    return count_touched(string.pack("jjj", math.min(problem.batch, 64), problem.top_k, problem.experts))
end

-- In the first draw most pairs have the last expert, and in the second a third of the ids are out of range.
local function fill_ids(problem, data, random, draw)
    for i, id in ipairs(random_ids(problem)) do
        if draw == 0 and random(4) > 0 then
            id = problem.experts - 1
        elseif draw < TIMED_DRAW and draw > 0 and (random(3) == 0 or i <= problem.top_k and problem.batch > 1) then
            id = ({ -1, problem.experts, 0x7fffffff, -0x80000000 })[random(4) + 1]
        end
        data.ids[i - 1] = id
    end
end

local function scale_by(array, factor)
    for i = 0, array:period() - 1 do
        array[i] = array[i] * factor
    end
end

-- Sums come to about 1, where the activations bend and f16 has room.
local function tame(problem, data, input)
    scale_by(input, 1 / (2.3 * math.sqrt(problem.k)))
    for _, name in ipairs(problem.scales == "none" and {} or { "scales", "scales_up" }) do
        if data[name] then
            scale_by(data[name], problem.weights == "fp8" and 1 / 256 or 1 / 2)
        end
    end
end

---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function reference.fill_up(problem, data, random, draw)
    fill_ids(problem, data, random, draw)
    tame(problem, data, problem.norm == "none" and data.x or data.norm_weight)
    for i = 0, problem.norm == "rms1p" and data.norm_weight:period() - 1 or -1 do
        data.norm_weight[i] = 8 * data.norm_weight[i] - 1
    end
    data.epsilon, data.limit = 0.25, 2
end

---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function reference.fill_down(problem, data, random, draw)
    fill_ids(problem, data, random, draw)
    tame(problem, data, data.h)
    scale_by(data.routing, 1 / 8)
end

-- The rows of a stack repeat, so only the first few are multiplied by an input. Each run of k that has its own scale has its own list.
local function distinct_products(problem, w, input, first)
    local k, runs = problem.k, {}
    local length = problem.scales == "block" and SCALE_BLOCK or k
    for start = 0, k - 1, length do
        local products = {}
        for row = 0, w:period() // k - 1 do
            products[row + 1] = w:dot(row * k + start, input, first + start, math.min(length, k - start))
        end
        runs[#runs + 1] = products
    end
    return runs
end

local function scale_of(problem, scales, expert, row, run)
    local down, across = util.ceil_div(problem.n, SCALE_BLOCK), util.ceil_div(problem.k, SCALE_BLOCK)
    return scales[problem.scales == "tensor" and expert or problem.scales == "row" and expert * problem.n + row
        or (expert * down + row // SCALE_BLOCK) * across + run]
end

-- An expert's outputs, scaled and with their bias, from index 1.
local function outputs_of(problem, runs, expert, bias, scales)
    local outputs, first, period = {}, expert * problem.n, #runs[1]
    for row = 0, problem.n - 1 do
        local sum = bias and bias[first + row] or 0
        for run = 1, #runs do
            sum = sum + runs[run][(first + row) % period + 1] * (scales and scale_of(problem, scales, expert, row, run - 1) or 1)
        end
        outputs[row + 1] = sum
    end
    return outputs
end

local function is_there(problem, expert)
    return expert >= 0 and expert < problem.experts
end

local function gated(problem, data, gate, up)
    if problem.glu ~= "clamped" then
        return pointwise.activate(problem.glu, gate) * up
    end
    gate = math.min(gate, data.limit)
    return gate / (1 + math.exp(-data.alpha * gate)) * (math.max(-data.limit, math.min(up, data.limit)) + 1)
end

local function normed(problem, data)
    if problem.norm == "none" then
        return data.x
    end
    local x, k = data.x:copy(), problem.k
    for first = 0, #x - 1, k do
        local factor = 1 / math.sqrt(x:dot(first, x, first, k) / k + data.epsilon)
        for i = 0, k - 1 do
            x[first + i] = x[first + i] * factor * (data.norm_weight[i] + (problem.norm == "rms1p" and 1 or 0))
        end
    end
    return x
end

---@param problem table
---@param data table
function reference.up(problem, data)
    local x, h, n = normed(problem, data), data.h, problem.n
    for token = 0, problem.batch - 1 do
        local first = token * problem.k
        local of_gate, of_up = distinct_products(problem, data.w, x, first), distinct_products(problem, data.w_up, x, first)
        for pair = token * problem.top_k, (token + 1) * problem.top_k - 1 do
            local expert = data.ids[pair]
            local gate = is_there(problem, expert) and outputs_of(problem, of_gate, expert, data.bias, data.scales)
            local up = gate and outputs_of(problem, of_up, expert, data.bias_up, data.scales_up)
            for row = 1, n do
                h[pair * n + row - 1] = gate and gated(problem, data, gate[row], up[row]) or 0
            end
        end
    end
end

---@param problem table
---@param data table
function reference.down(problem, data)
    local n = problem.n
    for token = 0, problem.batch - 1 do
        local sums = {}
        for row = 1, n do
            sums[row] = problem.residual == 1 and data.residual[token * n + row - 1] or 0
        end
        for pair = token * problem.top_k, (token + 1) * problem.top_k - 1 do
            local expert, routing = data.ids[pair], data.routing[pair]
            local runs = is_there(problem, expert) and distinct_products(problem, data.w, data.h, pair * problem.k)
            for row, output in ipairs(runs and outputs_of(problem, runs, expert, data.bias, data.scales) or {}) do
                sums[row] = sums[row] + routing * output
            end
        end
        for row = 1, n do
            data.y[token * n + row - 1] = sums[row]
        end
    end
end

return reference
