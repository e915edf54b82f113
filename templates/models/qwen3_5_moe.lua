-- Qwen3.5 with experts, and a shared one beside them.
local config = require("pieces.model.config")
local gguf = require("pieces.model.gguf")

return require("pieces.model.qwen3_5")({
    contract = 1,
    model_types = { "qwen3_5_moe", "qwen3_5_moe_text" },
    gguf_architecture = "qwen35moe",
    defaults = { hidden_size = 2048, intermediate_size = false, num_hidden_layers = 40, num_key_value_heads = 2 },
    stacked_experts = true,
    read_experts = function(settings)
        return config.experts(settings, { count = 256, top_k = 8 }, {
            inner = settings:size("moe_intermediate_size", 512), shared_inner = settings:size("shared_expert_intermediate_size", 512),
            renormalize = true,
        })
    end,
    read_gguf = function(metadata, model)
        local shared_inner = metadata:size("expert_shared_feed_forward_length")
        model.experts = gguf.experts(metadata, nil, { renormalize = true, shared_inner = shared_inner })
    end,
})
