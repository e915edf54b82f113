-- Draws a token from each row of logits, after temperature, top-k and top-p, in that order.
--
-- The draw is a race, which is the Gumbel-max trick: each token that is kept gets an exponential variate, and the one with
-- the largest weight / variate wins. The variates depend only on the seed, the length and the token's id. So every kernel
-- picks the same token, and so do slightly different logits, unless two tokens finish within rounding of each other.
local schema = require("core.schema")

local ROW = { "batch" }
local WORD = 0xffffffff

local sample = {
    summary = "a token drawn from each row's logits, with temperature, top-k and top-p",
    independent = { key = "batch" }, draws = 10,
    keys = { { name = "n", kind = "dimension" }, schema.BATCH, { name = "dtype", kind = "format", default = "f32" }, schema.LAUNCH },
    operands = {
        { name = "logits", access = "read", type = "dtype", shape = { "batch", "n" } },
        { name = "lengths", access = "read", type = "i32", shape = ROW },
        { name = "temperature", access = "read", type = "f32", shape = ROW },
        { name = "top_k", access = "read", type = "i32", shape = ROW },
        { name = "top_p", access = "read", type = "f32", shape = ROW },
        { name = "seeds", access = "read", type = "i32", shape = { "batch", "2" } },
        { name = "ids", access = "write", type = "i32", shape = ROW, tolerance = 0 },
    },
    requires = {
        { holds = "dtype == 'f32'", message = "dtype={dtype}, but sample takes logits in f32" },
        { holds = "n > 0", message = "n=0, but an empty row has no token to draw" },
    },
}

-- Each has a temperature, top_k and top_p, and may change the logits. The last is the one that is timed.
local CASES = {
    { 0, 0, 1 },
    { 1, 0, 1 },
    { 0.25, 0, 0.25 },
    { 4, 3, 1 },
    { 2, 700, 0.5 },
    { 1, 2, 0.75, change = function(logit) return logit // 1 end },
    { 1, 40, 1, change = function(logit, random) return random(50) > 0 and -math.huge or logit end },
    { 8, 5, 1, change = function(logit) return -100 + logit / 1024 end },
    { 1, 0, 0.5, change = function(logit, random) return random(200) == 0 and 0 / 0 or logit end },
    { 0.75, 50, 0.875 },
}

-- The reference sorts all that top-k keeps, so beyond this many logits every row has a top_k.
local MOST_SORTED = 1 << 19

---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function sample.fill(problem, data, random, draw)
    for row = 0, problem.batch - 1 do
        local case = CASES[draw >= #CASES - 1 and #CASES or (draw + row) % #CASES + 1]
        data.temperature[row], data.top_k[row], data.top_p[row] = table.unpack(case)
        data.top_k[row] = case[2] == 0 and row * problem.n >= MOST_SORTED and 2000 or case[2]
        data.lengths[row], data.seeds[2 * row], data.seeds[2 * row + 1] = random(5000), random(1 << 20), -random(1 << 20)
        for i = row * problem.n, case.change and (row + 1) * problem.n - 1 or -1 do
            data.logits[i] = case.change(data.logits[i], random)
        end
    end
end

-- Philox4x32-10, with the counter (token / 4, length, 0, 0).
local function random_word(seed_low, seed_high, length, token)
    local a, b, c, d = token // 4, length & WORD, 0, 0
    for round = 0, 9 do
        local first, second = a * 0xd2511f53, c * 0xcd9e8d57
        a, c = (second >> 32 ~ b ~ seed_low + round * 0x9e3779b9) & WORD, (first >> 32 ~ d ~ seed_high + round * 0xbb67ae85) & WORD
        b, d = second & WORD, first & WORD
    end
    return (select(token % 4 + 1, a, b, c, d))
end

local function exponential(word)
    return -math.log(1 - math.min((word + 0.5) / 2 ^ 32, 1 - 2 ^ -24))
end

local function first_largest(logits)
    local top = 0
    for i = 1, #logits do
        if logits[i] > logits[top] or logits[i] ~= logits[i] and logits[top] == logits[top] then
            top = i
        end
    end
    return top
end

-- The tokens that top-k keeps, the likeliest first. Those that tie with the kth stay.
local function ranked(logits, top_k)
    local tokens, floor, room = {}, -math.huge, 2 * top_k
    local function trim()
        table.sort(tokens, function(a, b) return logits[a] > logits[b] or logits[a] == logits[b] and a < b end)
        floor = logits[tokens[top_k]] or floor
        while logits[tokens[#tokens]] < floor do
            tokens[#tokens] = nil
        end
        room = 4 * #tokens
    end
    for token = 0, #logits do
        if logits[token] >= floor and logits[token] > -math.huge then
            tokens[#tokens + 1] = token
            if top_k > 0 and #tokens >= room then
                trim()
            end
        end
    end
    trim()
    return tokens
end

local function draw_token(logits, data, row)
    local top, temperature, top_p = first_largest(logits), data.temperature[row], data.top_p[row]
    local drawn = temperature > 0 and math.abs(logits[top]) < math.huge
    local tokens = drawn and ranked(logits, data.top_k[row]) or {}
    local weights, total = {}, 0
    for i, token in ipairs(tokens) do
        weights[i] = math.exp((logits[token] - logits[top]) / temperature)
        total = total + weights[i]
    end
    local winner, best, ahead = top, 0, 0
    for i, token in ipairs(tokens) do
        if top_p < 1 and ahead >= top_p * total then
            break
        end
        local odds = weights[i] / exponential(random_word(data.seeds[2 * row], data.seeds[2 * row + 1], data.lengths[row], token))
        if odds > best then
            winner, best = token, odds
        end
        ahead = ahead + weights[i]
    end
    return winner
end

---@param problem table
---@param data table
function sample.reference(problem, data)
    local logits = {}
    for row = 0, problem.batch - 1 do
        table.move(data.logits, row * problem.n, (row + 1) * problem.n - 1, 0, logits)
        data.ids[row] = draw_token(logits, data, row)
    end
end

return sample
