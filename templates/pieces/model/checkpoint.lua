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
    sinks = "attn_sinks", router = "ffn_gate_inp", shared_router = "ffn_gate_inp_shexp",
    expert_gate = "ffn_gate.%d", expert_up = "ffn_up.%d", expert_down = "ffn_down.%d",
    experts_gate = "ffn_gate_exps", experts_up = "ffn_up_exps", experts_gate_up = "ffn_gate_up_exps", experts_down = "ffn_down_exps",
    shared_gate = "ffn_gate_shexp", shared_up = "ffn_up_shexp", shared_down = "ffn_down_shexp",
}

local LAYER_NAMES = {
    attention_norm = "input_layernorm", q = "self_attn.q_proj", k = "self_attn.k_proj", v = "self_attn.v_proj",
    qkv = "self_attn.qkv_proj", q_norm = "self_attn.q_norm", k_norm = "self_attn.k_norm", o = "self_attn.o_proj",
    mlp_norm = "post_attention_layernorm", gate = "mlp.gate_proj", up = "mlp.up_proj", gate_up = "mlp.gate_up_proj",
    down = "mlp.down_proj", sinks = "self_attn.sinks", router = "mlp.gate", shared_router = "mlp.shared_expert_gate",
    expert_gate = "mlp.experts.%d.gate_proj", expert_up = "mlp.experts.%d.up_proj", expert_down = "mlp.experts.%d.down_proj",
    experts_gate_up = "mlp.experts.gate_up_proj", experts_down = "mlp.experts.down_proj",
    shared_gate = "mlp.shared_expert.gate_proj", shared_up = "mlp.shared_expert.up_proj", shared_down = "mlp.shared_expert.down_proj",
}

-- Where a checkpoint may keep the decoder, and then its head. The second is usual for a model that also sees.
local PLACES = { { "model.", "" }, { "language_model.model.", "language_model." }, { "model.language_model.", "" }, { "", "" } }

-- The last parts of the names of tensors with which an engine would quantise the activations or the cache.
local RUN_TIME_SCALES = {
    input_scale = true, input_global_scale = true, input_zero_point = true, input_scale_ub = true, activation_scale = true,
    output_scale = true, q_scale = true, k_scale = true, v_scale = true, kv_scale = true, prob_scale = true,
}

local DRAFTS = "the layers that draft further tokens are left out"
local OTHER_PARTS = {
    {
        note = "the image encoder is left out, so the step takes only text",
        patterns = { "vision_tower%.", "multi_modal_projector%.", "visual%.", "embed_vision%.", "vision_embedder%.", "^v%.", "^mm%." },
    },
    { note = "the audio encoder is left out, so the step takes only text", patterns = { "audio_tower%.", "embed_audio%." } },
    { note = DRAFTS, patterns = { "^mtp%." } },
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
---@field keeps_formats boolean? some module that was taken is imported, and so cannot be given another format
---@field package scheme Scheme?
---@field package storage_of (fun(module: string): Storage?)? if there is only a config
---@field package names table<string, string|string[]>
---@field package taken table<string, boolean>
---@field package passed_over table<string, boolean> modules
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
        decoder = place[1], layer = place[1] .. "layers.%d.",
    })
end

---@param settings Settings of the language model
---@param own_names table<string, string|string[]> those that are not Llama's. Of a list, the first that the file has counts.
---A name that starts with ^ belongs to the decoder, and not to a layer.
---@param assumed string? the type of every tensor, if there is only a config
---@return Checkpoint
function Checkpoint.open(settings, own_names, assumed)
    local file = settings.file
    local names = merge(file.kind == "gguf" and GGUF_NAMES or transformers_names(file, settings.prefix ~= ""), own_names)
    local checkpoint = { file = file, settings = settings, names = names, taken = {}, passed_over = {}, assumed = assumed }
    checkpoint.formats = mix.formats()
    local scheme = file.kind ~= "gguf" and read_scheme(settings) or nil
    if scheme and scheme.refusal then
        file.refuse(scheme.refusal)
    end
    checkpoint.scheme, checkpoint.storage_of, checkpoint.has_packed = scheme, scheme and assumed and scheme.storages(), false
    return setmetatable(checkpoint, Checkpoint)
end

---What a checkpoint of Transformers calls a module of a layer.
---@param own_names table<string, string|string[]>
---@param role string
---@return string
function Checkpoint.usual_name(own_names, role)
    local name = own_names[role] or LAYER_NAMES[role]
    return type(name) == "table" and name[1] or name
end

---@param role string
---@param layer integer?
---@param expert integer?
---@return string
function Checkpoint:module(role, layer, expert)
    local prefix, own, tensors = layer and self.names.layer:format(layer) or "", self.names[role], self.file.tensors
    if type(own) == "string" and own:find("^%^") then
        return self.names.decoder .. own:sub(2)
    end
    for _, name in ipairs(type(own) == "table" and own or {}) do
        if tensors[prefix .. name] or tensors[prefix .. name .. ".weight"] then
            return prefix .. name
        end
    end
    return prefix .. (type(own) == "table" and own[1] or expert and own:format(expert) or own)
end

---@param role string
---@param layer integer?
---@return string name of the module's weight
function Checkpoint:name(role, layer)
    return self:module(role, layer) .. ".weight"
end

