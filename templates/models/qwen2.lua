-- Qwen2 and Qwen2.5: Llama with biases on q, k and v.
local decoder = require("pieces.model.decoder")
local qwen = require("pieces.model.qwen")

return decoder({
    contract = 1,
    gguf_architecture = "qwen2",
    defaults = qwen.DEFAULTS,
    biases = function() return { qkv = true } end,
    read_config = qwen.read_windows,
})
