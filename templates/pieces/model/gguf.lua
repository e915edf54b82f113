-- What most architectures read from a GGUF file's metadata in the same way, as llama.cpp does.
local rope = require("pieces.model.rope")

local MOST_LAYERS, MOST_SIZE = 1024, 1 << 30

local gguf = {}

---Keys of an architecture that change nothing in a step.
gguf.HARMLESS = { "vocab_size", "pooling_type", "tensor_data_layout", "rope.scaling.finetuned" }

---A size that a file gives once, or for each layer.
---@param metadata Settings
---@param key string
---@param layers integer
---@param default integer?
---@return integer[] sizes from layer 0
function gguf.each_layer(metadata, key, layers, default)
    local sizes = {}
    local listed = type(metadata:value(key)) == "table" and metadata:positives(key, layers)
    for layer = 0, layers - 1 do
        sizes[layer] = not listed and metadata:size(key, default) or listed[layer + 1] <= MOST_SIZE and math.tointeger(listed[layer + 1])
            or metadata:refuse(key, "must list whole numbers up to 2^30")
    end
    return sizes
end

---@param metadata Settings the keys of the architecture
---@param traits Traits
---@return Sizes sizes where layers differ, those of the first
function gguf.sizes(metadata, traits)
    local embedding = metadata.file.tensors["token_embd.weight"] or metadata.file.refuse("the tensor token_embd.weight is missing")
    local drafts = metadata:count("nextn_predict_layers", 0)
    local sizes = {
        vocabulary = embedding.shape[1] or 0, width = metadata:size("embedding_length"), heads = metadata:size("attention.head_count"),
        layers = metadata:size("block_count") - drafts, draft_layers = drafts > 0,
    }
    if sizes.layers < 1 or sizes.layers > MOST_LAYERS then
        metadata:refuse("block_count", sizes.layers < 1 and "leaves only layers that draft" or "is beyond the limit of %d", MOST_LAYERS)
    end
    local function first(key, default)
        return traits.layers_differ and gguf.each_layer(metadata, key, sizes.layers, default)[0] or metadata:size(key, default)
    end
    sizes.inner = first("feed_forward_length", traits.defaults.intermediate_size == false and 1 or nil)
    sizes.kv_heads = first("attention.head_count_kv", sizes.heads)
    sizes.head_size = metadata:size("attention.key_length", sizes.width // sizes.heads)
    metadata:allow_only("attention.value_length", sizes.head_size, "values of another size than the keys")
    return sizes
end

---@param metadata Settings
---@param inner integer? of an expert, unless the file gives it
---@param others table the other fields
---@return Experts
function gguf.experts(metadata, inner, others)
    return merge({
        count = metadata:size("expert_count"), top_k = metadata:size("expert_used_count"),
        inner = metadata:size("expert_feed_forward_length", inner),
    }, others)
end

---The window of each layer, or 0 for none.
---@param metadata Settings
---@param layers integer
---@param window integer unless the file has its own
---@param period integer? unless the file has its own: the last of so many layers does not slide. Without one, all do.
---@return integer[] windows from layer 0
function gguf.windows(metadata, layers, window, period)
    local key, windows = "attention.sliding_window_pattern", {}
    local pattern = metadata:value(key)
    if type(pattern) ~= "table" then
        period, pattern = metadata:count(key, period or 0), nil
    elseif #pattern ~= layers then
        metadata:refuse(key, "must say of each of the %d layers whether it slides", layers)
    end
    window = metadata:count("attention.sliding_window", window)
    for layer = 0, layers - 1 do
        local listed = pattern and pattern[layer + 1]
        local slides = listed and listed ~= 0 or not pattern and (period == 0 or (layer + 1) % period > 0)
        windows[layer] = slides and window or 0
    end
    return windows
end

---@param metadata Settings
---@param model Decoder
---@return integer rotary how many of a head's values turn
function gguf.rotary(metadata, model)
    local rotary = metadata:size("rope.dimension_count", model.head_size)
    if rotary > model.head_size or rotary % 2 == 1 then
        metadata:refuse("rope.dimension_count", "is %d, but must be even and at most a head's %d values", rotary, model.head_size)
    end
    return rotary
end

-- The scalings of Llama 3 and LongRoPE are not among the metadata: the file has tensors of divisors for them.
local function choose_divisors(metadata, model, original)
    if not (metadata:has_tensor("rope_factors_long.weight") or metadata:has_tensor("rope_factors_short.weight")) then
        return metadata:has_tensor("rope_freqs.weight") and "rope_freqs.weight"
    end
    local set = rope.choose_longrope(model, original)
    model.spare_tensor = ("rope_factors_%s.weight"):format(set == "long" and "short" or "long")
    return ("rope_factors_%s.weight"):format(set)
end

---@param metadata Settings
---@param model Decoder
---@param truncate boolean whether YaRN's ramp starts and ends at whole pairs
---@return Rope
function gguf.rope(metadata, model, truncate)
    local theta, rotary = metadata:positive("rope.freq_base", 10000), gguf.rotary(metadata, model)
    local kind = metadata:text("rope.scaling.type") or "linear"
    local factor = metadata:number_or_none("rope.scaling.factor") or metadata:number_or_none("rope.scale_linear") or 0
    local original = metadata:size("rope.scaling.original_context_length", model.positions)
    factor = kind ~= "none" and factor > 1e-30 and factor or 1
    if kind ~= "none" and kind ~= "linear" and kind ~= "longrope" and kind ~= "yarn" then
        metadata:refuse("rope.scaling.type", "is '%s', but a step has only none, linear, longrope and yarn", kind:sub(1, 40))
    end
    local made = kind ~= "yarn" and rope.linear(theta, rotary, factor) or rope.yarn(theta, rotary, {
        factor = factor, original = original, truncate = truncate, amplitude = rope.yarn_amplitude(factor),
        fast = metadata:positive("rope.scaling.yarn_beta_fast", 32), slow = metadata:positive("rope.scaling.yarn_beta_slow", 1),
    })
    made.amplitude = made.amplitude * metadata:positive("rope.scaling.attn_factor", 1)
    made.divisors = choose_divisors(metadata, model, original)
    return made
end

return gguf
