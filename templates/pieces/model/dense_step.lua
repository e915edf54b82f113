-- The step of a dense decoder. A layer is five launches: norm + qkv; attention, with QK-norm, RoPE and the write to the cache;
-- o + residual; norm + gate and up; down + residual. It takes more where matrices that would be stacked differ in format, and
-- where a norm stands before a residual.
local Program = require("pieces.model.program")
local catalogue = require("core.catalogue")
local repack = require("pieces.quant.repack")

local SCALE_BLOCK = 128
local BIAS_GROUPS = { q = "qkv", k = "qkv", v = "qkv", qkv = "qkv", o = "o", gate = "mlp", up = "mlp", gate_up = "mlp", down = "mlp" }

---@class Writer
---@field model Decoder
---@field checkpoint Checkpoint
---@field program Program
---@field format_of (fun(role: string, layer: integer?, k: integer, model: Decoder): string)? under a mix
---@field layer integer? that is being written

---@class Stack Matrices of one format that a launch multiplies by.
---@field label string
---@field format string
---@field n integer rows in all
---@field k integer
---@field sources (Source|Import)[]
---@field scaling ("row"|"block")? of scales that lie apart
---@field scales Import[]
---@field biases Source[]
---@field weight string? its name in the program, if that is not its label

local function own_name(self, name)
    return self.layer and ("layers.%d.%s"):format(self.layer, name) or name
end

local function activation(self, name, ...)
    return self.program:tensor("activation", name, self.model.dtype, { "rows", ... })
end

local function state(self, name, type, ...)
    return self.program:tensor("state", name, type, { ... })
end

local function gain(self, role, length)
    local source = self.checkpoint:take(self.checkpoint:name(role, self.layer), { length })
    return self.program:weight(own_name(self, role), self.model.dtype, { source }, { add = self.model.gain_offset })
end

-- A stack of the one matrix with this role, which is the tensor `name` if that is given.
local function matrix(self, role, n, k, name)
    local checkpoint = self.checkpoint
    local packed = not name and role ~= "embedding" and checkpoint:take_packed(role, self.layer, n, k)
    local bias = checkpoint:name(role, self.layer, "bias")
    -- Older versions of AutoGPTQ give every layer a bias, of zeros where the model has none.
    local has_bias = BIAS_GROUPS[role] and (self.model.has_bias(BIAS_GROUPS[role], bias) or packed and checkpoint.settings:has_tensor(bias))
    local own = { label = role, n = n, k = k }
    if packed then
        own.format, own.sources, own.scales = packed.format, { packed.source }, { packed.scales }
        own.scaling = packed.scaling == "tensor" and "row" or packed.scaling
    else
        local source = checkpoint:take(name or checkpoint:name(role, self.layer), { n, k })
        local stored = catalogue.format(source.type).codes and source.type or self.model.dtype
        own.format, own.sources, own.scales = self.format_of and self.format_of(role, self.layer, k, self.model) or stored, { source }, {}
    end
    own.biases = has_bias and { checkpoint:take(bias, { n }) } or {}
    return own
end

