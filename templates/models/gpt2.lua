-- GPT-2's matrices. It has no step: its norms and its table of positions have no op.
local config = require("pieces.model.config")
local list_matrices = require("pieces.model.matrices")

local DEFAULTS = { vocab_size = 50257, hidden_size = 768, intermediate_size = false, num_hidden_layers = 12, num_attention_heads = 12 }

return {
    contract = 1,
    matrices = function(settings)
        local sizes = config.sizes(settings, DEFAULTS)
        local width, inner = sizes.width, settings:size_or_none("n_inner") or 4 * sizes.width
        if settings:flag("add_cross_attention") then
            settings:refuse("add_cross_attention", "is not known here; name the model's safetensors or GGUF files instead")
        end
        return list_matrices(settings, sizes, function(list)
            list:add("attn.c_attn", 3 * width, width, true)
            list:add("attn.c_proj", width, width, true)
            list:add("mlp.c_fc", inner, width, true)
            list:add("mlp.c_proj", width, inner, true)
        end)
    end,
}
