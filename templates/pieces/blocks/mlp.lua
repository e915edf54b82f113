-- The block of a gated MLP, in two launches: norm + gate and up; down + residual.
local Stack = require("pieces.model.stack")

local mlp = {}

---Multiplies the input by gate and up, and joins the two.
---@param writer Writer
---@param input Input
---@param inner integer
---@param prefix string of the matrices' roles
---@return string gated an activation
function mlp.gate(writer, input, inner, prefix)
    local model, width, gated = writer.model, writer.model.width, writer:activation(prefix .. "gated", inner)
    local stacks = model.stacked and { writer:matrix(prefix .. "gate_up", 2 * inner, width) }
        or Stack.join({ writer:matrix(prefix .. "gate", inner, width), writer:matrix(prefix .. "up", inner, width) }, "_")
    if #stacks == 1 then
        stacks[1].label = prefix .. "gate_up"
        writer:linear(stacks[1], { glu = model.activation }, merge(input, { y = gated }))
    else
        local columns = writer:project(stacks, input, writer:activation("ungated", 2 * inner))
        writer.program:op("body", "glu", "glu", { act = model.activation }, { gate = columns[1], value = columns[2], y = gated })
    end
    return gated
end

---@type Block
function mlp.write(writer)
    local model = writer.model
    writer:add_back("down", mlp.gate(writer, writer:normed("mlp_norm"), model.inner, ""), model.inner)
end

return mlp