local function can_follow(last, own)
    return last.format == own.format and (#last.biases > 0) == (#own.biases > 0) and last.scaling == own.scaling
        and (own.scaling ~= "block" or last.n % SCALE_BLOCK == 0)
end

-- Joins the neighbours that one launch can multiply by.
local function stack(matrices, separator)
    local stacks = {}
    for _, own in ipairs(matrices) do
        local last = stacks[#stacks]
        if last and can_follow(last, own) then
            last.label, last.n = last.label .. separator .. own.label, last.n + own.n
            table.insert(last.sources, own.sources[1])
            last.biases[#last.biases + 1], last.scales[#last.scales + 1] = own.biases[1], own.scales[1]
        else
            stacks[#stacks + 1] = own
        end
    end
    return stacks
end

-- The loader repacks one source at a time, so each must be whole tiles, and so must each half under a gate.
local function can_repack(own, n)
    local fits = repack.applies(catalogue.format(own.format)) and own.k % repack.LENGTH == 0 and n % repack.ROWS == 0
    for _, source in ipairs(own.sources) do
        fits = fits and source.shape[1] % repack.ROWS == 0
    end
    return fits
end

-- `keys` and `arguments` are the fusions, with x and y. Under a gate the stack has twice as many rows as y has columns.
local function linear(self, part, own, keys, arguments)
    local program, dtype, n = self.program, self.model.dtype, keys.glu and own.n // 2 or own.n
    local repacked, name = can_repack(own, n), own.weight or own_name(self, own.label)
    program:op(part, own.label, "linear", merge({
        layout = repacked and "repacked", norm = arguments.norm_weight and self.model.norm, rounding = "stepwise",
        scales = own.scaling,
    }, keys), merge({
        w = program:weight(name, own.format, own.sources, { repacked = repacked }),
        bias = #own.biases > 0 and program:weight(name .. "_bias", dtype, own.biases, {}),
        scales = own.scaling and program:weight(name .. "_scales", "f32", own.scales, {}),
        epsilon = arguments.norm_weight and self.model.epsilon,
    }, arguments))
end

-- Normalises the residual stream and multiplies it by each stack, into neighbouring columns of the activation `y`.
local function project(self, stacks, norm_weight, y)
    local offset = 0
    for _, own in ipairs(stacks) do
        local columns = #stacks > 1 and self.program:view(("%s.%s"):format(y, own.label), y, offset, { "rows", own.n }) or y
        linear(self, "body", own, {}, { x = "hidden", norm_weight = norm_weight, y = columns })
        offset = offset + own.n
    end
end

-- Multiplies x by the matrix with this role, and adds that to the residual stream.
local function add_back(self, role, x, k)
    local model, own = self.model, matrix(self, role, self.model.width, k)
    if not model.post_norms then
        return linear(self, "body", own, {}, { x = x, residual = "hidden", y = "hidden" })
    end
    linear(self, "body", own, {}, { x = x, y = activation(self, "branch", model.width) })
    self.program:op("body", role .. "_norm", "norm", { norm = model.norm }, {
        x = "branch", gain = gain(self, role .. "_norm", model.width), residual = "hidden", y = "hidden", epsilon = model.epsilon,
    })
end

local function divisors(self, rope)
    return rope.divisors and self.program:weight("divisors", "f32", { self.checkpoint:take(rope.divisors, { #rope.frequencies }) }, {})
end

local function attend(self, qkv, y)
    local model, program, size = self.model, self.program, self.model.head_size
    local window = model.windows and model.windows[self.layer] or 0
    local rope = window > 0 and model.sliding_rope or model.rope
    local function heads(name, of, first, count)
        return program:view(name, of, first * size, { "rows", count, size })
    end
    local function cache(name)
        return program:tensor("cache", own_name(self, name), model.dtype, { "pools", model.kv_heads, "capacity", size })
    end
    program:op("body", "attention", "rope_attention", {
        rotary = 2 * #rope.frequencies, pairs = model.pairs, norm = model.qk_norm and model.norm,
    }, {
        q = heads("q", qkv, 0, model.heads), new_k = heads("new_k", qkv, model.heads, model.kv_heads),
        new_v = heads("new_v", qkv, model.heads + model.kv_heads, model.kv_heads), y = heads(y .. ".heads", y, 0, model.heads),
        k = cache("keys"), v = cache("values"), lengths = "lengths", pages = "pages", bad_index = "bad_index", context = "context",
        frequencies = program:constant(rope == model.rope and "frequencies" or "sliding_frequencies", rope.frequencies),
        divisors = divisors(self, rope), amplitude = rope.amplitude ~= 1 and rope.amplitude,
        q_gain = model.qk_norm and gain(self, "q_norm", size), k_gain = model.qk_norm and gain(self, "k_norm", size),
        epsilon = model.qk_norm and model.epsilon, scale = model.scale, window = window > 0 and window, softcap = model.softcap,
    })
end

local function write_attention(self)
    local model, width = self.model, self.model.width
    local q_width, kv_width = model.heads * model.head_size, model.kv_heads * model.head_size
    local norm_weight, qkv = gain(self, "attention_norm", width), activation(self, "qkv", q_width + 2 * kv_width)
    project(self, model.stacked and { matrix(self, "qkv", q_width + 2 * kv_width, width) } or stack({
        matrix(self, "q", q_width, width), matrix(self, "k", kv_width, width), matrix(self, "v", kv_width, width),
    }, ""), norm_weight, qkv)
    attend(self, qkv, activation(self, "attended", q_width))
    add_back(self, "o", "attended", q_width)
end

local function write_mlp(self)
    local model, inner, width = self.model, self.model.inner, self.model.width
    local norm_weight, gated = gain(self, "mlp_norm", width), activation(self, "gated", inner)
    local stacks = model.stacked and { matrix(self, "gate_up", 2 * inner, width) }
        or stack({ matrix(self, "gate", inner, width), matrix(self, "up", inner, width) }, "_")
    if #stacks == 1 then
        linear(self, "body", stacks[1], { glu = model.activation }, { x = "hidden", norm_weight = norm_weight, y = gated })
    else
        project(self, stacks, norm_weight, activation(self, "ungated", 2 * inner))
        self.program:op("body", "glu", "glu", { act = model.activation }, { gate = "ungated.gate", value = "ungated.up", y = gated })
    end
    add_back(self, "down", gated, inner)
end

-- A file that ties its head may store the one tensor under either name. If it has both, they are kept apart, as in Transformers.
local function embedding_and_head(self)
    local model, checkpoint = self.model, self.checkpoint
    local table_name, head_name = checkpoint:name("embedding"), checkpoint:name("head")
    local has_table, has_head = checkpoint.settings:has_tensor(table_name), checkpoint.settings:has_tensor(head_name)
    if not model.tied or has_table and has_head then
        return matrix(self, "embedding", model.vocabulary, model.width), matrix(self, "head", model.vocabulary, model.width)
    end
    local both = matrix(self, "head", model.vocabulary, model.width, has_head and head_name or table_name)
    both.weight = "embedding"
    return both, both
end

local function write_embedding(self, own, tied)
    local model, repacked = self.model, tied and can_repack(own, own.n)
    self.program:op("body", "embedding", "embedding", { layout = repacked and "repacked" }, {
        ids = "tokens", table = self.program:weight("embedding", own.format, own.sources, { repacked = repacked }),
        y = activation(self, "hidden", model.width), bad_id = "bad_token", factor = model.embedding_factor,
    })
end

local function write_head(self, head)
    local model, program = self.model, self.program
    linear(self, "head", head, {}, { x = "hidden", norm_weight = gain(self, "final_norm", model.width), y = "logits" })
    if model.logit_softcap then
        program:op("head", "softcap", "softcap", {}, { x = "logits", y = "logits", cap = model.logit_softcap })
    end
    program:op("greedy", "argmax", "argmax", {}, { logits = "logits", ids = "tokens" })
    program:op("sample", "sample", "sample", {}, {
        logits = "logits", lengths = "lengths", ids = "tokens", temperature = state(self, "temperature", "f32", "rows"),
        top_k = state(self, "top_k", "i32", "rows"), top_p = state(self, "top_p", "f32", "rows"),
        seeds = state(self, "seeds", "i32", "rows", 2),
    })
    program:op("advance", "advance", "advance", {},
        { tokens = "tokens", lengths = "lengths", history = state(self, "history", "i32", "rows", "history") })
end

---@param model Decoder
---@param checkpoint Checkpoint
---@param format_of function? under a mix
---@return Program
return function(model, checkpoint, format_of)
    local self = { model = model, checkpoint = checkpoint, format_of = format_of, program = Program.new(checkpoint.file.refuse) }
    state(self, "tokens", "i32", "rows")
    state(self, "lengths", "i32", "rows")
    state(self, "pages", "i32", "rows", "row_pages")
    state(self, "logits", "f32", "rows", model.vocabulary)
    state(self, "bad_token", "i32", 1)
    state(self, "bad_index", "i32", 1)
    local embedding, head = embedding_and_head(self)
    write_embedding(self, embedding, embedding == head)
    for layer = 0, model.layers - 1 do
        self.layer = layer
        write_attention(self)
        write_mlp(self)
    end
    self.layer = nil
    write_head(self, head)
    return self.program
end