---@param role string of a tensor that in Transformers is no module's weight, until shapecut quantises it
---@param layer integer?
---@return string name
function Checkpoint:parameter(role, layer)
    local name = self:name(role, layer)
    return (self.file.kind == "gguf" or self.file.tensors[name]) and name or self:module(role, layer)
end

---@param name string
---@return string? type nil if the file has no such tensor
function Checkpoint:type_of(name)
    return self.file.tensors[name] and self.file.tensors[name].type
end

---The type of the matrices. If a checkpoint's are quantised, that of the embedding table, or else of the last norm.
---@return string?
function Checkpoint:usual_type()
    local own = self:type_of(self:name("o", 0)) or self.names.delta_o and self:type_of(self:name("delta_o", 0))
    local table_type = self:type_of(self:name("embedding"))
    if self.file.kind == "gguf" then
        return own or table_type
    end
    return FLOATS[own] and own or FLOATS[table_type] and table_type or self:type_of(self:name("final_norm"))
end

---@param module string
---@param n integer
---@param k integer
---@return Packed? matrix nothing unless the module is quantised, in several tensors
function Checkpoint:take_packed(module, n, k)
    local tensors, storage = self.file.tensors, self.storage_of and self.storage_of(module)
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
        self.taken[name], self.has_packed, self.keeps_formats = true, true, true
    end
    return matrix
end

---@param module string
---@param sign string a tensor that the module has only if it is quantised
---@return boolean
function Checkpoint:is_quantised(module, sign)
    return (self.storage_of and self.storage_of(module) or self.file.tensors[sign]) ~= nil
end

-- Sizes of 1 do not count, as llama.cpp's quantiser drops them.
local function take_shaped(self, name, shape, as, usual_type)
    local tensor = self.assumed and { type = usual_type, shape = shape } or self.file.tensors[name]
    if not tensor then
        self.file.refuse(("the tensor %s is missing"):format(name))
    elseif packed.squeezed(tensor.shape) ~= packed.squeezed(shape) and packed.squeezed(tensor.shape) ~= packed.squeezed(as) then
        local wanted, stored = table.concat(shape, " x "), #tensor.shape > 0 and table.concat(tensor.shape, " x ") or "one value"
        self.file.refuse(("the tensor %s is %s, but the model's settings make it %s"):format(name, stored, wanted))
    end
    self.taken[name] = true
    return tensor.type
end

---@param name string
---@param shape integer[] that the settings give it
---@param as integer[]? the shape that the step takes it in, if that joins some dimensions
---@return Source
function Checkpoint:take(name, shape, as)
    as = as or shape
    local refuse, type = self.file.refuse, take_shaped(self, name, shape, as, self.assumed)
    local format = self.formats[type]
    if not FLOATS[type] and not (format and #as == 2) then
        refuse(("the tensor %s is in %s, which a step cannot read%s"):format(name, type, format and " as a vector" or ""))
    elseif format and as[2] % format.block_elements > 0 then
        refuse(("the tensor %s has rows of %d, but %s needs a multiple of %d"):format(name, as[2], type, format.block_elements))
    end
    return { name = name, type = type, shape = as }
end

---Takes a tensor of codes or scales, for an import.
---@param name string
---@param shape integer[]
---@param as integer[]
---@return Source
function Checkpoint:take_bytes(name, shape, as)
    local type = take_shaped(self, name, shape, shape, "u8")
    if type ~= "u8" then
        self.file.refuse(("the tensor %s is in %s, and not u8"):format(name, type))
    end
    self.has_packed, self.keeps_formats = true, true
    return { name = name, type = type, shape = as }
end

---Lets a file have a module that the model never runs.
---@param role string
---@param layer integer
function Checkpoint:pass_over(role, layer)
    self.passed_over[self:module(role, layer)] = true
end

-- The note on a tensor that is rightly left out, if it is one.
local function excuse(self, name, layers)
    for _, part in ipairs(OTHER_PARTS) do
        for _, pattern in ipairs(part.patterns) do
            if name:find(pattern) then
                return part.note
            end
        end
    end
    if layers and (tonumber(name:match("^blk%.(%d+)%.")) or 0) >= layers then
        return DRAFTS
    elseif (self.scheme or self.has_packed) and RUN_TIME_SCALES[name:match("[^.]*$")] then
        return "the activations and the cache are not quantised, so the checkpoint's scales for them are left out"
    end
    return self.passed_over[name:match("^(.*)%.")] and "the layers that share a cache have their own k and v too, which are left out"
end

---Refuses a tensor that was never taken, since the model would not be the one in the file.
---@param spare string? one that is rightly not taken
---@param layers integer? if the layers of a GGUF file from this one on only draft further tokens
---@return string[] notes on what was left out
function Checkpoint:close(spare, layers)
    local unused, notes, noted = {}, {}, {}
    for name in pairs(self.file.tensors) do
        if not self.taken[name] and name ~= spare and not name:find("rotary_emb%.inv_freq$") then -- which Transformers ignores too
            local note = excuse(self, name, layers)
            unused[#unused + 1], notes[#notes + 1] = not note and name or nil, not noted[note] and note or nil
            noted[note or ""] = true
        end
    end
    if #unused > 0 then
        local more = #unused > 1 and (", or for %d more"):format(#unused - 1) or ""
        self.file.refuse(("this architecture has no use for the tensor %s%s"):format(unused[1], more))
    end
    return notes
end

return Checkpoint
