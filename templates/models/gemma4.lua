-- Gemma 4, dense and routed.
return require("pieces.model.gemma4")({
    contract = 1,
    model_types = { "gemma4", "gemma4_text" },
    gguf_architecture = "gemma4",
    defaults = { max_position_embeddings = 131072, sliding_window = 512, hidden_size_per_layer_input = 256 },
})
