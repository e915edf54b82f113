-- The declarations that `attention`, `rope` and `rope_attention` share, as parts from which each op is joined.
--
-- Without `pages`, k and v hold one run of `capacity` positions for each row. With it they are pools of pages of that many,
-- and position p of row r lies in page pages[r][p / capacity].
local changes = require("core.op")
local schema = require("core.schema")
local util = require("core.util")

local MOST_SPLITS, MOST_MERGERS = 128, 8
local ENOUGH_BLOCKS = 512 -- to fill any GPU, which bounds the workspace
local FEW_CACHES = 32 -- beyond which there are too few splits to need blocks that only merge them
local QUERY, NEW = { "batch", "heads", "head_size" }, { "batch", "kv_heads", "head_size" }
local GATED_QUERY = { "batch", "heads", "gated ? 2 * head_size : head_size" }
local CACHE = { "pools", "kv_heads", "capacity", "head_size" }

-- Relative L2 errors against float64. Attention rounds the weights of the values to dtype, and then its result.
local ATTENTION_TOLERANCES, ROPE_TOLERANCES = { bf16 = 3.5e-3, f16 = 5e-4 }, { bf16 = 2.5e-3, f16 = 4e-4 }

local function tolerance_of(tolerances)
    return function(problem) return tolerances[problem.dtype] end
end

local function aligned_rows(name)
    return {
        holds = (("X.address % 16 == 0 && X.stride % 16 == 0"):gsub("X", name)),
        message = ("the rows of %s must lie at multiples of 16 bytes"):format(name),
    }
end

local function aligned_heads(name)
    return {
        holds = (("X_stride0 <= 2 && X.address % 16 == 0 && X_stride1 % 16 == 0 && X_stride2 % 16 == 0 && X_stride3 % 16 == 0"
            .. " && (X_stride0 || !pools || !capacity)"):gsub("X", name)),
        message = ("each head of %s must be contiguous, and lie at a multiple of 16 bytes"):format(name),
    }
end

local function cache_operand(name, options)
    local operand = { name = name, access = "read", type = "dtype", shape = CACHE, layout = "strided", early = options.attends }
    return options.appends and merge(operand, { access = "update", sparse = true, tolerance = tolerance_of(ROPE_TOLERANCES) }) or operand
end

local function cache_part(options)
    return {
        keys = {
            { name = "heads", kind = "dimension" },
            { name = "kv_heads", kind = "dimension" },
            { name = "head_size", kind = "dimension" },
            schema.BATCH,
            { name = "dtype", kind = "format" },
            schema.LAUNCH,
            { name = "pages", kind = "flag" },
        },
        sizes = {
            { name = "row_pages", default = 1, example = options.attends and "pages ? (context + 15) / 16 : 1" or "pages ? 1024 : 1" },
            { name = "pools", example = options.attends and "batch * row_pages" or "batch" },
            { name = "capacity", example = options.attends and "pages ? 16 : context" or "pages ? 16 : 64" },
        },
        operands = {
            { name = "q", access = "read", type = "dtype", shape = options.attends and GATED_QUERY or QUERY },
            cache_operand("k", options),
            cache_operand("v", options),
            { name = "lengths", access = "read", type = "i32", shape = { "batch" }, early = true },
            { name = "pages", access = "read", type = "i32", shape = { "batch", "row_pages" }, when = "pages == 1", early = true },
            {
                name = "y", access = "write", type = "dtype", shape = QUERY, may_be = not options.attends and { "q" } or nil,
                tolerance = tolerance_of(options.attends and ATTENTION_TOLERANCES or ROPE_TOLERANCES),
            },
            { name = "bad_index", access = "update", type = "i32", shape = { "1" }, layout = "dense", optional = true, tolerance = 0 },
        },
        requires = {
            { holds = "dtype == 'bf16' || dtype == 'f16'", message = "dtype={dtype} is neither bf16 nor f16" },
            { holds = "kv_heads > 0 && heads % kv_heads == 0", message = "heads={heads} is not a multiple of kv_heads={kv_heads}" },
            {
                holds = "head_size > 0 && head_size <= 512 && head_size % 8 == 0",
                message = "head_size={head_size} is not a multiple of 8 from 8 to 512",
            },
            { holds = "pages || pools == batch", message = "without pages, k and v need a cache for each of {batch} rows, not {pools}" },
            { holds = "pages || row_pages == 1", message = "row_pages={row_pages} needs pages" },
            { holds = "row_pages * capacity <= 1073741824", message = "a row has at most 2^30 positions" },
            aligned_rows("q"), aligned_rows("y"), aligned_heads("k"), aligned_heads("v"),
        },
    }
end

