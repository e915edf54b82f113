-- What ops/route.lua must give, and the inputs that check it.
local util = require("core.util")

local reference = {}

-- A kernel's scores are right to about 2^-22, so a closer race with a bias may go either way.
local LEAST_MARGIN = 2e-6

local function sigmoid(x)
    return 1 / (1 + math.exp(-x))
end

local function scores_of(problem, logits, factor)
    local scores, largest, sum = {}, math.max(table.unpack(logits, 1, problem.experts)), 0
    for e = 1, problem.experts do
        scores[e] = problem.scoring == "sigmoid" and sigmoid(factor * logits[e]) or math.exp(factor * (logits[e] - largest))
        sum = sum + scores[e]
    end
    for e = 1, problem.scoring == "softmax" and problem.experts or 0 do
        scores[e] = scores[e] / sum
    end
    return scores
end

-- The first `count` of the places, by their values, and the least gap that decides that or their order.
local function best(places, values, count)
    table.sort(places, function(a, b) return values[a] > values[b] or values[a] == values[b] and a < b end)
    local margin = math.huge
    for i = 1, math.min(count, #places - 1) do
        margin = math.min(margin, values[places[i]] - values[places[i + 1]])
    end
    return table.move(places, 1, count, 1, {}), margin
end

local function range(first, last)
    local list = {}
    for i = first, last do
        list[#list + 1] = i
    end
    return list
end

-- Experts count from 1 here.
local function choose(problem, data, logits)
    local scores, merits, size = scores_of(problem, logits, data.logit_scale), {}, problem.experts // problem.groups
    for e = 1, problem.experts do
        merits[e] = problem.bias == 1 and scores[e] + data.bias[e - 1] or logits[e]
    end
    local group_merits, candidates = {}, {}
    for group = 1, problem.groups do
        local top = best(range((group - 1) * size + 1, group * size), merits, math.min(2, size))
        group_merits[group] = merits[top[1]] + (problem.bias == 1 and top[2] and merits[top[2]] or 0)
    end
    local kept, group_margin = best(range(1, problem.groups), group_merits, problem.top_groups)
    for _, group in ipairs(kept) do
        util.extend(candidates, range((group - 1) * size + 1, group * size))
    end
    local chosen, margin = best(candidates, merits, problem.top_k)
    return chosen, scores, math.min(margin, group_margin)
end

local function row_of(problem, data, row)
    local logits, length = {}, problem.experts + problem.shared_gate
    for e = 1, length do
        logits[e] = data.logits[row * length + e - 1]
    end
    return logits
end

---Logits have few digits, so that without a bias there are many ties.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function reference.fill(problem, data, random, draw)
    local length, steps = problem.experts + problem.shared_gate, draw == 0 and problem.bias == 0 and 1 or 32
    data.scale, data.logit_scale = draw % 2 == 0 and 2.5 or 1, draw == 1 and 0.375 or 1
    for e = 0, problem.bias == 1 and problem.experts - 1 or -1 do
        data.bias[e] = util.to_f32(data.bias[e] / 16 - 0.5)
    end
    for row = 0, problem.batch - 1 do
        repeat
            for e = 0, length - 1 do
                data.logits[row * length + e] = (random(8 * steps + 1) - 4 * steps) / steps
            end
        until problem.bias == 0 or select(3, choose(problem, data, row_of(problem, data, row))) > LEAST_MARGIN
    end
end

---@param problem table
---@param data table
function reference.route(problem, data)
    local width = problem.top_k + problem.shared
    for row = 0, problem.batch - 1 do
        local logits = row_of(problem, data, row)
        local chosen, scores = choose(problem, data, logits)
        local sum = 0
        for _, e in ipairs(chosen) do
            sum = sum + scores[e]
        end
        for slot, e in ipairs(chosen) do
            local gain = problem.gains == 1 and data.gains[e - 1] or 1
            data.ids[row * width + slot - 1] = e - 1
            data.weights[row * width + slot - 1] = scores[e] / (problem.renormalize == 1 and sum or 1) * data.scale * gain
        end
        for i = 0, problem.shared - 1 do
            data.ids[row * width + problem.top_k + i] = problem.experts + i
            data.weights[row * width + problem.top_k + i] = problem.shared_gate == 1 and sigmoid(logits[#logits]) or 1
        end
    end
end

return reference
