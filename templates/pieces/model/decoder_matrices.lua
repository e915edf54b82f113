-- The matrices of a decoder's config, for `shapes` without --step.
local Checkpoint = require("pieces.model.checkpoint")
local attention = require("pieces.blocks.attention")
local gated_delta = require("pieces.blocks.gated_delta")
local list_matrices = require("pieces.model.matrices")

local function list_attention(add, model, biases)
    for _, own in ipairs(attention.projections(model)) do
        add(own.role, own.n, model.width, biases.qkv)
    end
    add("o", model.width, model.heads * model.head_size, biases.o)
end

local function list_delta(add, model)
    for _, own in ipairs(gated_delta.projections(model.delta)) do
        add("delta_" .. own.operand, own.n, model.width)
    end
    add("delta_o", model.width, model.delta.heads * model.delta.value_size)
end

local function list_mlp(add, model, prefix, inner, bias)
    for _, role in ipairs(model.stacked and { "gate_up" } or { "gate", "up" }) do
        add(prefix .. role, model.stacked and 2 * inner or inner, model.width, bias)
    end
    add(prefix .. "down", model.width, inner, bias)
end

local function list_experts(add, model, biases)
    local own, width = model.experts, model.width
    add("router", own.count, width, biases.router)
    for _, role in ipairs(model.stacked_experts and { "experts_gate_up" } or { "expert_gate", "expert_up" }) do
        add(role, model.stacked_experts and 2 * own.inner or own.inner, width, biases.experts, own.count)
    end
    add("expert_down", width, own.inner, biases.experts, own.count)
    if own.shared_inner then
        list_mlp(add, model, "shared_", own.shared_inner)
        add("shared_router", 1, width)
    end
end

local function list_layer(list, model, biases)
    -- A stack of experts is listed under the name of its first, without the number.
    local function add(role, n, k, bias, count)
        list:add((Checkpoint.usual_name(model.tensor_names, role):gsub("%.%%d", "")), n, k, bias, count)
    end
    (model.delta and list_delta or list_attention)(add, model, biases)
    if not model.experts or model.experts.beside_mlp then
        list_mlp(add, model, "", model.inner, biases.mlp)
    end
    if model.experts then
        list_experts(add, model, biases)
    end
    if model.per_layer then
        add("input_gate", model.per_layer.width, model.width)
        add("input_projection", model.width, model.per_layer.width)
    end
end

---@param settings Settings
---@param model Decoder with its sizes, its experts and its layers
---@param for_layer fun(model: Decoder, layer: integer): Decoder
---@return Matrices
return function(settings, model, for_layer)
    local biases = model.biases(settings)
    local list = list_matrices(settings, model, function(own, layer) list_layer(own, for_layer(model, layer), biases) end)
    if model.per_layer then
        list:add("model.per_layer_model_projection", model.layers * model.per_layer.width, model.width)
    end
    return list
end
