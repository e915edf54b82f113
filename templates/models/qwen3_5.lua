-- Qwen3.5, dense.
return require("pieces.model.qwen3_5")({
    contract = 1,
    model_types = { "qwen3_5", "qwen3_5_text" },
    gguf_architecture = "qwen35",
    defaults = { hidden_size = 4096, intermediate_size = 12288, num_hidden_layers = 32, num_key_value_heads = 4 },
})
