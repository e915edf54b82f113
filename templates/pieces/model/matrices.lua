-- Lists the matrices that Transformers would make from a config, under the names that it would give them.
local MOST_SIZE = 1 << 30

---@class Matrices
---@field heads integer
---@field kv_heads integer
---@field [integer] {name: string, n: integer, k: integer, bias: boolean, count: integer}
---@field package sizes Sizes
---@field package refuse fun(message: string)
---@field package prefix string
local Matrices = {}
Matrices.__index = Matrices

---@param module string
---@param n integer
---@param k integer
---@param bias boolean?
---@param count integer? of experts
function Matrices:add(module, n, k, bias, count)
    if n < 1 or k < 1 or n > MOST_SIZE or k > MOST_SIZE then
        self.refuse(module .. " would have a size that is not from 1 to 2^30")
    end
    table.insert(self, { name = self.prefix .. module, n = n, k = k, bias = bias or false, count = count or 1 })
end

---@param qkv_bias boolean?
---@param o_bias boolean?
function Matrices:add_attention(qkv_bias, o_bias)
    local sizes = self.sizes
    self:add("self_attn.q_proj", sizes.heads * sizes.head_size, sizes.width, qkv_bias)
    self:add("self_attn.k_proj", sizes.kv_heads * sizes.head_size, sizes.width, qkv_bias)
    self:add("self_attn.v_proj", sizes.kv_heads * sizes.head_size, sizes.width, qkv_bias)
    self:add("self_attn.o_proj", sizes.width, sizes.heads * sizes.head_size, o_bias)
end

---@param block string
---@param inner integer
---@param bias boolean?
---@param count integer? of experts
function Matrices:add_gated_mlp(block, inner, bias, count)
    self:add(block .. ".gate_proj", inner, self.sizes.width, bias, count)
    self:add(block .. ".up_proj", inner, self.sizes.width, bias, count)
    self:add(block .. ".down_proj", self.sizes.width, inner, bias, count)
end

---The matrices of each layer, and then the head.
---@param settings Settings
---@param sizes Sizes
---@param add_layer fun(matrices: Matrices, layer: integer)
---@return Matrices
return function(settings, sizes, add_layer)
    local matrices = { sizes = sizes, heads = sizes.heads, kv_heads = sizes.kv_heads, refuse = settings.file.refuse }
    setmetatable(matrices, Matrices)
    for layer = 0, sizes.layers - 1 do
        matrices.prefix = ("model.layers.%d."):format(layer)
        add_layer(matrices, layer)
    end
    matrices.prefix = ""
    matrices:add("lm_head", sizes.vocabulary, sizes.width)
    return matrices
end
