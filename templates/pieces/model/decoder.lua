-- An architecture of the kind that Llama is: RMS norms, attention with RoPE, and a gated MLP or experts. A module in models/ says how
-- its own differs, and this reads a config or GGUF metadata into one description, of which decoder_step.lua writes the program.
local Checkpoint = require("pieces.model.checkpoint")
local config = require("pieces.model.config")
local gguf = require("pieces.model.gguf")
local list_matrices = require("pieces.model.matrices")
local mix = require("pieces.model.mix")
local util = require("core.util")
local write_step = require("pieces.model.decoder_step")

local MOST_HEAD_SIZE = 256

---@class Traits
---@field defaults table<string, any> of the configuration class of Transformers, by key
---@field norm "rms"|"rms1p"
---@field qk_norm boolean each head of q and k is normalised before RoPE
---@field post_norms boolean what attention and the MLP give is normalised before it is added
---@field stacked boolean the file has q, k and v as one tensor, and gate and up as another
---@field stacked_experts boolean a checkpoint has the gates and ups of all experts as one tensor
---@field sinks boolean attention has them
---@field partial_rotary boolean `partial_rotary_factor` counts
---@field rope_names table<string, string> types of RoPE that its older configs call otherwise
---@field tensor_names table<string, string|string[]> those of a layer that are not Llama's
---@field gguf_names table<string, string> likewise
---@field biases fun(settings: Settings): {qkv: boolean?, o: boolean?, mlp: boolean?, router: boolean?, experts: boolean?}
---@field read_experts fun(settings: Settings, sizes: Sizes): Experts? from a config
---@field read_config fun(settings: Settings, model: Decoder) sets what is particular to the architecture
---@field read_gguf fun(metadata: Settings, model: Decoder)
local USUAL_TRAITS = {
    norm = "rms", qk_norm = false, post_norms = false, stacked = false, stacked_experts = false, sinks = false, partial_rotary = false,
    rope_names = {}, tensor_names = {}, gguf_names = {},
    biases = function() return {} end, read_experts = function() end, read_config = function() end, read_gguf = function() end,
}
local OTHER_FIELDS = { contract = true, model_types = true, gguf_architecture = true, defaults = true }

---@class Decoder: Sizes, Traits
---@field positions integer
---@field longest integer? of the contexts that were asked for
---@field notes string[] for the user
---@field epsilon number
---@field activation string
---@field dtype string? of the activations
---@field tied boolean the embedding table may stand for a head that the file lacks
---@field has_bias fun(group: string, name: string): boolean for a group that `biases` has
---@field experts Experts?
---@field pairs "halves"|"neighbours"
---@field rope Rope
---@field sliding_rope Rope? of the layers with a window, if theirs differs
---@field windows integer[]? from layer 0
---@field scale number? of the scores, if it is not 1 / sqrt(head_size)
---@field softcap number? of the scores
---@field logit_softcap number?
---@field embedding_factor number?
---@field gain_offset number? to be added to the stored gains of norms
---@field spare_tensor string? one of the file that this step has no use for

local function check_sizes(model, refuse)
    if model.head_size < 8 or model.head_size > MOST_HEAD_SIZE or model.head_size % 8 > 0 then
        refuse(("a head has %d values, but a step needs a multiple of 8 up to %d"):format(model.head_size, MOST_HEAD_SIZE))
    elseif model.heads % model.kv_heads > 0 then
        refuse(("%d heads cannot share %d heads of keys and values evenly"):format(model.heads, model.kv_heads))
    end
end

local function refuse_foreign_settings(settings)
    if settings:object("per_layer_config") then
        settings:refuse("per_layer_config", "asks for layers of different kinds, which a step does not do")
    end
    settings:allow_only("is_causal", true, "attention to later tokens")
    settings:allow_only("use_bidirectional_attention", false, "attention to later tokens")
    settings:allow_only("rope_interleaved", false, "another pairing in RoPE")
end

local function from_config(traits, settings)
    local defaults, biases = traits.defaults, traits.biases(settings)
    local model = merge(traits, config.sizes(settings, defaults), {
        positions = settings:size("max_position_embeddings", defaults.max_position_embeddings),
        activation = config.activation(settings, defaults),
        epsilon = settings:number_or_none("rms_norm_eps") or defaults.rms_norm_eps, pairs = "halves",
        tied = config.holder(settings, "tie_word_embeddings"):flag("tie_word_embeddings", defaults.tie_word_embeddings),
        has_bias = function(group) return biases[group] end,
    })
    check_sizes(model, settings.file.refuse)
    refuse_foreign_settings(settings)
    model.experts = traits.read_experts(settings, model)
    traits.read_config(settings, model)
    model.rope = model.rope
        or config.rope(settings, config.rope_parameters(settings), model, settings:positive("rope_theta", defaults.rope_theta))
    if not model.windows then
        settings:allow_only("sliding_window", nil, "a window in an architecture that has none")
        model.windows = config.windows(settings, model.layers)
    end
    return model
end

