-- Mistral with experts. Its GGUF files have the architecture llama.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")

return decoder({
    contract = 1,
    defaults = {
        vocab_size = 32000, hidden_size = 4096, intermediate_size = 14336, num_hidden_layers = 32, num_attention_heads = 32,
        num_key_value_heads = 8, max_position_embeddings = 131072, rms_norm_eps = 1e-5, rope_theta = 1000000,
    },
    -- Transformers renames the block as it loads a checkpoint.
    tensor_names = {
        router = { "block_sparse_moe.gate", "mlp.gate" }, expert_gate = "block_sparse_moe.experts.%d.w1",
        expert_up = "block_sparse_moe.experts.%d.w3", expert_down = "block_sparse_moe.experts.%d.w2",
        experts_gate_up = { "block_sparse_moe.experts.gate_up_proj", "mlp.experts.gate_up_proj" },
        experts_down = { "block_sparse_moe.experts.down_proj", "mlp.experts.down_proj" },
    },
    read_experts = function(settings, sizes)
        return config.experts(settings, { count = 8, top_k = 2 }, { inner = sizes.inner, renormalize = true })
    end,
    read_config = function(settings, model)
        model.windows = config.windows(settings, model.layers, settings:size_or_none("sliding_window"), function() return true end)
    end,
})
