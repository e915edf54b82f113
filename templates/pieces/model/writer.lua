-- What the blocks of a layer write their ops with: the file's tensors by their roles, and the launches that multiply by them.
local Program = require("pieces.model.program")
local Stack = require("pieces.model.stack")
local catalogue = require("core.catalogue")

local BIAS_GROUPS = {
    q = "qkv", k = "qkv", v = "qkv", qkv = "qkv", o = "o", gate = "mlp", up = "mlp", gate_up = "mlp", down = "mlp", router = "router",
    experts_gate = "experts", experts_up = "experts", experts_gate_up = "experts", experts_down = "experts",
}

---@class Writer
---@field model Decoder with the fields of the layer that is being written
---@field checkpoint Checkpoint
---@field program Program
---@field format_of (fun(role: string, layer: integer?, k: integer, model: Decoder): string)? under a mix
---@field layer integer? that is being written
---@field caches table<integer, table> by layer, the operands that give attention its keys and values
local Writer = {}
Writer.__index = Writer

---@alias Block fun(writer: Writer) reads the residual stream, which is the activation "hidden", and adds to it

---@param model Decoder
---@param checkpoint Checkpoint
---@param format_of function? under a mix
---@return Writer
function Writer.new(model, checkpoint, format_of)
    local program = Program.new(checkpoint.file.refuse)
    return setmetatable({ model = model, checkpoint = checkpoint, format_of = format_of, program = program, caches = {} }, Writer)
end

---@param name string
---@return string name of a weight or a cache that only this layer has
function Writer:own_name(name)
    return self.layer and ("layers.%d.%s"):format(self.layer, name) or name
end

---@param name string
---@param ... integer the shape of one row
---@return string name which has a number added if other layers use it for another shape
function Writer:activation(name, ...)
    return self.program:tensor("activation", name, self.model.dtype, { "rows", ... })
end

---@param role string of a norm
---@param length integer
---@return string name
function Writer:gain(role, length)
    local source = self.checkpoint:take(self.checkpoint:name(role, self.layer), { length })
    return self.program:weight(self:own_name(role), self.model.dtype, { source }, { add = self.model.gain_offset })
end

---A small tensor that an op takes in f32.
---@param role string
---@param shape integer[]
---@param name string? in the file, if it is not the role's parameter
---@return string name
function Writer:floats(role, shape, name)
    local source = self.checkpoint:take(name or self.checkpoint:parameter(role, self.layer), shape)
    return self.program:weight(self:own_name(role), "f32", { source }, {})
end

-- A mix leaves routers as they are, since a small error there changes which experts run.
local function choose_format(self, role, source)
    if self.format_of and not role:find("router$") then
        return self.format_of(role:match("down$") or role:match("qkv$") or role, self.layer, source.shape[2], self.model)
    end
    local stored = catalogue.format(source.type)
    return stored.codes and (not stored.lossless or self.model.dtype == "bf16") and source.type or self.model.dtype
end

---@param role string
---@param n integer
---@param k integer
---@param place {name: string?, expert: integer?, count: integer?}? the tensor, if it is not the role's; or which expert's it is;
---or how many matrices it holds
---@return Stack stack of this one tensor
function Writer:matrix(role, n, k, place)
    place = place or {}
    local checkpoint, count = self.checkpoint, place.count
    local module = checkpoint:module(role, self.layer, place.expert)
    local may_be_packed = (not place.name or count and place.name == module .. ".weight") and not role:find("embedding$")
    local packed = may_be_packed and checkpoint:take_packed(module, (count or 1) * n, k)
    local bias_name, group = module .. ".bias", BIAS_GROUPS[role]
    -- Older versions of AutoGPTQ give every layer a bias, of zeros where the model has none.
    local has_bias = group and self.model.has_bias(group, bias_name) or packed and role ~= "head" and checkpoint:type_of(bias_name)
    local source = packed and packed.source
        or checkpoint:take(place.name or module .. ".weight", count and { count, n, k } or { n, k }, { (count or 1) * n, k })
    local bias = has_bias and checkpoint:take(bias_name, count and { count, n } or { n }, { (count or 1) * n }) or nil
    local own = Stack.of(role, packed and packed.format or choose_format(self, role, source), source, bias)
    if packed then
        own.scales, own.scaling = { packed.scales }, packed.scaling == "tensor" and "row" or packed.scaling
    end
    return own
end

---Declares a stack's weights.
---@param own Stack
---@param repacked boolean
---@return {w: string, bias: string?, scales: string?}
function Writer:operands(own, repacked)
    local program, name = self.program, own.weight or self:own_name(own.label)
    return {
        w = program:weight(name, own.format, own.sources, { repacked = repacked }),
        bias = #own.biases > 0 and program:weight(name .. "_bias", self.model.dtype, own.biases, {}) or nil,
        scales = own.scaling and program:weight(name .. "_scales", "f32", own.scales, {}),
    }
end

---@param own Stack under a gate, it has twice as many rows as y has columns
---@param keys table<string, string> of `linear`
---@param arguments table<string, string> x, y, and the operands of any fusions
---@param part string? "body" unless it is given
function Writer:linear(own, keys, arguments, part)
    local repacked, normed = own:can_repack(keys.glu and own.n // 2 or own.n), arguments.norm_weight
    self.program:op(part or "body", own.label, "linear", merge({
        layout = repacked and "repacked", norm = normed and self.model.norm, rounding = "stepwise", scales = own.scaling,
    }, keys), merge(self:operands(own, repacked), { epsilon = normed and self.model.epsilon }, arguments))
end

---@alias Input {x: string, norm_weight: string?} an activation, and the gains of a norm that a product applies to it

---@param role string of a norm
---@return Input input the residual stream under that norm
function Writer:normed(role)
    return { x = "hidden", norm_weight = self:gain(role, self.model.width) }
end

---A norm in a launch of its own.
---@param role string
---@param arguments table<string, string|number> x, y, and any others
---@param length integer? by default the model's width
---@return string y
function Writer:norm(role, arguments, length)
    local model = self.model
    self.program:op("body", role, "norm", { norm = model.norm },
        merge({ gain = self:gain(role, length or model.width), epsilon = model.epsilon }, arguments))
    return arguments.y
end

---Multiplies the input by each stack, into neighbouring columns of an activation.
---@param stacks Stack[]
---@param input Input
---@param y string
---@return string[] columns that each stack wrote
function Writer:project(stacks, input, y)
    local offset, columns = 0, {}
    for i, own in ipairs(stacks) do
        columns[i] = #stacks > 1 and self.program:view(("%s.%s"):format(y, own.label), y, offset, { "rows", own.n }) or y
        self:linear(own, {}, merge(input, { y = columns[i] }))
        offset = offset + own.n
    end
    return columns
end

---Adds x to the residual stream, under the norm with this role.
---@param role string
---@param x string
function Writer:add_normed(role, x)
    local factor = role == self.model.last_norm and self:floats("layer_factor", { 1 })
    self:norm(role, { x = x, residual = "hidden", factor = factor, y = "hidden" })
end

---Multiplies x by the matrix with this role, and adds that to the residual stream.
---@param role string
---@param x string
---@param k integer its columns
function Writer:add_back(role, x, k)
    local own = self:matrix(role, self.model.width, k)
    if not self.model.post_norms then
        return self:linear(own, {}, { x = x, residual = "hidden", y = "hidden" })
    end
    local branch = self:activation("branch", self.model.width)
    self:linear(own, {}, { x = x, y = branch })
    self:add_normed(role .. "_norm", branch)
end

return Writer