local SOFTMAX_PART = {
    keys = {
        -- The length that the kernel is chosen for. Longer and shorter rows are served all the same.
        { name = "context", kind = "tuned", default = 4096 },
        { name = "sinks", kind = "flag" },
        { name = "gated", kind = "flag" }, -- each head of q is followed by a gate, whose sigmoid multiplies the head's result
    },
    scalars = {
        { name = "scale", type = "f32", default = 0 }, -- 0 stands for 1 / sqrt(head_size)
        { name = "window", type = "integer", default = 0, least = 0, most = 1 << 30 },
        { name = "softcap", type = "f32", default = 0, least = 0 },
    },
    operands = {
        { name = "sinks", access = "read", type = "f32", shape = { "heads" }, layout = "dense", when = "sinks == 1" },
        {
            name = "partials", access = "zeroed", type = "i32", layout = "dense",
            shape = { "most_splits > 1 ? batch * heads * most_splits * head_size : 0" },
        },
    },
    derived = {
        { name = "group", is = "heads / kv_heads", c_type = "int" },
        { name = "caches", is = "batch * kv_heads" },
        {
            name = "most_splits", c_type = "int",
            is = ("caches <= %d ? %d : (caches + %d) / caches"):format(ENOUGH_BLOCKS // MOST_SPLITS, MOST_SPLITS, ENOUGH_BLOCKS - 1),
        },
        { name = "most_mergers", is = ("caches <= %d ? %d : 0"):format(FEW_CACHES, MOST_MERGERS), c_type = "int" },
        { name = "most_blocks", is = "most_splits + most_mergers" },
    },
    requires = { { holds = "partials.address % 16 == 0", message = "partials must lie at a multiple of 16 bytes" } },
}

local NORMS = { none = 0, rms = 1, rms1p = 2 }
local GAIN = { access = "read", type = "dtype", shape = { "head_size" }, layout = "dense", early = true, when = "norm != 'none'" }

local ROPE_PART = {
    keys = {
        { name = "rotary", kind = "dimension" },
        { name = "pairs", one_of = { "halves", "neighbours" }, default = "halves" },
        { name = "norm", one_of = { "none", "rms", "rms1p" }, default = "none" },
        { name = "value_norm", kind = "flag" }, -- the new value is normalised too, with no gain
    },
    scalars = { { name = "epsilon", type = "f32", default = 0, least = 0 }, { name = "amplitude", type = "f32", default = 1 } },
    operands = {
        { name = "new_k", access = "read", type = "dtype", shape = NEW },
        { name = "new_v", access = "read", type = "dtype", shape = NEW },
        { name = "frequencies", access = "read", type = "f32", shape = { "rotary / 2" }, layout = "dense", early = true },
        { name = "divisors", access = "read", type = "f32", shape = { "rotary / 2" }, layout = "dense", early = true, optional = true },
        merge(GAIN, { name = "q_gain" }),
        merge(GAIN, { name = "k_gain" }),
    },
    derived = {
        {
            name = "neighbours", is = "pairs == 'neighbours'", c_type = "int",
            constant = function(problem) return problem.pairs and (problem.pairs == "neighbours" and 1 or 0) end,
        },
        {
            name = "norming", is = "norm == 'none' ? 0 : norm == 'rms' ? 1 : 2", c_type = "int",
            constant = function(problem) return problem.norm and NORMS[problem.norm] end,
        },
    },
    requires = {
        { holds = "rotary % 2 == 0 && rotary <= head_size", message = "rotary={rotary} is not an even number up to head_size={head_size}" },
        aligned_rows("new_v"),
    },
}

-- One model has either order of pairs, by the format of its file.
local function other_pairs(problem)
    local order = rawget(problem, "pairs")
    return order and { pairs = order == "halves" and "neighbours" or "halves" }
end

local function similar(problem)
    return changes.combine(problem, { other_pairs, changes.other_launch, changes.round_batch })
end

local declarations = {}

---@param options {attends: boolean?, appends: boolean?} whether the op attends to the cache, and whether it adds a position to it
---@return table op the declarations of its schema
function declarations.of(options)
    local parts = { cache_part(options) }
    parts[#parts + 1] = options.attends and SOFTMAX_PART or nil
    parts[#parts + 1] = options.appends and ROPE_PART or nil
    local op = { keys = {}, sizes = {}, scalars = {}, operands = {}, derived = {}, requires = {}, similar = similar }
    for _, part in ipairs(parts) do
        for field, list in pairs(part) do
            util.extend(op[field], list)
        end
    end
    return op
end

---@param caches integer the rows times the kv heads
---@return integer splits the most that the workspace has room for
---@return integer mergers the most blocks that may do nothing but merge them
function declarations.most_blocks(caches)
    return math.min(MOST_SPLITS, util.ceil_div(ENOUGH_BLOCKS, caches)), caches <= FEW_CACHES and MOST_MERGERS or 0
end

return declarations
