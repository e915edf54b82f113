-- A decoder's tensors by their roles, under the names that Transformers or llama.cpp gives them.
local mix = require("pieces.model.mix")
local packed = require("pieces.model.packed")
local read_scheme = require("pieces.model.quantisation")

local FLOATS = { bf16 = true, f16 = true, f32 = true }

local GGUF_NAMES = {
    embedding = "token_embd", final_norm = "output_norm", head = "output", layer = "blk.%d.",
    attention_norm = "attn_norm", q = "attn_q", k = "attn_k", v = "attn_v", qkv = "attn_qkv", q_norm = "attn_q_norm",
    k_norm = "attn_k_norm", o = "attn_output", o_norm = "post_attention_norm",
    mlp_norm = "ffn_norm", gate = "ffn_gate", up = "ffn_up", gate_up = "ffn_up", down = "ffn_down", down_norm = "post_ffw_norm",
}

local LAYER_NAMES = {
    attention_norm = "input_layernorm", q = "self_attn.q_proj", k = "self_attn.k_proj", v = "self_attn.v_proj",
    qkv = "self_attn.qkv_proj", q_norm = "self_attn.q_norm", k_norm = "self_attn.k_norm", o = "self_attn.o_proj",
    mlp_norm = "post_attention_layernorm", gate = "mlp.gate_proj", up = "mlp.up_proj", gate_up = "mlp.gate_up_proj",
    down = "mlp.down_proj",
}

-- Where a checkpoint may keep the decoder, and then its head. The second is usual for a model that also sees.
local PLACES = { { "model.", "" }, { "language_model.model.", "language_model." }, { "model.language_model.", "" }, { "", "" } }

-- The last parts of the names of tensors with which an engine would quantise the activations or the cache.
local RUN_TIME_SCALES = {
    input_scale = true, input_global_scale = true, input_zero_point = true, input_scale_ub = true, activation_scale = true,
    output_scale = true, q_scale = true, k_scale = true, v_scale = true, kv_scale = true, prob_scale = true,
}

---@class Source A tensor of the file.
---@field name string
---@field type string
---@field shape integer[]
---@field operand string? of the import that reads it

---@class Checkpoint
---@field file ModelFile
---@field settings Settings
---@field has_packed boolean some module that was taken is quantised
---@field package scheme Scheme?
---@field package storage_of (fun(module: string): Storage?)? if there is only a config
---@field package names table<string, string>
---@field package taken table<string, boolean>
---@field package assumed string? the type of every tensor, if there is only a config
---@field package formats table<string, table>
local Checkpoint = {}
Checkpoint.__index = Checkpoint

local function transformers_names(file, nested)
    local place = PLACES[nested and 2 or 1]
    for _, other in ipairs(PLACES) do
        place = file.tensors[other[1] .. "norm.weight"] and other or place
    end
    return merge(LAYER_NAMES, {
        embedding = place[1] .. "embed_tokens", final_norm = place[1] .. "norm", head = place[2] .. "lm_head",
        layer = place[1] .. "layers.%d.",
    })
end

---@param settings Settings of the language model
---@param own_names table<string, string> those of Transformers' names that are not Llama's
---@param assumed string? the type of every tensor, if there is only a config
---@return Checkpoint
function Checkpoint.open(settings, own_names, assumed)
    local file = settings.file
    local names = file.kind == "gguf" and GGUF_NAMES or merge(transformers_names(file, settings.prefix ~= ""), own_names)
    local checkpoint = { file = file, settings = settings, names = names, taken = {}, assumed = assumed, formats = mix.formats() }
    local scheme = file.kind ~= "gguf" and read_scheme(settings) or nil
    if scheme and scheme.refusal then
        file.refuse(scheme.refusal)
    end
    checkpoint.scheme, checkpoint.storage_of, checkpoint.has_packed = scheme, scheme and assumed and scheme.storages(), false
    return setmetatable(checkpoint, Checkpoint)
end

