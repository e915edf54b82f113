-- What Qwen2 and Qwen3 share.
local config = require("pieces.model.config")

local qwen = {}

qwen.DEFAULTS = {
    vocab_size = 151936, hidden_size = 4096, intermediate_size = 22016, num_hidden_layers = 32, num_attention_heads = 32,
    num_key_value_heads = 32, max_position_embeddings = 32768,
}

---Despite its name, `max_window_layers` counts the first layers, which have no window.
---@param settings Settings
---@param model Decoder
function qwen.read_windows(settings, model)
    local window = settings:flag("use_sliding_window") and settings:size_or_none("sliding_window", 4096) or nil
    model.windows = config.windows(settings, model.layers, window, function(layer)
        return layer >= settings:count("max_window_layers", 28)
    end)
end

return qwen
