-- The block of Qwen3.5's linear attention, in three launches: norm + its four projections; the gated delta rule; o + residual.
local Stack = require("pieces.model.stack")

local gated_delta = {}

local TAPS = 4

---@class Delta
---@field heads integer of the values
---@field key_heads integer
---@field key_size integer
---@field value_size integer

---The operands that a layer's projections give, and their rows. The matrix of the operand X has the role delta_X.
---@param own Delta
---@return {operand: string, n: integer}[]
function gated_delta.projections(own)
    local values = own.heads * own.value_size
    return {
        { operand = "qkv", n = 2 * own.key_heads * own.key_size + values }, { operand = "z", n = values },
        { operand = "b", n = own.heads }, { operand = "a", n = own.heads },
    }
end

local function project(writer, projections)
    local input, matrices, starts, width = writer:normed("attention_norm"), {}, {}, 0
    for i, own in ipairs(projections) do
        matrices[i], starts[i], width = writer:matrix("delta_" .. own.operand, own.n, writer.model.width), width, width + own.n
        matrices[i].label = own.operand
    end
    local stacks, all, operands = Stack.join(matrices, "_"), writer:activation("delta_inputs", width), {}
    for _, stack in ipairs(stacks) do
        stack.label = "delta_" .. stack.label
    end
    writer:project(stacks, input, all)
    for i, own in ipairs(projections) do
        operands[own.operand] = writer.program:view("delta." .. own.operand, all, starts[i], { "rows", own.n })
    end
    return operands
end

---@type Block
function gated_delta.write(writer)
    local model, own, checkpoint = writer.model, writer.model.delta, writer.checkpoint
    local function state(name, type, ...)
        return writer.program:tensor("cache", writer:own_name(name), type, { "pools", own.heads, ... })
    end
    local projections, y = gated_delta.projections(own), writer:activation("delta_outputs", own.heads * own.value_size)
    local keys = merge(own, { gguf = checkpoint.file.kind == "gguf" and 1 })
    writer.program:op("body", "gated_delta", "gated_delta", keys, merge(project(writer, projections), {
        taps = writer:floats("taps", { projections[1].n, TAPS }, checkpoint:name("taps", writer.layer)),
        rates = writer:floats("rates", { own.heads }, checkpoint:module("rates", writer.layer)),
        a_bias = writer:floats("a_bias", { own.heads }, checkpoint:module("a_bias", writer.layer)),
        gain = writer:floats("delta_norm", { own.value_size }, checkpoint:name("delta_norm", writer.layer)),
        states = state("states", "f32", own.key_size, own.value_size), taken = state("taken", "i32"),
        recent = state("recent", model.dtype, TAPS - 1, 2 * own.key_size + own.value_size),
        lengths = "lengths", pages = "pages", bad_index = "bad_index", epsilon = model.epsilon, y = y,
    }))
    writer:add_back("delta_o", y, own.heads * own.value_size)
end

return gated_delta
