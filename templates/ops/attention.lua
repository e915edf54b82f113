-- Row r of q attends to the first lengths[r] positions of its sequence's cache, or with a window to the last `window` of
-- those. Rows of one sequence share its pages, and are causal among themselves by their lengths alone.
--
-- Without `pages`, k and v hold one run of `capacity` positions for each row. With it they are pools of pages of that many,
-- and position p of row r lies in page pages[r][p / capacity].
local schema = require("core.schema")
local util = require("core.util")

local MOST_SPLITS = 128
local ENOUGH_BLOCKS = 1024 -- to fill any GPU several times over, which bounds the workspace
local QUERY, CACHE = { "batch", "heads", "head_size" }, { "pools", "kv_heads", "capacity", "head_size" }

-- Relative L2 error against float64. The weights of the values are rounded to dtype, and so is the result.
local TOLERANCES = { bf16 = 3.5e-3, f16 = 5e-4 }

local attention = {
    summary = "y = softmax(scale q K^T) V over a cache, for one query a row",
    draws = 3,
    keys = {
        { name = "heads", kind = "dimension" },
        { name = "kv_heads", kind = "dimension" },
        { name = "head_size", kind = "dimension" },
        schema.BATCH,
        -- The length that the kernel is chosen for. Longer and shorter rows are served all the same.
        { name = "context", kind = "tuned", default = 4096 },
        { name = "dtype", kind = "format" },
        schema.LAUNCH,
        { name = "pages", kind = "flag" },
        { name = "sinks", kind = "flag" },
    },
    sizes = {
        { name = "row_pages", default = 1, example = "pages ? (context + 15) / 16 : 1" },
        { name = "pools", example = "batch * row_pages" },
        { name = "capacity", example = "pages ? 16 : context" },
    },
    scalars = {
        { name = "scale", type = "f32", default = 0 }, -- 0 stands for 1 / sqrt(head_size)
        { name = "window", type = "integer", default = 0, least = 0, most = 1 << 30 },
        { name = "softcap", type = "f32", default = 0, least = 0 },
    },
    operands = {
        { name = "q", access = "read", type = "dtype", shape = QUERY },
        { name = "k", access = "read", type = "dtype", shape = CACHE, layout = "strided" },
        { name = "v", access = "read", type = "dtype", shape = CACHE, layout = "strided" },
        { name = "lengths", access = "read", type = "i32", shape = { "batch" } },
        { name = "pages", access = "read", type = "i32", shape = { "batch", "row_pages" }, when = "pages == 1" },
        { name = "sinks", access = "read", type = "f32", shape = { "heads" }, layout = "dense", when = "sinks == 1" },
        { name = "y", access = "write", type = "dtype", shape = QUERY, tolerance = function(problem) return TOLERANCES[problem.dtype] end },
        { name = "bad_index", access = "update", type = "i32", shape = { "1" }, layout = "dense", optional = true, tolerance = 0 },
        {
            name = "partials", access = "scratch", type = "f32", layout = "dense",
            shape = { "most_splits > 1 ? batch * heads * most_splits * (head_size + 4) : 0" },
        },
        { name = "arrivals", access = "zeroed", type = "i32", shape = { "most_splits > 1 ? batch * heads : 0" }, layout = "dense" },
    },
    derived = {
        { name = "group", is = "heads / kv_heads", c_type = "int" },
        { name = "caches", is = "batch * kv_heads" },
        {
            name = "most_splits", c_type = "int",
            is = ("caches <= %d ? %d : (caches + %d) / caches"):format(ENOUGH_BLOCKS // MOST_SPLITS, MOST_SPLITS, ENOUGH_BLOCKS - 1),
        },
    },
    requires = {
        { holds = "dtype == 'bf16' || dtype == 'f16'", message = "dtype={dtype} is neither bf16 nor f16" },
        { holds = "kv_heads > 0 && heads % kv_heads == 0", message = "heads={heads} is not a multiple of kv_heads={kv_heads}" },
        {
            holds = "head_size > 0 && head_size <= 256 && head_size % 8 == 0",
            message = "head_size={head_size} is not a multiple of 8 from 8 to 256",
        },
        { holds = "pages || pools == batch", message = "without pages, k and v have a cache for each of the {batch} rows, not {pools}" },
        { holds = "pages || row_pages == 1", message = "row_pages={row_pages} needs pages" },
        { holds = "row_pages * capacity <= 1073741824", message = "a row has at most 2^30 positions" },
        { holds = "partials.address % 16 == 0", message = "partials must lie at a multiple of 16 bytes" },
    },
}

for _, name in ipairs({ "q", "y" }) do
    table.insert(attention.requires, {
        holds = (("X.address % 16 == 0 && X.stride % 16 == 0"):gsub("X", name)),
        message = ("the rows of %s must lie at multiples of 16 bytes"):format(name),
    })
end
for _, name in ipairs({ "k", "v" }) do
    table.insert(attention.requires, {
        holds = (("X_stride0 <= 2 && X.address % 16 == 0 && X_stride1 % 16 == 0 && X_stride2 % 16 == 0 && X_stride3 % 16 == 0"
            .. " && (X_stride0 || !pools || !capacity)"):gsub("X", name)),
        message = ("each head of %s must be contiguous, and lie at a multiple of 16 bytes"):format(name),
    })
end

---Rows with pages of their own would repeat other rows' pages, and so be timed from the cache.
---@param problem table
---@return table|false
function attention.independent(problem)
    return problem.pages == 0 and { key = "batch" }
end

---The last draw is the one that is timed. Its rows are full, and its softmax so flat that every position counts.
---@param problem table
---@param data table
---@param random fun(limit: integer): integer
---@param draw integer
function attention.fill(problem, data, random, draw)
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

-- For each position that the row sees, the index of kv head 0 in k and v.
local function positions(problem, data, row)
    local length, room = data.lengths[row], data.row_pages * data.capacity
    if length < 0 or length > room then
        length, data.bad_index[0] = math.max(0, math.min(length, room)), 1
    end
    local list = {}
    for position = data.window > 0 and math.max(0, length - data.window) or 0, length - 1 do
        local page = problem.pages == 1 and data.pages[row * data.row_pages + position // data.capacity] or row
        list[#list + 1] = (page * problem.kv_heads * data.capacity + position % data.capacity) * problem.head_size
    end
    return list
end

local function attend(problem, data, row, head, places)
    local size, cap = problem.head_size, data.softcap
    local own, offset = (row * problem.heads + head) * size, head // (problem.heads // problem.kv_heads) * data.capacity * size
    local scale = data.scale ~= 0 and data.scale or 1 / math.sqrt(size)
    local sink = problem.sinks == 1 and data.sinks[head] or -math.huge
    local scores, largest = {}, sink
    for i, place in ipairs(places) do
        local score = scale * data.q:dot(own, data.k, place + offset, size)
        scores[i] = cap > 0 and cap * util.tanh(score / cap) or score
        largest = math.max(largest, scores[i])
    end
    local total = problem.sinks == 1 and math.exp(sink - largest) or 0
    for i, score in ipairs(scores) do
        scores[i] = math.exp(score - largest)
        total = total + scores[i]
    end
    for i = own, own + size - 1 do
        data.y[i] = 0
    end
    for i, place in ipairs(places) do
        data.y:add(own, data.v, place + offset, size, scores[i] / total)
    end
end

---@param problem table
---@param data table
function attention.reference(problem, data)
    for row = 0, problem.batch - 1 do
        local places = positions(problem, data, row)
        for head = 0, problem.heads - 1 do
            attend(problem, data, row, head, places)
        end
    end
end

return attention
