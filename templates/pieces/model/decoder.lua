-- An architecture of the kind that Llama is: RMS norms, attention with RoPE, and a gated MLP or experts. A module in models/ says how
-- its own differs, and this reads a config or GGUF metadata into one description, of which decoder_step.lua writes the program.
local Checkpoint = require("pieces.model.checkpoint")
local config = require("pieces.model.config")
local gguf = require("pieces.model.gguf")
local list_matrices = require("pieces.model.decoder_matrices")
local mix = require("pieces.model.mix")
local util = require("core.util")
local decoder_step = require("pieces.model.decoder_step")

local MOST_HEAD_SIZE = 512

---@class Traits
---@field defaults table<string, any> of the configuration class of Transformers, by key
---@field norm "rms"|"rms1p"
---@field qk_norm boolean each head of q and k is normalised before RoPE
---@field post_norms boolean what attention and the MLP give is normalised before it is added
---@field stacked boolean the file has q, k and v as one tensor, and gate and up as another
---@field stacked_experts boolean a checkpoint has the gates and ups of all experts as one tensor
---@field sinks boolean attention has them
---@field gated_heads boolean each head of q is followed by a gate, whose sigmoid multiplies the head's result
---@field value_norm boolean each head of v is normalised, with no gain
---@field layers_differ boolean its `read_layers` reads `per_layer_config`, and a GGUF file may list a size for each layer
---@field rope_axes boolean its RoPE also has axes for images, which for text all have the token's position
---@field partial_rotary boolean `partial_rotary_factor` counts
---@field rope_names table<string, string> types of RoPE that its older configs call otherwise
---@field tensor_names table<string, string|string[]> those of a layer that are not Llama's
---@field gguf_names table<string, string> likewise
---@field biases fun(settings: Settings): {qkv: boolean?, o: boolean?, mlp: boolean?, router: boolean?, experts: boolean?}
---@field read_experts fun(settings: Settings, sizes: Sizes): Experts? from a config
---@field read_layers fun(settings: Settings, model: Decoder) sets `by_layer` and `per_layer` from a config
---@field read_config fun(settings: Settings, model: Decoder) sets what is particular to the architecture
---@field read_gguf fun(metadata: Settings, model: Decoder)
local USUAL_TRAITS = {
    norm = "rms", qk_norm = false, post_norms = false, stacked = false, stacked_experts = false, sinks = false, partial_rotary = false,
    gated_heads = false, value_norm = false, layers_differ = false, rope_axes = false,
    rope_names = {}, tensor_names = {}, gguf_names = {}, biases = function() return {} end,
    read_experts = function() end, read_layers = function() end, read_config = function() end, read_gguf = function() end,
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
---@field by_layer table<integer, LayerFields>? from layer 0, the fields that a layer has in place of the model's
---@field per_layer PerLayerInputs?
---@field blocks {write: Block}[]? of a layer, if they are not attention or the gated delta rule, and then an MLP or experts
---@field prepare Block? comes after the embedding
---@field last_norm string? the role of a layer's last norm, after whose residual the stream is multiplied by the layer's factor

---@class LayerFields: Decoder any of its fields, and these
---@field delta Delta? it has the gated delta rule in place of attention
---@field keys_are_values boolean? it has no matrix for v
---@field cache_of integer? the earlier layer whose keys and values it attends to
---@field lends_cache boolean? a later layer attends to its keys and values
---@field unused string[]? the roles of tensors that a file may have, though the layer has no use for them

local function check_heads(model, refuse)
    if model.head_size < 8 or model.head_size > MOST_HEAD_SIZE or model.head_size % 8 > 0 then
        refuse(("a head has %d values, but a step needs a multiple of 8 up to %d"):format(model.head_size, MOST_HEAD_SIZE))
    elseif model.heads % model.kv_heads > 0 then
        refuse(("%d heads cannot share %d heads of keys and values evenly"):format(model.heads, model.kv_heads))
    end
end

local function refuse_foreign_settings(settings, model)
    if not model.layers_differ and settings:object("per_layer_config") then
        settings:refuse("per_layer_config", "asks for layers of different kinds, which a step does not do")
    end
    settings:allow_only("is_causal", true, "attention to later tokens")
    if settings:value("use_bidirectional_attention") ~= "vision" then
        settings:allow_only("use_bidirectional_attention", false, "attention to later tokens")
    end
    settings:allow_only("rope_interleaved", false, "another pairing in RoPE")
end

local function read_sizes(traits, settings)
    local model = merge(traits, config.sizes(settings, traits.defaults))
    model.experts = traits.read_experts(settings, model)
    traits.read_layers(settings, model)
    return model
end

local function check_layers(model, refuse)
    for _, own in pairs(model.by_layer or { {} }) do
        check_heads(merge(model, own), refuse)
    end
end

local function from_config(traits, settings)
    local defaults, biases = traits.defaults, traits.biases(settings)
    local model = merge(read_sizes(traits, settings), {
        positions = settings:size("max_position_embeddings", defaults.max_position_embeddings),
        activation = config.activation(settings, defaults),
        epsilon = settings:number_or_none("rms_norm_eps") or defaults.rms_norm_eps, pairs = "halves",
        tied = config.holder(settings, "tie_word_embeddings"):flag("tie_word_embeddings", defaults.tie_word_embeddings),
        has_bias = function(group) return biases[group] end,
    })
    check_layers(model, settings.file.refuse)
    refuse_foreign_settings(settings, model)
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
    local model = merge(traits, gguf.sizes(metadata, traits), {
        positions = metadata:size("context_length"), activation = "silu",
        epsilon = metadata:positive("attention.layer_norm_rms_epsilon"), pairs = "halves", tied = true,
        has_bias = function(_, name) return metadata:has_tensor(name) end,
    })
    check_heads(model, metadata.file.refuse)
    model.rope = gguf.rope(metadata, model, true)
    traits.read_gguf(metadata, model)
    check_layers(model, metadata.file.refuse)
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
    elseif options.mix == "bf16_packed" then
        local note = ("the weights are rounded from %s to bf16, and only then kept exactly"):format(stored)
        model.notes[#model.notes + 1] = (stored == "f32" or stored == "f16") and note or nil
        return "bf16"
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
    local program = decoder_step.write(model, checkpoint, options.mix and mix.find(options.mix, settings.file.refuse))
    util.extend(model.notes, checkpoint:close(model.spare_tensor, model.draft_layers and model.layers))
    if options.mix and checkpoint.keeps_formats then
        local which = checkpoint.has_packed and "quantised layers" or "experts"
        table.insert(model.notes, ("the checkpoint's %s keep their format, so the mix applies only to the others"):format(which))
    end
    return program:finish(model, settings, options, model.notes)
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
        matrices = function(settings) return list_matrices(settings, read_sizes(traits, settings), decoder_step.for_layer) end,
        step = function(settings, options) return step(traits, settings, options) end,
    }
end
