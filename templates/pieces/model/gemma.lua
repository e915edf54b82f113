-- What Gemma 2 and Gemma 3 share: gains of 1 + w, a norm on either side of attention and of the MLP, a scaled embedding, and a
-- window in most layers.
local config = require("pieces.model.config")
local gguf = require("pieces.model.gguf")

local gemma = {}

gemma.DEFAULTS = {
    hidden_size = 2304, intermediate_size = 9216, num_hidden_layers = 26, num_attention_heads = 8, num_key_value_heads = 4,
    head_dim = 256, hidden_activation = "gelu_pytorch_tanh", tie_word_embeddings = true,
}

gemma.TRAITS = {
    norm = "rms1p", post_norms = true,
    tensor_names = {
        o_norm = "post_attention_layernorm", mlp_norm = "pre_feedforward_layernorm", down_norm = "post_feedforward_layernorm",
    },
    biases = config.attention_biases,
}

---@param settings Settings
---@param key string
---@param default number?
---@return number? cap nil for none
function gemma.cap(settings, key, default)
    local cap = settings:number_or_none(key, default)
    return cap ~= 0 and cap or nil
end

---@param settings Settings
---@param model Decoder
---@param period integer the last of so many layers has no window
function gemma.read_config(settings, model, period)
    model.embedding_factor = math.sqrt(model.width)
    model.scale = settings:positive("query_pre_attn_scalar", 256) ^ -0.5
    model.windows = config.windows(settings, model.layers, settings:size_or_none("sliding_window", 4096), function(layer)
        return (layer + 1) % period > 0
    end)
end

---A GGUF file does not hold the scale of the scores. It is the usual one, but for the model of 27B.
---@param metadata Settings
---@param model Decoder
---@param own {window: integer, period: integer, layers_at_27b: integer}
function gemma.read_gguf(metadata, model, own)
    model.activation, model.embedding_factor = "gelu_tanh", math.sqrt(model.width)
    model.gain_offset = -1 -- the converter stores 1 + w, whose small part 16 bits would lose
    model.dtype = "bf16" -- the residual stream outgrows f16
    model.scale = model.layers == own.layers_at_27b and math.max(model.width // model.heads, 1) ^ -0.5 or nil
    model.windows = gguf.windows(metadata, model.layers, own.window, own.period)
end

return gemma
