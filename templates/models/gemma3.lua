-- Gemma 3's language model: QK-norm, and a window in five layers of six, which have a RoPE of their own.
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")
local gemma = require("pieces.model.gemma")
local gguf = require("pieces.model.gguf")
local rope = require("pieces.model.rope")

-- Older configs have `rope_scaling` for the layers with no window. Newer ones have an object for each type of layer.
local function read_ropes(settings, model)
    local by_type, scaling = settings:object("rope_parameters"), settings:object("rope_scaling")
    local full, sliding = by_type and by_type:object("full_attention"), by_type and by_type:object("sliding_attention")
    if by_type and scaling then
        settings:refuse("rope_scaling", "is given beside rope_parameters; keep one of them")
    elseif by_type then
        by_type:refuse_unread({})
    end
    model.rope = config.rope(settings, full or scaling, model, settings:positive("rope_theta", 1000000))
    model.sliding_rope = config.rope(settings, sliding, model, settings:positive("rope_local_base_freq", 10000))
end

return decoder(merge(gemma.TRAITS, {
    contract = 1,
    model_types = { "gemma3", "gemma3_text" },
    gguf_architecture = "gemma3",
    defaults = merge(gemma.DEFAULTS, { vocab_size = 262208, max_position_embeddings = 131072 }),
    qk_norm = true,
    read_config = function(settings, model)
        gemma.read_config(settings, model, settings:size_or_none("sliding_window_pattern") or 6)
        read_ropes(settings, model)
        settings:allow_only("attn_logit_softcapping", nil, "a cap on scores that Gemma 3 does not have")
        model.logit_softcap = gemma.cap(settings, "final_logit_softcapping")
    end,
    read_gguf = function(metadata, model)
        gemma.read_gguf(metadata, model, { window = 0, period = 6, layers_at_27b = 62 })
        model.sliding_rope = rope.linear(metadata:positive("rope.freq_base_swa", 10000), gguf.rotary(metadata, model))
        model.logit_softcap = gemma.cap(metadata, "final_logit_softcapping")
    end,
}))
