-- The block of attention, in three launches: norm + qkv; attention, with QK-norm, RoPE and the write to the cache; o + residual.
local Stack = require("pieces.model.stack")

local attention = {}

-- Some columns of an activation, as heads of this layer's size. `first` counts heads too.
local function heads(writer, name, of, first, count)
    local size = writer.model.head_size
    return writer.program:view(name, of, first * size, { "rows", count, size })
end

local function divisors(writer, rope)
    local source = rope.divisors and writer.checkpoint:take(rope.divisors, { #rope.frequencies })
    return source and writer.program:weight("divisors", "f32", { source }, {})
end

local function sinks(writer)
    local source = writer.checkpoint:take(writer.checkpoint:parameter("sinks", writer.layer), { writer.model.heads })
    return writer.program:weight(writer:own_name("sinks"), "f32", { source }, {})
end

-- Gives an activation with the heads' results side by side. `arguments` has q, new_k and new_v.
local function attend(writer, arguments)
    local model, program, size, rope = writer.model, writer.program, writer.model.head_size, writer.model.rope
    local y = writer:activation("attended", model.heads * size)
    local function cache(name)
        return program:tensor("cache", writer:own_name(name), model.dtype, { "pools", model.kv_heads, "capacity", size })
    end
    program:op("body", "attention", "rope_attention", {
        rotary = 2 * #rope.frequencies, pairs = model.pairs, norm = model.qk_norm and model.norm,
    }, merge({
        y = heads(writer, y .. ".heads", y, 0, model.heads),
        k = cache("keys"), v = cache("values"), lengths = "lengths", pages = "pages", bad_index = "bad_index", context = "context",
        frequencies = program:constant("frequencies", rope.frequencies),
        divisors = divisors(writer, rope), amplitude = rope.amplitude ~= 1 and rope.amplitude, sinks = model.sinks and sinks(writer),
        q_gain = model.qk_norm and writer:gain("q_norm", size), k_gain = model.qk_norm and writer:gain("k_norm", size),
        epsilon = model.qk_norm and model.epsilon, scale = model.scale, window = model.window, softcap = model.softcap,
    }, arguments))
    return y
end

---@type Block
function attention.write(writer)
    local model, width = writer.model, writer.model.width
    local q_width, kv_width = model.heads * model.head_size, model.kv_heads * model.head_size
    local input, qkv = writer:normed("attention_norm"), writer:activation("qkv", q_width + 2 * kv_width)
    writer:project(model.stacked and { writer:matrix("qkv", q_width + 2 * kv_width, width) } or Stack.join({
        writer:matrix("q", q_width, width), writer:matrix("k", kv_width, width), writer:matrix("v", kv_width, width),
    }, ""), input, qkv)
    writer:add_back("o", attend(writer, {
        q = heads(writer, "q", qkv, 0, model.heads),
        new_k = heads(writer, "new_k", qkv, model.heads, model.kv_heads),
        new_v = heads(writer, "new_v", qkv, model.heads + model.kv_heads, model.kv_heads),
    }), q_width)
end

return attention
