local activations = require("pieces.pointwise.reference")

return require("pieces.pointwise.gated")({ "value", "gate" }, { "y" }, [[
DEVICE void compute(int act, const float (&in)[2], float (&out)[1]) { out[0] = in[0] * activate(act, in[1]); }
]], {
    summary = "y = value * act(gate), in f32 and rounded once",
    reference = function(problem, data)
        for i = 0, #data.y - 1 do
            data.y[i] = data.value[i] * activations.activate(problem.act, data.gate[i])
        end
    end,
})
