-- What Qwen2, Qwen3 and their mixtures of experts share.
local config = require("pieces.model.config")

local qwen = {}

qwen.DEFAULTS = {
    vocab_size = 151936, hidden_size = 4096, intermediate_size = 22016, num_hidden_layers = 32, num_attention_heads = 32,
    num_key_value_heads = 32, max_position_embeddings = 32768,
}

---@param settings Settings
---@return integer? window of the layers that slide
function qwen.window(settings)
    return settings:flag("use_sliding_window") and settings:size_or_none("sliding_window", 4096) or nil
end

---Despite its name, `max_window_layers` counts the first layers, which have no window.
---@param settings Settings
---@param model Decoder
function qwen.read_windows(settings, model)
    model.windows = config.windows(settings, model.layers, qwen.window(settings), function(layer)
        return layer >= settings:count("max_window_layers", 28)
    end)
end

local function dense_layers(settings)
    local listed, dense = settings:value("mlp_only_layers") or {}, {}
    for _, layer in ipairs(type(listed) == "table" and listed or { listed }) do
        if type(listed) ~= "table" or type(layer) ~= "number" or layer % 1 ~= 0 then
            settings:refuse("mlp_only_layers", "must list whole numbers")
        end
        dense[layer] = true
    end
    return dense
end

---@param settings Settings
---@param defaults {count: integer, top_k: integer, inner: integer}
---@return Experts? experts none if the config asks for 0
function qwen.read_experts(settings, defaults)
    local period, dense = settings:size("decoder_sparse_step", 1), dense_layers(settings)
    return settings:count("num_local_experts", defaults.count) > 0 and config.experts(settings, defaults, {
        inner = settings:size("moe_intermediate_size", defaults.inner), renormalize = settings:flag("norm_topk_prob"),
        is_in = function(layer) return (layer + 1) % period == 0 and not dense[layer] end,
    }) or nil
end

return qwen
