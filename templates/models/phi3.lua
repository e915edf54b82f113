-- Llama with its matrices already stacked, and perhaps a window, LongRoPE, or a RoPE that turns only a part of each head.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")
local gguf = require("pieces.model.gguf")

return decoder({
    contract = 1,
    gguf_architecture = "phi3",
    defaults = {
        vocab_size = 32064, hidden_size = 3072, intermediate_size = 8192, num_hidden_layers = 32, num_attention_heads = 32,
        max_position_embeddings = 4096, original_max_position_embeddings = 4096, rms_norm_eps = 1e-5,
    },
    stacked = true, partial_rotary = true, rope_names = { su = "longrope", yarn = "longrope" },
    read_config = function(settings, model)
        model.windows = config.windows(settings, model.layers, settings:size_or_none("sliding_window"), function() return true end)
    end,
    read_gguf = function(metadata, model) model.windows = gguf.windows(metadata, model.layers, 0) end,
})
