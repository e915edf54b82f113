-- The Gemma 4 models that see and hear with no encoder. Their language model differs only in its defaults.
return require("pieces.model.gemma4")({
    contract = 1,
    model_types = { "gemma4_unified", "gemma4_unified_text" },
    defaults = { max_position_embeddings = 262144, sliding_window = 1024, hidden_size_per_layer_input = 0 },
})