local function from_gguf(traits, metadata)
    metadata:allow_only("attention.causal", true, "attention to later tokens")
    local model = merge(traits, gguf.sizes(metadata), {
        positions = metadata:size("context_length"), activation = "silu",
        epsilon = metadata:positive("attention.layer_norm_rms_epsilon"), pairs = "halves", tied = true,
        has_bias = function(_, name) return metadata:has_tensor(name) end,
    })
    check_sizes(model, metadata.file.refuse)
    model.rope = gguf.rope(metadata, model, true)
    traits.read_gguf(metadata, model)
    if not model.experts then
        metadata:allow_only("expert_count", 0, "experts in an architecture that has none")
        metadata:allow_only("expert_used_count", 0, "experts in an architecture that has none")
    end
    local scale = metadata:number_or_none("attention.scale") or 0
    model.scale = scale > 0 and scale or model.scale
    metadata:refuse_unread(gguf.HARMLESS)
    return model
end

-- Attention has no f32 kernels, so such a model runs in bf16.
local function choose_dtype(model, stored, options)
    if options.mix == "bf16" or options.mix == "f16" then
        return options.mix
    end
    local dtype = model.dtype or stored == "f16" and "f16" or "bf16"
    if (stored == "f32" or stored == "f16") and stored ~= dtype and not options.mix then
        table.insert(model.notes, ("the weights are rounded from %s to %s, in which the step runs"):format(stored, dtype))
    end
    return dtype
end

local function step(traits, settings, options)
    local kind, longest = settings.file.kind, options.contexts[1] and math.max(table.unpack(options.contexts))
    local model = (kind == "gguf" and from_gguf or from_config)(merge(traits, { longest = longest, notes = {} }), settings)
    local assumed = kind == "config" and config.dtype(settings) or nil
    local checkpoint = Checkpoint.open(settings, kind == "gguf" and traits.gguf_names or traits.tensor_names, assumed)
    model.dtype = choose_dtype(model, assumed or checkpoint:usual_type(), options)
    local program = write_step(model, checkpoint, options.mix and mix.find(options.mix, settings.file.refuse))
    util.extend(model.notes, checkpoint:close(model.spare_tensor))
    if options.mix and checkpoint.keeps_formats then
        local which = checkpoint.has_packed and "quantised layers" or "experts"
        table.insert(model.notes, ("the checkpoint's %s keep their format, so the mix applies only to the others"):format(which))
    end
    return program:finish(model, settings, options, model.notes)
end

-- A stack of experts is listed under the name of its first, without the number.
local function list_experts(list, traits, own, width, biases)
    local function add(role, n, k, bias, count)
        list:add((Checkpoint.usual_name(traits.tensor_names, role):gsub("%.%%d", "")), n, k, bias, count)
    end
    add("router", own.count, width, biases.router)
    if traits.stacked_experts then
        add("experts_gate_up", 2 * own.inner, width, biases.experts, own.count)
    else
        add("expert_gate", own.inner, width, biases.experts, own.count)
        add("expert_up", own.inner, width, biases.experts, own.count)
    end
    add("expert_down", width, own.inner, biases.experts, own.count)
    if own.shared_inner then
        list:add_gated_mlp("mlp.shared_expert", own.shared_inner)
        add("shared_router", 1, width)
    end
end

local function matrices(traits, settings)
    local sizes, biases = config.sizes(settings, traits.defaults), traits.biases(settings)
    local experts = traits.read_experts(settings, sizes)
    return list_matrices(settings, sizes, function(list, layer)
        if traits.stacked then
            list:add("self_attn.qkv_proj", (sizes.heads + 2 * sizes.kv_heads) * sizes.head_size, sizes.width, biases.qkv)
            list:add("self_attn.o_proj", sizes.width, sizes.heads * sizes.head_size, biases.o)
        else
            list:add_attention(biases.qkv, biases.o)
        end
        if experts and (not experts.is_in or experts.is_in(layer)) then
            list_experts(list, traits, experts, sizes.width, biases)
        elseif traits.stacked then
            list:add("mlp.gate_up_proj", 2 * sizes.inner, sizes.width, biases.mlp)
            list:add("mlp.down_proj", sizes.width, sizes.inner, biases.mlp)
        else
            list:add_gated_mlp("mlp", sizes.inner, biases.mlp)
        end
    end)
end

---@param given table Traits, and the fields `contract`, `model_types` and `gguf_architecture` of an Architecture
---@return Architecture
return function(given)
    for name in pairs(given) do
        if USUAL_TRAITS[name] == nil and not OTHER_FIELDS[name] then
            error(("an architecture has no field '%s'"):format(name), 2)
        end
    end
    local traits = merge(USUAL_TRAITS, given)
    traits.defaults = merge({ hidden_act = "silu", rms_norm_eps = 1e-6, rope_theta = 10000 }, given.defaults or {})
    return {
        contract = given.contract, model_types = given.model_types, gguf_architecture = given.gguf_architecture,
        matrices = function(settings) return matrices(traits, settings) end,
        step = function(settings, options) return step(traits, settings, options) end,
    }
end
