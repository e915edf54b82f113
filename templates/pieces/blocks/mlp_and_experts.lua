-- Gemma 4's routed block: an MLP and experts side by side. Each has a norm before and after it, and the router has its own too.
local experts = require("pieces.blocks.experts")
local mlp = require("pieces.blocks.mlp")

local mlp_and_experts = {}

local function choose_experts(writer)
    local model, own, checkpoint = writer.model, writer.model.experts, writer.checkpoint
    local gain = checkpoint:take(checkpoint:module("router_scale", writer.layer), { model.width })
    local logits = writer.program:tensor("activation", "router_logits", "f32", { "rows", own.count })
    writer:linear(writer:matrix("router", own.count, model.width), {},
        { x = "hidden", norm_weight = writer.program:weight(writer:own_name("router_scale"), model.dtype, { gain }, {}), y = logits })
    return experts.route(writer, { renormalize = 1 }, {
        logits = logits, logit_scale = model.width ^ -0.5,
        gains = writer:floats("expert_gains", { own.count }, checkpoint:module("expert_gains", writer.layer)),
    })
end

---@type Block
function mlp_and_experts.write(writer)
    local model = writer.model
    local of_mlp, of_experts = writer:activation("branch", model.width), writer:activation("experts_branch", model.width)
    local gated = mlp.gate(writer, writer:normed("mlp_norm"), model.inner, "")
    writer:linear(writer:matrix("down", model.width, model.inner), {}, { x = gated, y = of_mlp })
    writer:norm("mlp_end_norm", { x = of_mlp, y = of_mlp })
    local x = writer:norm("experts_norm", { x = "hidden", y = writer:activation("normed", model.width) })
    experts.run(writer, choose_experts(writer), x, { y = of_experts })
    writer:norm("experts_end_norm", { x = of_experts, residual = of_mlp, y = of_mlp })
    writer:add_normed("down_norm", of_mlp)
end

return mlp_and_experts
