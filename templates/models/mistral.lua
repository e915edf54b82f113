-- Llama with a sliding window, in every layer unless `layer_types` says otherwise.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")

return decoder({
    contract = 1,
    defaults = {
        vocab_size = 32000, hidden_size = 4096, intermediate_size = 14336, num_hidden_layers = 32, num_attention_heads = 32,
        num_key_value_heads = 8, max_position_embeddings = 131072,
    },
    read_config = function(settings, model)
        model.windows = config.windows(settings, model.layers, settings:size_or_none("sliding_window", 4096), function() return true end)
    end,
})
