-- Qwen1.5-MoE and Qwen2-MoE: Qwen2 with experts, and a shared one beside them.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")
local gguf = require("pieces.model.gguf")
local qwen = require("pieces.model.qwen")

return decoder({
    contract = 1,
    gguf_architecture = "qwen2moe",
    defaults = merge(qwen.DEFAULTS, {
        hidden_size = 2048, intermediate_size = 5632, num_hidden_layers = 24, num_attention_heads = 16, num_key_value_heads = 16,
    }),
    biases = function(settings) return { qkv = settings:flag("qkv_bias", true) } end,
    read_experts = function(settings)
        local experts = qwen.read_experts(settings, { count = 60, top_k = 4, inner = 1408 })
        return experts and merge(experts, { shared_inner = settings:size("shared_expert_intermediate_size", 5632) })
    end,
    read_config = function(settings, model)
        model.windows = config.windows(settings, model.layers, qwen.window(settings), function(layer)
            return layer % 2 == 0 and layer < settings:count("max_window_layers", 28)
        end)
    end,
    -- The first files lack both widths, and had an MLP's worth of experts chosen.
    read_gguf = function(metadata, model)
        model.experts = gguf.experts(metadata, model.inner // metadata:size("expert_used_count"), {
            renormalize = false, shared_inner = metadata:size("expert_shared_feed_forward_length", model.inner),
        })
    end,
})
