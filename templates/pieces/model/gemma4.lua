-- Gemma 4's language model. Beyond Gemma 3 it has plain gains, longer heads in the layers with no window, a norm on the values, and a
-- factor at the end of each layer. Its sizes may add inputs for each layer, layers that share an earlier one's cache, keys that are
-- also the values, and experts beside the MLP.
local attention = require("pieces.blocks.attention")
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")
local gemma = require("pieces.model.gemma")
local gguf = require("pieces.model.gguf")
local mlp = require("pieces.blocks.mlp")
local mlp_and_experts = require("pieces.blocks.mlp_and_experts")
local per_layer_inputs = require("pieces.blocks.per_layer_inputs")
local rope = require("pieces.model.rope")

local PERIOD, FULL_HEAD_SIZE, FULL_THETA, SLIDING_THETA, FULL_TURNING = 6, 512, 1000000, 10000, 0.25
local UNUSED_IF_SHARED = { "k", "v", "k_norm" }

local TENSOR_NAMES = merge(gemma.TRAITS.tensor_names, {
    layer_factor = "layer_scalar", layer_embedding = "^embed_tokens_per_layer", layer_projection = "^per_layer_model_projection",
    layer_projection_norm = "^per_layer_projection_norm", input_gate = "per_layer_input_gate", input_projection = "per_layer_projection",
    input_projection_norm = "post_per_layer_input_norm", router = "router.proj", router_scale = "router.scale",
    expert_gains = "router.per_expert_scale", mlp_end_norm = "post_feedforward_layernorm_1", experts_norm = "pre_feedforward_layernorm_2",
    experts_end_norm = "post_feedforward_layernorm_2", experts_gate_up = "experts.gate_up_proj", experts_down = "experts.down_proj",
    expert_gate = "experts.%d.gate_proj", expert_up = "experts.%d.up_proj", expert_down = "experts.%d.down_proj",
})
local GGUF_NAMES = {
    layer_factor = "layer_output_scale", layer_embedding = "per_layer_token_embd", layer_projection = "per_layer_model_proj",
    layer_projection_norm = "per_layer_proj_norm", input_gate = "inp_gate", input_projection = "proj", input_projection_norm = "post_norm",
    router_scale = "ffn_gate_inp.scale", expert_gains = "ffn_down_exps.scale", mlp_end_norm = "post_ffw_norm_1",
    experts_norm = "pre_ffw_norm_2", experts_end_norm = "post_ffw_norm_2",
}

-- Each of the last layers shares the cache of the last earlier layer that has the same window.
local function share_caches(settings, key, model)
    local first, lenders = model.layers - settings:count(key, 0), {}
    for layer = 0, model.layers - 1 do
        local own, window = model.by_layer[layer], model.windows[layer]
        if layer < first then
            lenders[window] = layer
        else
            own.cache_of = lenders[window] or settings:refuse(key, "leaves layer %d no earlier cache of its kind to share", layer)
            local lender = model.by_layer[own.cache_of]
            own.kv_heads, own.unused, lender.lends_cache = lender.kv_heads, UNUSED_IF_SHARED, true
            if own.head_size ~= lender.head_size then
                settings:refuse(key, "has layer %d share a cache whose heads have another size", layer)
            end
        end
    end
end

local function choose_blocks(model)
    model.scale, model.embedding_factor, model.prepare = 1, math.sqrt(model.width), model.per_layer and per_layer_inputs.prepare
    model.last_norm = model.per_layer and "input_projection_norm" or "down_norm"
    model.blocks = { attention, model.experts and mlp_and_experts or mlp, model.per_layer and per_layer_inputs }
end

-- Older configs give the sizes of the layers with no window. Newer ones list the layers that differ, by their numbers.
local function read_heads(settings, model, layer, listed)
    if listed then
        local own = listed[layer]
        local size, count = own and own:size("head_dim", model.head_size), own and own:size("num_key_value_heads", model.kv_heads)
        if own then
            own:refuse_unread({})
        end
        return size or model.head_size, count or model.kv_heads
    elseif model.windows[layer] > 0 then
        return model.head_size, model.kv_heads
    end
    local count = settings:flag("attention_k_eq_v") and settings:size_or_none("num_global_key_value_heads")
    return settings:size("global_head_dim", FULL_HEAD_SIZE), count or model.kv_heads
end

local function listed_layers(settings)
    local all, listed = settings:object("per_layer_config"), {}
    for _, key in ipairs(all and all.keys or {}) do
        listed[math.tointeger(tonumber(key)) or all:refuse(key:sub(1, 40), "is not the number of a layer")] = all:object(key)
    end
    return settings:raw("per_layer_config") ~= nil and listed
end

