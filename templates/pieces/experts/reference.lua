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

-- Gives the product of a row of a stack with the input at `first`, scaled and with its bias. The stack's rows repeat, so for
-- each input only the first few are multiplied.
local function multiplier(problem, w, bias, scales, input)
    local k, period, known, known_for = problem.k, w:period() // problem.k, {}, nil
    local run = problem.scales == "block" and SCALE_BLOCK or k
    local runs = util.ceil_div(k, run)
    return function(first, expert, row)
        local stacked, sum = expert * problem.n + row, 0
        if known_for ~= first then
            known, known_for = {}, first
        end
        for i = 0, runs - 1 do
            local key = stacked % period * runs + i
            known[key] = known[key] or w:dot(stacked * k + i * run, input, first + i * run, math.min(run, k - i * run))
            local place = problem.scales == "tensor" and expert or problem.scales == "row" and stacked
                or (expert * util.ceil_div(problem.n, SCALE_BLOCK) + row // SCALE_BLOCK) * runs + i
            sum = sum + known[key] * (scales and scales[place] or 1)
        end
        return sum + (bias and bias[stacked] or 0)
    end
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
    local x = normed(problem, data)
    local gate = multiplier(problem, data.w, data.bias, data.scales, x)
    local up = multiplier(problem, data.w_up, data.bias_up, data.scales_up, x)
    for pair = 0, problem.batch * problem.top_k - 1 do
        local expert, first = data.ids[pair], pair // problem.top_k * problem.k
        local is_there = expert >= 0 and expert < problem.experts
        for row = 0, problem.n - 1 do
            data.h[pair * problem.n + row] = is_there and gated(problem, data, gate(first, expert, row), up(first, expert, row)) or 0
        end
    end
end

---@param problem table
---@param data table
function reference.down(problem, data)
    local product = multiplier(problem, data.w, data.bias, data.scales, data.h)
    for i = 0, problem.batch * problem.n - 1 do
        data.y[i] = problem.residual == 1 and data.residual[i] or 0
    end
    for pair = 0, problem.batch * problem.top_k - 1 do
        local expert, first = data.ids[pair], pair // problem.top_k * problem.n
        for row = 0, expert >= 0 and expert < problem.experts and problem.n - 1 or -1 do
            data.y[first + row] = data.y[first + row] + data.routing[pair] * product(pair * problem.k, expert, row)
        end
    end
end

return reference
