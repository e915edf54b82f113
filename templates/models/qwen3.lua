-- Llama with a norm on each head of q and k.
local dense = require("pieces.model.dense")
local qwen = require("pieces.model.qwen")

return dense({
    contract = 1,
    gguf_architecture = "qwen3",
    defaults = merge(qwen.DEFAULTS, { head_dim = 128 }),
    qk_norm = true,
    biases = function(settings)
        local attention = settings:flag("attention_bias")
        return { qkv = attention, o = attention }
    end,
    read_config = qwen.read_windows,
})
