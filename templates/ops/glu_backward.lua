-- Working the activation out again is cheaper than reading it.
local activations = require("pieces.pointwise.reference")

return require("pieces.pointwise.gated")({ "value", "gate", "y_grad" }, { "value_grad", "gate_grad" }, [[
DEVICE void compute(int act, const float (&in)[3], float (&out)[2]) {
    out[0] = in[2] * activate(act, in[1]);
    out[1] = in[2] * (in[0] * activation_slope(act, in[1]));
}
]], {
    summary = "both gradients of glu, from its inputs",
    reference = function(problem, data)
        for i = 0, #data.y_grad - 1 do
            local activation, slope = activations.activate(problem.act, data.gate[i])
            data.value_grad[i] = data.y_grad[i] * activation
            data.gate_grad[i] = data.y_grad[i] * data.value[i] * slope
        end
    end,
})
