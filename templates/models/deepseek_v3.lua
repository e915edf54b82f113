-- DeepSeek-V3's matrices. It has no step: latent attention has no op.
local config = require("pieces.model.config")
local list_matrices = require("pieces.model.matrices")

local DEFAULTS = {
    vocab_size = 129280, hidden_size = 7168, intermediate_size = 18432, num_hidden_layers = 61, num_attention_heads = 128,
    num_key_value_heads = 128,
}

local function add_latent_attention(list, settings, sizes)
    local q_rank, kv_rank = settings:size_or_none("q_lora_rank", 1536), settings:size("kv_lora_rank", 512)
    local plain, rotary = settings:size("qk_nope_head_dim", 128), settings:size("qk_rope_head_dim", 64)
    local value, bias = settings:size("v_head_dim", 128), settings:flag("attention_bias")
    if q_rank then
        list:add("self_attn.q_a_proj", q_rank, sizes.width, bias)
        list:add("self_attn.q_b_proj", sizes.heads * (plain + rotary), q_rank)
    else
        list:add("self_attn.q_proj", sizes.heads * (plain + rotary), sizes.width)
    end
    list:add("self_attn.kv_a_proj_with_mqa", kv_rank + rotary, sizes.width, bias)
    list:add("self_attn.kv_b_proj", sizes.heads * (plain + value), kv_rank)
    list:add("self_attn.o_proj", sizes.width, sizes.heads * value, bias)
end

local function add_experts(list, settings, sizes)
    local experts, shared = settings:size("n_routed_experts", 256), settings:count("n_shared_experts", 1)
    local inner = settings:size("moe_intermediate_size", 2048)
    list:add("mlp.gate", experts, sizes.width)
    list:add_gated_mlp("mlp.experts", inner, false, experts)
    if shared > 0 then
        list:add_gated_mlp("mlp.shared_experts", shared * inner)
    end
end

return {
    contract = 1,
    matrices = function(settings)
        local sizes = config.sizes(settings, DEFAULTS)
        if settings:count("moe_layer_freq", 1) ~= 1 then
            settings:refuse("moe_layer_freq", "is known here only as 1; name the model's safetensors or GGUF files instead")
        end
        return list_matrices(settings, sizes, function(list, layer)
            add_latent_attention(list, settings, sizes)
            if layer < settings:count("first_k_dense_replace", 3) then
                list:add_gated_mlp("mlp", sizes.inner)
            else
                add_experts(list, settings, sizes)
            end
        end)
    end,
}
