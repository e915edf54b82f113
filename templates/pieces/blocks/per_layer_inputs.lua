-- Gemma 4's inputs for each layer. They are made once, of a second table and of a projection of the token's embedding. At its end each
-- layer gates its own by the residual stream, and adds a projection of that.
local per_layer_inputs = {}

---@class PerLayerInputs
---@field width integer for one layer
---@field vocabulary integer

---Comes after the embedding.
---@type Block
function per_layer_inputs.prepare(writer)
    local model, own, program = writer.model, writer.model.per_layer, writer.program
    local all = model.layers * own.width
    local function by_layer(name)
        return program:view(name .. ".by_layer", writer:activation(name, all), 0, { "rows", model.layers, own.width })
    end
    local looked_up, inputs = by_layer("layer_embeddings"), by_layer("layer_inputs")
    local own_table = writer:matrix("layer_embedding", own.vocabulary, all)
    program:op("body", "layer_embedding", "embedding", {}, {
        ids = "tokens", table = program:weight("layer_embedding", own_table.format, own_table.sources, {}), y = "layer_embeddings",
        bad_id = "bad_token", factor = math.sqrt(own.width),
    })
    writer:linear(writer:matrix("layer_projection", all, model.width), {}, { x = "hidden", y = "layer_inputs" })
    -- The model divides the projection by sqrt(width), which under a norm only changes what epsilon counts for.
    writer:norm("layer_projection_norm", {
        x = inputs, residual = looked_up, y = inputs, epsilon = model.epsilon * model.width,
        factor = program:constant("layer_inputs_factor", { math.sqrt(0.5) }),
    }, own.width)
end

---@type Block
function per_layer_inputs.write(writer)
    local model, width = writer.model, writer.model.per_layer.width
    local gate = writer:activation("input_gates", width)
    writer:linear(writer:matrix("input_gate", width, model.width), {}, { x = "hidden", y = gate })
    local input = writer.program:view(writer:own_name("input"), "layer_inputs", writer.layer * width, { "rows", width })
    writer.program:op("body", "input_glu", "glu", { act = model.activation }, { gate = gate, value = input, y = gate })
    writer:add_back("input_projection", gate, width)
end

return per_layer_inputs
