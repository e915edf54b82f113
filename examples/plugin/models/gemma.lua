-- The first Gemma: Llama with gains of 1 + w, GELU, and a scaled embedding.
local decoder = require("pieces.model.decoder")

return decoder({
    contract = 1,
    defaults = {
        vocab_size = 256000, hidden_size = 3072, intermediate_size = 24576, num_hidden_layers = 28,
        num_attention_heads = 16, num_key_value_heads = 16, head_dim = 256, max_position_embeddings = 8192,
        hidden_act = "gelu_pytorch_tanh", tie_word_embeddings = true,
    },
    norm = "rms1p",
    read_config = function(settings, model)
        settings:allow_only("attention_bias", false, "biases")
        model.embedding_factor = math.sqrt(model.width)
    end,
})
