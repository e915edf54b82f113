-- Llama with a norm on each head of q and k.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")
local qwen = require("pieces.model.qwen")

return decoder({
    contract = 1,
    gguf_architecture = "qwen3",
    defaults = merge(qwen.DEFAULTS, { head_dim = 128 }),
    qk_norm = true,
    biases = config.attention_biases,
    read_config = qwen.read_windows,
})