local function read_rope(settings, model, slides)
    local by_type = settings:object("rope_parameters")
    local parameters = by_type and by_type:object(slides and "sliding_attention" or "full_attention")
    if by_type or slides then
        return config.rope(settings, parameters, model, slides and SLIDING_THETA or FULL_THETA)
    end
    return rope.proportional(FULL_THETA, model.head_size, FULL_TURNING, 1)
end

local function read_layers(settings, model)
    model.windows = config.windows(settings, model.layers, settings:size("sliding_window", model.defaults.sliding_window), function(layer)
        return (layer + 1) % PERIOD > 0
    end)
    model.windows[model.layers - 1], model.by_layer = 0, {} -- whatever the config says, as in Transformers
    local listed = listed_layers(settings)
    for layer = 0, model.layers - 1 do
        local head_size, kv_heads = read_heads(settings, model, layer, listed)
        local keys_are_values = model.windows[layer] == 0 and settings:flag("attention_k_eq_v")
        model.by_layer[layer] = { head_size = head_size, kv_heads = kv_heads, keys_are_values = keys_are_values }
    end
    share_caches(settings, "num_kv_shared_layers", model)
    for _, own in pairs(settings:flag("use_double_wide_mlp") and model.by_layer or {}) do
        own.inner = own.cache_of and 2 * model.inner
    end
    local is_null = settings:raw("hidden_size_per_layer_input") == settings.file.null
    local width = is_null and 0 or settings:count("hidden_size_per_layer_input", model.defaults.hidden_size_per_layer_input)
    model.per_layer = width > 0 and { width = width, vocabulary = settings:size("vocab_size_per_layer_input", 262144) } or nil
end

local function read_config(settings, model)
    for layer, own in pairs(model.by_layer) do
        own.rope = read_rope(settings, merge(model, own), model.windows[layer] > 0)
    end
    model.rope, model.logit_softcap = model.by_layer[0].rope, gemma.cap(settings, "final_logit_softcapping")
    choose_blocks(model)
end

local function read_experts(settings)
    return settings:flag("enable_moe_block") and {
        count = settings:size("num_experts"), top_k = settings:size("top_k_experts"), beside_mlp = true,
        inner = settings:size("moe_intermediate_size", settings:size_or_none("expert_intermediate_size")),
    } or nil
end

local function read_gguf_layers(metadata, model)
    local sliding_size = metadata:size("attention.key_length_swa", model.head_size)
    metadata:allow_only("attention.value_length_swa", sliding_size, "values of another size than the keys")
    metadata:allow_only("rope.dimension_count_swa", sliding_size, "RoPE on a part of each head")
    local sliding = { head_size = sliding_size, rope = rope.linear(metadata:positive("rope.freq_base_swa", SLIDING_THETA), sliding_size) }
    local inners = gguf.each_layer(metadata, "feed_forward_length", model.layers)
    model.windows, model.by_layer = gguf.windows(metadata, model.layers, 0, PERIOD), {}
    for layer, kv_heads in pairs(gguf.each_layer(metadata, "attention.head_count_kv", model.layers, model.heads)) do
        model.by_layer[layer] = merge(model.windows[layer] > 0 and sliding or { head_size = model.head_size }, {
            kv_heads = kv_heads, inner = inners[layer], keys_are_values = not metadata:has_tensor(("blk.%d.attn_v.weight"):format(layer)),
        })
    end
    share_caches(metadata, "attention.shared_kv_layers", model)
end

local function read_gguf(metadata, model)
    model.activation, model.dtype = "gelu_tanh", "bf16" -- the residual stream outgrows f16
    read_gguf_layers(metadata, model)
    local width, embeddings = metadata:count("embedding_length_per_layer_input", 0), metadata.file.tensors["per_layer_token_embd.weight"]
    model.per_layer = width > 0 and { width = width, vocabulary = embeddings and embeddings.shape[1] or model.vocabulary } or nil
    model.experts = metadata:count("expert_count", 0) > 0 and gguf.experts(metadata, model.inner, {}) or nil
    metadata:value("expert_feed_forward_length") -- which some dense files have too
    model.logit_softcap = gemma.cap(metadata, "final_logit_softcapping")
    choose_blocks(model)
end

---@param own table the fields of the architecture, and those of its `defaults` that are its own
---@return Architecture
return function(own)
    return decoder(merge(own, {
        defaults = merge(gemma.DEFAULTS, { vocab_size = 262144, num_hidden_layers = 30 }, own.defaults),
        qk_norm = true, value_norm = true, post_norms = true, stacked_experts = true, layers_differ = true,
        tensor_names = TENSOR_NAMES, gguf_names = GGUF_NAMES, biases = config.attention_biases,
        read_experts = read_experts, read_layers = read_layers, read_config = read_config, read_gguf = read_gguf,
    }))
end
