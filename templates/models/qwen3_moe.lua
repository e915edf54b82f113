-- Qwen3 with experts.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")
local gguf = require("pieces.model.gguf")
local qwen = require("pieces.model.qwen")

return decoder({
    contract = 1,
    gguf_architecture = "qwen3moe",
    defaults = merge(qwen.DEFAULTS, { hidden_size = 2048, intermediate_size = 6144, num_hidden_layers = 24, num_key_value_heads = 4 }),
    qk_norm = true,
    biases = config.attention_biases,
    read_experts = function(settings) return qwen.read_experts(settings, { count = 128, top_k = 8, inner = 768 }) end,
    read_config = function(settings, model)
        model.windows = config.windows(settings, model.layers, qwen.window(settings), function() return true end)
    end,
    read_gguf = function(metadata, model)
        model.experts = gguf.experts(metadata, model.inner // metadata:size("expert_used_count"), { renormalize = true })
    end,
})
