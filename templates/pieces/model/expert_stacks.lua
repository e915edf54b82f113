-- A layer's experts as stacks of matrices, one below the other, whether the file has a tensor for each or one for all.

local function refuse_unless_alike(writer, first, other, what)
    if not first:is_like(other) then
        writer.checkpoint.file.refuse(("in layer %d, %s are stored in different ways (%s and %s), but one launch reads both"):format(
            writer.layer, what, first.format, other.format))
    end
end

local function one_by_one(writer, part, n, k)
    local all = writer:matrix("expert_" .. part, n, k, { expert = 0 })
    for expert = 1, writer.model.experts.count - 1 do
        local own = writer:matrix("expert_" .. part, n, k, { expert = expert })
        refuse_unless_alike(writer, all, own, ("the %s of expert 0 and that of expert %d"):format(part, expert))
        all:append(own)
    end
    all.label = "experts_" .. part
    return all
end

local function as_one(writer, part, n, k)
    local role = "experts_" .. part
    return writer:matrix(role, n, k, { name = writer.checkpoint:parameter(role, writer.layer), count = writer.model.experts.count })
end

---@param writer Writer
---@return Stack[] gate_and_up two, or one in which each expert has its gate and then its up
---@return Stack down
return function(writer)
    local checkpoint, layer, inner, width = writer.checkpoint, writer.layer, writer.model.experts.inner, writer.model.width
    if checkpoint:type_of(checkpoint:parameter("experts_gate_up", layer)) then
        return { as_one(writer, "gate_up", 2 * inner, width) }, as_one(writer, "down", width, inner)
    end
    local is_split = checkpoint.file.kind ~= "gguf" or checkpoint:type_of(checkpoint:module("expert_gate", layer, 0) .. ".weight")
    local read = is_split and one_by_one or as_one
    local gate, up = read(writer, "gate", inner, width), read(writer, "up", inner, width)
    refuse_unless_alike(writer, gate, up, "the experts' gates and ups")
    return { gate, up }, read(writer, "down", width, inner)
end
