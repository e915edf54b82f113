-- The block of attention, in three launches: norm + qkv; attention, with QK-norm, RoPE and the write to the cache; o + residual.
local Stack = require("pieces.model.stack")

local attention = {}

-- Some columns of an activation, as heads.
local function heads(writer, name, of, first, count, size)
    return writer.program:view(name, of, first, { "rows", count, size or writer.model.head_size })
end

local function divisors(writer, rope)
    local source = rope.divisors and writer.checkpoint:take(rope.divisors, { #rope.frequencies })
    return source and writer.program:weight("divisors", "f32", { source }, {})
end

-- The operands that give a layer's keys and values. `first` is where the new ones lie in `qkv`.
local function own_cache(writer, qkv, first)
    local model = writer.model
    local function cache(name)
        return writer.program:tensor("cache", writer:own_name(name), model.dtype, { "pools", model.kv_heads, "capacity", model.head_size })
    end
    local new_k = heads(writer, "new_k", qkv, first, model.kv_heads)
    return {
        k = cache("keys"), v = cache("values"), new_k = new_k, k_gain = model.qk_norm and writer:gain("k_norm", model.head_size),
        new_v = model.keys_are_values and new_k or heads(writer, "new_v", qkv, first + model.kv_heads * model.head_size, model.kv_heads),
    }
end

-- Gives an activation with the heads' results side by side.
local function attend(writer, q, cache)
    local model, program, size, rope = writer.model, writer.program, writer.model.head_size, writer.model.rope
    local y = writer:activation("attended", model.heads * size)
    program:op("body", "attention", "rope_attention", {
        rotary = 2 * #rope.frequencies, pairs = model.pairs, norm = model.qk_norm and model.norm,
        gated = model.gated_heads and 1, value_norm = model.value_norm and 1,
    }, merge(cache, {
        q = q, y = heads(writer, y .. ".heads", y, 0, model.heads),
        lengths = "lengths", pages = "pages", bad_index = "bad_index", context = "context",
        frequencies = program:constant("frequencies", rope.frequencies), divisors = divisors(writer, rope),
        amplitude = rope.amplitude ~= 1 and rope.amplitude, sinks = model.sinks and writer:floats("sinks", { model.heads }),
        q_gain = model.qk_norm and writer:gain("q_norm", size),
        epsilon = model.qk_norm and model.epsilon, scale = model.scale, window = model.window, softcap = model.softcap,
    }))
    return y
end

---The roles and the rows of a layer's matrices before attention.
---@param model Decoder with the fields of that layer
---@return {role: string, n: integer}[]
function attention.projections(model)
    local list = { { role = "q", n = model.heads * model.head_size * (model.gated_heads and 2 or 1) } }
    for _, role in ipairs(model.cache_of and {} or model.keys_are_values and { "k" } or { "k", "v" }) do
        table.insert(list, { role = role, n = model.kv_heads * model.head_size })
    end
    return model.stacked and { { role = "qkv", n = list[1].n + list[2].n + list[3].n } } or list
end

-- A layer that shares an earlier one's cache is given that layer's new key and value too, and writes the same bits there again.
---@type Block
function attention.write(writer)
    local model, input, matrices, width = writer.model, writer:normed("attention_norm"), {}, 0
    for i, own in ipairs(attention.projections(model)) do
        matrices[i], width = writer:matrix(own.role, own.n, model.width), width + own.n
    end
    local qkv = writer:activation(model.lends_cache and writer:own_name("projected") or "qkv", width)
    writer:project(Stack.join(matrices, ""), input, qkv)
    local query_size = model.head_size * (model.gated_heads and 2 or 1)
    local q = heads(writer, "q", qkv, 0, model.heads, query_size)
    writer.caches[writer.layer] = writer.caches[model.cache_of] or own_cache(writer, qkv, model.heads * query_size)
    writer:add_back("o", attend(writer, q, writer.caches[writer.layer]), model.heads * model.head_size)
end

return attention
