-- A window in every other layer, and soft caps on the scores and the logits.
local decoder = require("pieces.model.decoder")
local gemma = require("pieces.model.gemma")
local gguf = require("pieces.model.gguf")
local rope = require("pieces.model.rope")

local function read_caps(settings, model)
    model.softcap = gemma.cap(settings, "attn_logit_softcapping", 50)
    model.logit_softcap = gemma.cap(settings, "final_logit_softcapping", 30)
end

return decoder(merge(gemma.TRAITS, {
    contract = 1,
    gguf_architecture = "gemma2",
    defaults = merge(gemma.DEFAULTS, { vocab_size = 256000, max_position_embeddings = 8192 }),
    read_config = function(settings, model)
        gemma.read_config(settings, model, 2)
        read_caps(settings, model)
    end,
    read_gguf = function(metadata, model)
        gemma.read_gguf(metadata, model, { window = 4096, period = 2, layers_at_27b = 46 })
        read_caps(metadata, model)
        model.sliding_rope = metadata:value("rope.freq_base_swa")
            and rope.linear(metadata:positive("rope.freq_base_swa"), gguf.rotary(metadata, model))
    end,
}))
