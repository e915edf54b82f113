-- What most architectures read from a config.json in the same way, as Transformers 5 does.
local rope = require("pieces.model.rope")

local MOST_LAYERS = 1024
local ACTIVATIONS = { silu = "silu", swish = "silu", gelu = "gelu", gelu_new = "gelu_tanh", gelu_pytorch_tanh = "gelu_tanh" }
local DTYPES = { bfloat16 = "bf16", float16 = "f16", float32 = "f32" }

local config = {}

---Transformers takes either name of each pair.
config.OTHER_NAMES = {
    hidden_size = "n_embd", num_hidden_layers = "n_layer", num_attention_heads = "n_head", num_local_experts = "num_experts",
    dtype = "torch_dtype",
}

---@class Sizes
---@field vocabulary integer
---@field width integer of the residual stream
---@field inner integer? of the MLP
---@field layers integer
---@field heads integer
---@field kv_heads integer
---@field head_size integer
---@field draft_layers boolean? a GGUF file has more layers, which only draft further tokens

---@param settings Settings
---@param defaults table<string, any> of the architecture's configuration class, by key; `intermediate_size` is false if it has none
---@return Sizes
function config.sizes(settings, defaults)
    local sizes = {
        vocabulary = settings:size("vocab_size", defaults.vocab_size),
        width = settings:size("hidden_size", defaults.hidden_size),
        inner = defaults.intermediate_size ~= false and settings:size("intermediate_size", defaults.intermediate_size) or nil,
        layers = settings:size("num_hidden_layers", defaults.num_hidden_layers),
        heads = settings:size("num_attention_heads", defaults.num_attention_heads),
    }
    sizes.kv_heads = settings:size_or_none("num_key_value_heads", defaults.num_key_value_heads) or sizes.heads
    sizes.head_size = settings:size_or_none("head_dim", defaults.head_dim) or sizes.width // sizes.heads
    if sizes.layers > MOST_LAYERS then
        settings:refuse("num_hidden_layers", "is beyond the limit of %d", MOST_LAYERS)
    end
    return sizes
end

---@param settings Settings
---@return {qkv: boolean, o: boolean}
function config.attention_biases(settings)
    local given = settings:flag("attention_bias")
    return { qkv = given, o = given }
end

---@param settings Settings
---@param defaults {count: integer, top_k: integer}
---@param others table the other fields
---@return Experts
function config.experts(settings, defaults, others)
    local count, top_k = settings:size("num_local_experts", defaults.count), settings:size("num_experts_per_tok", defaults.top_k)
    return merge({ count = count, top_k = top_k }, others)
end

---The settings that have `key`: those of the language model, or else the outer ones of a model that also sees or hears.
---@param settings Settings
---@param key string
---@return Settings
function config.holder(settings, key)
    return settings:value(key) == nil and settings:under("") or settings
end

---@param settings Settings
---@param defaults table<string, any>
---@return string glu as `linear` names it
function config.activation(settings, defaults)
    local key = defaults.hidden_activation and "hidden_activation" or "hidden_act"
    local name = settings:text(key) or defaults[key]
    return ACTIVATIONS[name] or settings:refuse(key, "is '%s', but a step has only silu, gelu and gelu_pytorch_tanh", name:sub(1, 40))
end

---@param settings Settings
---@return string type in which the checkpoint is stored
function config.dtype(settings)
    local holder = config.holder(settings, "dtype")
    local name = holder:text("dtype") or "bfloat16"
    return DTYPES[name] or holder:refuse("dtype", "is '%s', and not bfloat16, float16 or float32", name:sub(1, 40))
end

