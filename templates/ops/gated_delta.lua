-- Qwen3.5's linear attention, from its projections to the input of its last one. For each token and each value head:
--
--     q, k, v = silu of a causal convolution over the last four tokens' qkv, and then q and k have length 1
--     S = exp(-rate · softplus(a + a_bias)) · S
--     S = S + k · sigmoid(b) · (v - Sᵀk)ᵀ
--     y = gain · rms_norm(Sᵀq / sqrt(key_size)) · silu(z)
--
-- A sequence's state lies in the pool of its first page. Its rows are taken in their order, and position 0 starts from zeros.
local reference = require("pieces.delta.reference")
local schema = require("core.schema")

local MOST_EXAMPLE_STATES = 1 << 22 -- elements, which bounds the time that checking takes
local TOLERANCES = { bf16 = 2.5e-3, f16 = 4e-4 }
local PER_HEAD, VALUES = { "batch", "heads" }, { "batch", "heads * value_size" }

local function constant(name, type, shape)
    return { name = name, access = "read", type = type, shape = shape, layout = "dense", early = true }
end

local function state(name, type, shape, tolerance)
    return { name = name, access = "update", type = type, shape = shape, layout = "dense", early = true, tolerance = tolerance }
end

return {
    summary = "the gated delta rule with its convolution and its gated norm, for one token a row",
    draws = 3, fill = reference.fill, reference = reference.run,
    keys = {
        { name = "heads", kind = "dimension" },
        { name = "key_heads", kind = "dimension" },
        { name = "key_size", kind = "dimension" },
        { name = "value_size", kind = "dimension" },
        schema.BATCH,
        { name = "dtype", kind = "format" },
        schema.LAUNCH,
        -- As in GGUF files, head h has the key head h % key_heads, and `rates` are negated. In Transformers neighbouring heads share
        -- a key head, and `rates` are logarithms.
        { name = "gguf", kind = "flag" },
    },
    sizes = {
        { name = "row_pages", example = 1 },
        { name = "pools", example = ("batch * heads * key_size * value_size <= %d ? batch : 1 + %d / (heads * key_size * value_size)")
            :format(MOST_EXAMPLE_STATES, MOST_EXAMPLE_STATES) },
    },
    scalars = { { name = "epsilon", type = "f32", default = 1e-6, least = 0 } },
    operands = {
        { name = "qkv", access = "read", type = "dtype", shape = { "batch", "channels" } },
        { name = "z", access = "read", type = "dtype", shape = VALUES },
        { name = "a", access = "read", type = "dtype", shape = PER_HEAD },
        { name = "b", access = "read", type = "dtype", shape = PER_HEAD },
        constant("taps", "f32", { "channels", "4" }),
        constant("rates", "f32", { "heads" }),
        constant("a_bias", "f32", { "heads" }),
        constant("gain", "f32", { "value_size" }),
        { name = "lengths", access = "read", type = "i32", shape = { "batch" }, early = true },
        { name = "pages", access = "read", type = "i32", shape = { "batch", "row_pages" }, early = true },
        state("states", "f32", { "pools", "heads", "key_size", "value_size" }, 2e-5),
        -- Each head has its own copy of its channels of the last three tokens, the oldest first.
        state("recent", "dtype", { "pools", "heads", "3", "2 * key_size + value_size" }, 0),
        -- How many tokens each state has taken. A row that does not follow them sets bad_index, unless that is 0.
        state("taken", "i32", { "pools", "heads" }, 0),
        {
            name = "y", access = "write", type = "dtype", shape = VALUES,
            tolerance = function(problem) return TOLERANCES[problem.dtype] end,
        },
        { name = "bad_index", access = "update", type = "i32", shape = { "1" }, layout = "dense", optional = true, tolerance = 0 },
    },
    derived = { { name = "channels", is = "2 * key_heads * key_size + heads * value_size" } },
    requires = {
        { holds = "dtype == 'bf16' || dtype == 'f16'", message = "dtype={dtype} is neither bf16 nor f16" },
        { holds = "key_heads > 0 && heads % key_heads == 0", message = "heads={heads} is not a multiple of key_heads={key_heads}" },
        { holds = "heads <= 65535", message = "heads={heads} is above 65535", unsupported = true },
        { holds = "key_size >= 1 && key_size <= 128", message = "key_size={key_size} is not from 1 to 128", unsupported = true },
        {
            holds = "value_size >= 4 && value_size <= 128 && value_size % 4 == 0",
            message = "value_size={value_size} is not a multiple of 4 from 4 to 128", unsupported = true,
        },
        { holds = "row_pages >= 1", message = "a row needs at least one page" },
        { holds = "states.address % 16 == 0 && taps.address % 16 == 0", message = "states and taps must lie at multiples of 16 bytes" },
    },
    -- Each row's state is read and written.
    bytes = function(problem)
        local channels = problem.heads * (2 * problem.key_size + problem.value_size)
        return problem.batch * (8.0 * problem.heads * problem.key_size * problem.value_size + 14 * channels)
    end,
}
