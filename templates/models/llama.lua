-- Llama, and the many models that share its layers, such as SmolLM2. A GGUF file of Mistral or Mixtral has this architecture too.
local decoder = require("pieces.model.decoder")
local gguf = require("pieces.model.gguf")

return decoder({
    contract = 1,
    gguf_architecture = "llama",
    defaults = {
        vocab_size = 32000, hidden_size = 4096, intermediate_size = 11008, num_hidden_layers = 32, num_attention_heads = 32,
        max_position_embeddings = 2048,
    },
    biases = function(settings)
        local attention = settings:flag("attention_bias")
        return { qkv = attention, o = attention, mlp = settings:flag("mlp_bias") }
    end,
    -- The converter reorders the rows of q and k, so that the values which turn together are neighbours.
    read_gguf = function(metadata, model)
        model.pairs = "neighbours"
        model.experts = metadata:count("expert_count", 0) > 0 and gguf.experts(metadata, model.inner, { renormalize = true }) or nil
    end,
})
