-- Qwen3.5's language model. Three layers of four have the gated delta rule in place of attention. The others have QK-norm, RoPE on a
-- part of each head, and a gate on each head's result. For text, its RoPE over three axes is the plain one.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")

local TAPS, PERIOD = 4, 4

local TENSOR_NAMES = {
    delta_qkv = "linear_attn.in_proj_qkv", delta_z = "linear_attn.in_proj_z", delta_a = "linear_attn.in_proj_a",
    delta_b = "linear_attn.in_proj_b", delta_o = "linear_attn.out_proj", delta_norm = "linear_attn.norm", taps = "linear_attn.conv1d",
    rates = "linear_attn.A_log", a_bias = "linear_attn.dt_bias",
}
local GGUF_NAMES = {
    delta_qkv = "attn_qkv", delta_z = "attn_gate", delta_a = "ssm_alpha", delta_b = "ssm_beta", delta_o = "ssm_out",
    delta_norm = "ssm_norm", taps = "ssm_conv1d", rates = "ssm_a", a_bias = "ssm_dt.bias", mlp_norm = "post_attention_norm",
}

local function place_delta(model, delta, is_linear)
    model.by_layer = {}
    for layer = 0, model.layers - 1 do
        model.by_layer[layer] = { delta = is_linear(layer) and delta or nil }
    end
end

local function read_layers(settings, model)
    local period = settings:size("full_attention_interval", PERIOD)
    local types = config.layer_types(settings, model.layers, "linear_attention", function(layer) return (layer + 1) % period > 0 end)
    place_delta(model, {
        heads = settings:size("linear_num_value_heads", 32), key_heads = settings:size("linear_num_key_heads", 16),
        key_size = settings:size("linear_key_head_dim", 128), value_size = settings:size("linear_value_head_dim", 128),
    }, function(layer) return types[layer] end)
end

local function read_config(settings, model)
    settings:allow_only("linear_conv_kernel_dim", TAPS, "a convolution over another number of tokens than 4")
    if model.activation ~= "silu" then
        settings:refuse("hidden_act", "must be silu, which is the only one that the gated delta rule has")
    end
    model.windows = {}
end

local function read_gguf(metadata, model)
    metadata:allow_only("ssm.conv_kernel", TAPS, "a convolution over another number of tokens than 4")
    metadata:value("rope.dimension_sections") -- of the three axes
    model.gain_offset = -1 -- the converter stores 1 + w, whose small part 16 bits would lose
    local period, heads = metadata:size("full_attention_interval", PERIOD), metadata:size("ssm.time_step_rank")
    place_delta(model, {
        heads = heads, key_heads = metadata:size("ssm.group_count"), key_size = metadata:size("ssm.state_size"),
        value_size = metadata:size("ssm.inner_size") // heads,
    }, function(layer) return (layer + 1) % period > 0 end)
end

---@param own table the fields of the architecture, and those of its `defaults` that are its own. Its `read_gguf` adds to the common one.
---@return Architecture
return function(own)
    return decoder(merge(own, {
        defaults = merge({
            vocab_size = 248320, num_attention_heads = 16, head_dim = 256, max_position_embeddings = 32768, partial_rotary_factor = 0.25,
        }, own.defaults),
        norm = "rms1p", qk_norm = true, gated_heads = true, partial_rotary = true, rope_axes = true,
        tensor_names = TENSOR_NAMES, gguf_names = GGUF_NAMES, biases = config.attention_biases,
        read_layers = read_layers, read_config = read_config,
        read_gguf = function(metadata, model)
            read_gguf(metadata, model)
            return own.read_gguf and own.read_gguf(metadata, model)
        end,
    }))
end
