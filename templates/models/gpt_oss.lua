-- gpt-oss's matrices. It has no step: experts have no op.
local config = require("pieces.model.config")
local list_matrices = require("pieces.model.matrices")

local DEFAULTS = {
    vocab_size = 201088, hidden_size = 2880, intermediate_size = 2880, num_hidden_layers = 36, num_attention_heads = 64,
    num_key_value_heads = 8, head_dim = 64,
}

return {
    contract = 1,
    matrices = function(settings)
        local sizes = config.sizes(settings, DEFAULTS)
        local experts, bias = settings:size("num_local_experts", 128), settings:flag("attention_bias", true)
        return list_matrices(settings, sizes, function(list)
            list:add_attention(bias, bias)
            list:add("mlp.router", experts, sizes.width, true)
            list:add("mlp.experts.gate_up_proj", 2 * sizes.inner, sizes.width, true, experts)
            list:add("mlp.experts.down_proj", sizes.width, sizes.inner, true, experts)
        end)
    end,
}