---Which layers are of the one type that the architecture has beside full_attention. `layer_types` decides, or without it `usually`.
---@param settings Settings
---@param layers integer
---@param other string
---@param usually fun(layer: integer): boolean?
---@return boolean[] from layer 0
function config.layer_types(settings, layers, other, usually)
    local types, is_other = settings:value("layer_types"), {}
    if types ~= nil and (type(types) ~= "table" or #types ~= layers) then
        settings:refuse("layer_types", "must list the type of each of the %d layers", layers)
    end
    for layer = 0, layers - 1 do
        local kind = types and types[layer + 1] or usually(layer) and other or "full_attention"
        if kind ~= "full_attention" and kind ~= other then
            settings:refuse("layer_types", "has '%s', but a step has only full_attention and %s", tostring(kind):sub(1, 40), other)
        end
        is_other[layer] = kind == other
    end
    return is_other
end

---The window of each layer, or 0 for none. `layer_types` decides which layers slide, or without it `slides`.
---@param settings Settings
---@param layers integer
---@param window integer?
---@param slides (fun(layer: integer): boolean)?
---@return integer[] windows from layer 0
function config.windows(settings, layers, window, slides)
    local windows = {}
    local types = config.layer_types(settings, layers, "sliding_attention", function(layer) return window and slides(layer) end)
    for layer = 0, layers - 1 do
        if types[layer] and not window then
            settings:refuse("layer_types", "has sliding_attention, but the model has no sliding_window in use")
        end
        windows[layer] = types[layer] and window or 0
    end
    return windows
end

local function read_yarn(parameters, theta, rotary, original, model)
    local factor = parameters:positive("factor", model.positions / original)
    local weight, weight_of_all = parameters:number_or_none("mscale") or 0, parameters:number_or_none("mscale_all_dim") or 0
    local usual = weight > 0 and weight_of_all > 0 and rope.yarn_amplitude(factor, weight) / rope.yarn_amplitude(factor, weight_of_all)
    return rope.yarn(theta, rotary, {
        factor = factor, original = original, fast = parameters:positive("beta_fast", 32), slow = parameters:positive("beta_slow", 1),
        truncate = parameters:flag("truncate", true),
        amplitude = parameters:positive("attention_factor", usual or rope.yarn_amplitude(factor)),
    })
end

local function read_llama3(parameters, theta, rotary, original)
    local low, high = parameters:positive("low_freq_factor"), parameters:positive("high_freq_factor")
    if high <= low then
        parameters:refuse("high_freq_factor", "must be above low_freq_factor")
    end
    return rope.llama3(theta, rotary, { factor = parameters:positive("factor"), original = original, low = low, high = high })
end

local function read_longrope(parameters, theta, rotary, original, model)
    local factor = parameters:positive("factor", model.positions / original)
    local usual = factor > 1 and math.sqrt(1 + math.log(factor) / math.log(math.max(original, 2))) or 1
    local factors = { short = parameters:positives("short_factor", rotary // 2), long = parameters:positives("long_factor", rotary // 2) }
    return rope.by_pair(theta, factors[rope.choose_longrope(model, original)], parameters:positive("attention_factor", usual))
end

local function read_proportional(parameters, theta, rotary)
    local share = parameters:positive("partial_rotary_factor", 1)
    return share <= 1 and rope.proportional(theta, rotary, share, parameters:positive("factor", 1))
        or parameters:refuse("partial_rotary_factor", "must be at most 1")
end

local SCALINGS = {
    default = function(_, theta, rotary) return rope.linear(theta, rotary) end,
    linear = function(parameters, theta, rotary) return rope.linear(theta, rotary, parameters:positive("factor")) end,
    llama3 = read_llama3,
    longrope = read_longrope,
    proportional = read_proportional,
    yarn = read_yarn,
}

local function read_rotary(settings, parameters, model)
    local holder = parameters and parameters:value("partial_rotary_factor") ~= nil and parameters or settings
    local share = holder:positive("partial_rotary_factor", model.defaults.partial_rotary_factor or 1)
    local rotary = math.floor(model.head_size * math.min(share, 2))
    if share ~= 1 and not model.partial_rotary then
        holder:refuse("partial_rotary_factor", "is %g, but this architecture turns whole heads", share)
    elseif share ~= 1 and (share > 1 or rotary == 0 or rotary % 2 == 1) then
        holder:refuse("partial_rotary_factor", "gives %d of a head's %d values, but they turn in pairs", rotary, model.head_size)
    end
    return rotary
end

---`rope_scaling` and `rope_parameters` are the older and the newer name of the same object.
---@param settings Settings
---@return Settings?
function config.rope_parameters(settings)
    local older, newer = settings:object("rope_scaling"), settings:object("rope_parameters")
    return older or newer
end

---@param settings Settings
---@param parameters Settings? the object that describes this RoPE
---@param model Decoder
---@param theta number unless the object has its own
---@return Rope
function config.rope(settings, parameters, model, theta)
    if not parameters then
        return rope.linear(theta, read_rotary(settings, nil, model))
    end
    local key = parameters:value("rope_type") == nil and "type" or "rope_type"
    local kind = parameters:text(key) or "default"
    local rotary = kind == "proportional" and model.head_size or read_rotary(settings, parameters, model)
    local read = SCALINGS[model.rope_names[kind] or kind]
        or parameters:refuse(key, "is '%s', but a step has only default, linear, llama3, longrope, proportional and yarn", kind:sub(1, 40))
    local inner = parameters:size_or_none("original_max_position_embeddings")
    local original = settings:size_or_none("original_max_position_embeddings", model.defaults.original_max_position_embeddings)
        or inner or model.positions
    local made = read(parameters, parameters:positive("rope_theta", theta), rotary, original, model)
    parameters:refuse_unread({ "type", "finetuned", table.unpack(model.rope_axes and { "mrope_section", "mrope_interleaved" } or {}) })
    return made
end

return config
