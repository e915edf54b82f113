-- The step of a decoder: the embedding, the blocks of each layer, the head, and the choice of a token.
local Writer = require("pieces.model.writer")
local attention = require("pieces.blocks.attention")
local experts = require("pieces.blocks.experts")
local gated_delta = require("pieces.blocks.gated_delta")
local mlp = require("pieces.blocks.mlp")

local decoder_step = {}

local function state(writer, name, type, ...)
    return writer.program:tensor("state", name, type, { ... })
end

-- A file that ties its head may store the one tensor under either name. If it has both, they are kept apart, as in Transformers.
local function embedding_and_head(writer)
    local model, checkpoint = writer.model, writer.checkpoint
    local table_name, head_name = checkpoint:name("embedding"), checkpoint:name("head")
    local has_table, has_head = checkpoint.settings:has_tensor(table_name), checkpoint.settings:has_tensor(head_name)
    if not model.tied or has_table and has_head then
        return writer:matrix("embedding", model.vocabulary, model.width), writer:matrix("head", model.vocabulary, model.width)
    end
    local both = writer:matrix("head", model.vocabulary, model.width, { name = has_head and head_name or table_name })
    both.weight = "embedding"
    return both, both
end

local function write_embedding(writer, own, tied)
    local model, repacked = writer.model, tied and own:can_repack(own.n)
    writer.program:op("body", "embedding", "embedding", { layout = repacked and "repacked" }, {
        ids = "tokens", table = writer.program:weight("embedding", own.format, own.sources, { repacked = repacked }),
        y = writer:activation("hidden", model.width), bad_id = "bad_token", factor = model.embedding_factor,
    })
end

local function write_head(writer, head)
    local model, program = writer.model, writer.program
    writer:linear(head, {}, { x = "hidden", norm_weight = writer:gain("final_norm", model.width), y = "logits" }, "head")
    if model.logit_softcap then
        program:op("head", "softcap", "softcap", {}, { x = "logits", y = "logits", cap = model.logit_softcap })
    end
    program:op("greedy", "argmax", "argmax", {}, { logits = "logits", ids = "tokens" })
    program:op("sample", "sample", "sample", {}, {
        logits = "logits", lengths = "lengths", ids = "tokens", temperature = state(writer, "temperature", "f32", "rows"),
        top_k = state(writer, "top_k", "i32", "rows"), top_p = state(writer, "top_p", "f32", "rows"),
        seeds = state(writer, "seeds", "i32", "rows", 2),
    })
    program:op("advance", "advance", "advance", {},
        { tokens = "tokens", lengths = "lengths", history = state(writer, "history", "i32", "rows", "history") })
end

---The model as one layer has it.
---@param model Decoder
---@param layer integer
---@return Decoder
function decoder_step.for_layer(model, layer)
    local window, own = model.windows and model.windows[layer] or 0, model.experts
    local is_routed = own and (not own.is_in or own.is_in(layer))
    return merge(model, {
        window = window > 0 and window, rope = window > 0 and model.sliding_rope or model.rope, experts = is_routed and own or false,
    }, model.by_layer and model.by_layer[layer] or {})
end

local function write_layer(writer)
    local model = writer.model
    for _, block in ipairs(model.blocks or { model.delta and gated_delta or attention, model.experts and experts or mlp }) do
        block.write(writer)
    end
    for _, role in ipairs(model.unused or {}) do
        writer.checkpoint:pass_over(role, writer.layer)
    end
end

---@param model Decoder
---@param checkpoint Checkpoint
---@param format_of function? under a mix
---@return Program
function decoder_step.write(model, checkpoint, format_of)
    local writer = Writer.new(model, checkpoint, format_of)
    state(writer, "tokens", "i32", "rows")
    state(writer, "lengths", "i32", "rows")
    state(writer, "pages", "i32", "rows", "row_pages")
    state(writer, "logits", "f32", "rows", model.vocabulary)
    state(writer, "bad_token", "i32", 1)
    state(writer, "bad_index", "i32", 1)
    local embedding, head = embedding_and_head(writer)
    write_embedding(writer, embedding, embedding == head)
    if model.prepare then
        model.prepare(writer)
    end
    for layer = 0, model.layers - 1 do
        writer.layer, writer.model = layer, decoder_step.for_layer(model, layer)
        write_layer(writer)
    end
    writer.layer, writer.model = nil, model
    write_head(writer, head)
    return writer.program
end

return decoder_step
