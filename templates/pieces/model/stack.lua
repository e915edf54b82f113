-- Matrices of one format, one below the other, that a launch multiplies by.
local catalogue = require("core.catalogue")
local repack = require("pieces.quant.repack")

local SCALE_BLOCK = 128

---@class Stack
---@field label string
---@field format string
---@field n integer rows in all
---@field k integer
---@field sources (Source|Import)[]
---@field scaling ("row"|"block")? of scales that lie apart
---@field scales (Source|Import)[]
---@field biases (Source|Import)[]
---@field weight string? its name in the program, if that is not its label
local Stack = {}
Stack.__index = Stack

---@param label string
---@param format string
---@param source Source|Import
---@param bias (Source|Import)?
---@return Stack
function Stack.of(label, format, source, bias)
    return setmetatable({
        label = label, format = format, n = source.shape[1], k = source.shape[2], sources = { source }, scales = {}, biases = { bias },
    }, Stack)
end

---@param other Stack
---@return boolean
function Stack:is_like(other)
    return self.format == other.format and (#self.biases > 0) == (#other.biases > 0) and self.scaling == other.scaling
end

---@param other Stack of one matrix
function Stack:append(other)
    self.n = self.n + other.n
    table.insert(self.sources, other.sources[1])
    self.biases[#self.biases + 1], self.scales[#self.scales + 1] = other.biases[1], other.scales[1]
end

---The loader repacks one source at a time, so each must be whole tiles, and so must each half under a gate, and each expert.
---@param n integer the columns of the product
---@param tails boolean? the op reads rows that end in less than a tile
---@return boolean
function Stack:can_repack(n, tails)
    local fits = repack.applies(catalogue.format(self.format)) and (tails or self.k % repack.LENGTH == 0) and n % repack.ROWS == 0
    for _, source in ipairs(self.sources) do
        fits = fits and source.shape[1] % repack.ROWS == 0
    end
    return fits
end

---Joins the neighbours that one `linear` can multiply by.
---@param matrices Stack[]
---@param separator string between their labels
---@return Stack[]
function Stack.join(matrices, separator)
    local stacks = {}
    for _, own in ipairs(matrices) do
        local last = stacks[#stacks]
        if last and last:is_like(own) and (own.scaling ~= "block" or last.n % SCALE_BLOCK == 0) then
            last.label = last.label .. separator .. own.label
            last:append(own)
        else
            stacks[#stacks + 1] = own
        end
    end
    return stacks
end

return Stack