---@param role string
---@param layer integer?
---@param ending string? "weight" unless it is given
---@return string
function Checkpoint:name(role, layer, ending)
    return ("%s%s.%s"):format(layer and self.names.layer:format(layer) or "", self.names[role], ending or "weight")
end

---@param name string
---@return string? type nil if the file has no such tensor
function Checkpoint:type_of(name)
    return self.file.tensors[name] and self.file.tensors[name].type
end

---The type of the matrices, or of the embedding table if the checkpoint is quantised.
---@return string?
function Checkpoint:usual_type()
    local own = self:type_of(self:name("o", 0))
    return (self.file.kind == "gguf" or FLOATS[own]) and own or self:type_of(self:name("embedding"))
end

---@param role string
---@param layer integer?
---@param n integer
---@param k integer
---@return Packed? matrix nothing unless the module is quantised, in several tensors
function Checkpoint:take_packed(role, layer, n, k)
    local module, tensors = self:name(role, layer, ""):sub(1, -2), self.file.tensors
    local storage = self.storage_of and self.storage_of(module)
    if storage then
        tensors = packed.imagine(self.scheme, storage, { name = module, n = n, k = k }, self.assumed)
    end
    local matrix, reason = packed.read(tensors, module, self.scheme)
    if reason then
        self.file.refuse(("%s cannot be read, as %s"):format(module, reason))
    elseif matrix and (matrix.n ~= n or matrix.k ~= k) then
        self.file.refuse(("%s is %d x %d, but the model's settings make it %d x %d"):format(module, matrix.n, matrix.k, n, k))
    end
    for _, name in ipairs(matrix and matrix.names or {}) do
        self.taken[name], self.has_packed = true, true
    end
    return matrix
end

---@param name string
---@param shape integer[] that the settings give it
---@return Source
function Checkpoint:take(name, shape)
    local refuse = self.file.refuse
    local tensor = self.assumed and { type = self.assumed, shape = shape } or self.file.tensors[name]
    if not tensor then
        refuse(("the tensor %s is missing"):format(name))
    end
    local wanted, stored, format = table.concat(shape, " x "), table.concat(tensor.shape, " x "), self.formats[tensor.type]
    if stored ~= wanted then
        refuse(("the tensor %s is %s, but the model's settings make it %s"):format(name, #stored > 0 and stored or "one value", wanted))
    elseif not FLOATS[tensor.type] and not (format and #shape == 2) then
        refuse(("the tensor %s is in %s, which a step cannot read%s"):format(name, tensor.type, format and " as a vector" or ""))
    elseif format and shape[2] % format.block_elements > 0 then
        refuse(("the tensor %s has rows of %d, but %s needs a multiple of %d"):format(name, shape[2], tensor.type, format.block_elements))
    end
    self.taken[name] = true
    return { name = name, type = tensor.type, shape = shape }
end

local function is_encoders(name)
    return name:find("vision_tower.", 1, true) or name:find("multi_modal_projector.", 1, true) or name:find("^v%.") or name:find("^mm%.")
end

---Refuses a tensor that was never taken, since the model would not be the one in the file.
---@param spare string? one that is rightly not taken
---@return string[] notes on what was left out
function Checkpoint:close(spare)
    local unused, encoder, scales = {}, nil, nil
    for name in pairs(self.file.tensors) do
        if is_encoders(name) then
            encoder = "the image encoder is left out, so the step takes only text"
        elseif (self.scheme or self.has_packed) and RUN_TIME_SCALES[name:match("[^.]*$")] then
            scales = "the activations and the cache are not quantised, so the checkpoint's scales for them are left out"
        elseif not self.taken[name] and name ~= spare and not name:find("rotary_emb%.inv_freq$") then -- which Transformers ignores too
            unused[#unused + 1] = name
        end
    end
    if #unused > 0 then
        local more = #unused > 1 and (", or for %d more"):format(#unused - 1) or ""
        self.file.refuse(("this architecture has no use for the tensor %s%s"):format(unused[1], more))
    end
    return { encoder or scales, encoder and scales }
end

return Checkpoint
