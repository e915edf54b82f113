-- The block of a mixture of experts, in five launches: norm; router; route; the experts' gate and up; their down + residual.
-- A shared expert joins the others' stacks if it is like them, and otherwise takes three more launches.
local Stack = require("pieces.model.stack")
local mlp = require("pieces.blocks.mlp")
local read_stacks = require("pieces.model.expert_stacks")

local experts = {}

---@class Experts
---@field count integer
---@field top_k integer
---@field inner integer of one expert
---@field renormalize boolean the chosen scores are divided by their sum
---@field shared_inner integer? of an expert that every token takes, weighted by a sigmoid of its own
---@field is_in (fun(layer: integer): boolean)? if some layers have a plain MLP instead
---@field beside_mlp boolean? a layer has its MLP as well
---@field clamp {limit: number, alpha: number}? of gpt-oss's activation
---@field read_stacks (fun(writer: Writer): Stack[], Stack)? if a safetensors file does not store them as most do

---@class Routing
---@field count integer of the experts in the stacks
---@field top_k integer
---@field ids string
---@field weights string

---@class ExpertStacks
---@field gate_and_up Stack[] two, or one with both
---@field down Stack

local function route(writer, label, ids, keys, arguments)
    local program, shared = writer.program, keys.shared or 0
    local routing = { count = keys.experts + shared, top_k = keys.top_k + shared }
    routing.ids = program:tensor("activation", ids, "i32", { "rows", routing.top_k })
    routing.weights = program:tensor("activation", label .. "_weights", "f32", { "rows", routing.top_k })
    program:op("body", label, "route", keys, merge(arguments, { ids = routing.ids, weights = routing.weights }))
    return routing
end

---Each layer keeps its ids, so that after a step one can see which experts it touched.
---@param writer Writer
---@param keys table of `route`, beyond the sizes
---@param arguments table its inputs
---@return Routing
function experts.route(writer, keys, arguments)
    local own = writer.model.experts
    return route(writer, "route", writer:own_name("expert_ids"), merge({ experts = own.count, top_k = own.top_k }, keys), arguments)
end

local function keys_of(routing, own, n, repacked)
    return { n = n, k = own.k, experts = routing.count, top_k = routing.top_k, scales = own.scaling, layout = repacked and "repacked" }
end

local function write_up(writer, routing, stacks, x)
    local model, inner, clamp = writer.model, writer.model.experts.inner, writer.model.experts.clamp or {}
    local repacked, h = stacks[1]:can_repack(inner, true), writer:activation("experts_gated", routing.top_k * inner)
    local up = stacks[2] and writer:operands(stacks[2], repacked) or {}
    local keys = merge(keys_of(routing, stacks[1], inner, repacked), { glu = clamp.limit and "clamped" or model.activation })
    writer.program:op("body", "experts_up", "experts_up", keys, merge(writer:operands(stacks[1], repacked), clamp, {
        w_up = up.w, bias_up = up.bias, scales_up = up.scales, x = x, ids = routing.ids, h = h,
    }))
    return h
end

local function write_down(writer, routing, own, h, result)
    local repacked, width = own:can_repack(writer.model.width, true), writer.model.width
    writer.program:op("body", own.label, "experts_down", keys_of(routing, own, width, repacked),
        merge(writer:operands(own, repacked), { h = h, ids = routing.ids, routing = routing.weights }, result))
end

local function stacks_of(writer)
    local gate_and_up, down = (writer.model.experts.read_stacks or read_stacks)(writer)
    return { gate_and_up = gate_and_up, down = down }
end

---@param writer Writer
---@param routing Routing
---@param x string
---@param result {y: string, residual: string?}
---@param stacks ExpertStacks? by default the layer's
function experts.run(writer, routing, x, result, stacks)
    stacks = stacks or stacks_of(writer)
    write_down(writer, routing, stacks.down, write_up(writer, routing, stacks.gate_and_up, x), result)
end

local function join_shared(writer, stacks)
    local own, width = writer.model.experts, writer.model.width
    if own.shared_inner ~= own.inner then
        return false
    end
    local wholes = { stacks.gate_and_up[1], stacks.gate_and_up[#stacks.gate_and_up], stacks.down }
    local parts = {
        writer:matrix("shared_gate", own.inner, width), writer:matrix("shared_up", own.inner, width),
        writer:matrix("shared_down", width, own.inner),
    }
    for i, part in ipairs(parts) do
        if not wholes[i]:is_like(part) then
            return false
        end
    end
    for i, part in ipairs(parts) do
        wholes[i]:append(part)
    end
    return true
end

---@type Block
function experts.write(writer)
    local program, width, own = writer.program, writer.model.width, writer.model.experts
    local x = writer:norm("mlp_norm", { x = "hidden", y = writer:activation("normed", width) })
    local routers = { writer:matrix("router", own.count, width), own.shared_inner and writer:matrix("shared_router", 1, width) }
    local logits = program:tensor("activation", "router_logits", "f32", { "rows", own.count + #routers - 1 })
    writer:project(Stack.join(routers, "+"), { x = x }, logits)
    local stacks, keys, result = stacks_of(writer), { renormalize = own.renormalize and 1 }, { residual = "hidden", y = "hidden" }
    if not own.shared_inner or join_shared(writer, stacks) then
        keys = merge(keys, own.shared_inner and { shared = 1, shared_gate = 1 } or {})
        return experts.run(writer, experts.route(writer, keys, { logits = logits }), x, result, stacks)
    end
    local routed = experts.route(writer, keys, { logits = program:view("router_logits.routed", logits, 0, { "rows", own.count }) })
    local shared = route(writer, "shared_route", "shared_ids", { experts = 1, top_k = 1, scoring = "sigmoid" },
        { logits = program:view("router_logits.shared", logits, own.count, { "rows", 1 }) })
    experts.run(writer, routed, x, result, stacks)
    local h = mlp.gate(writer, { x = x }, own.shared_inner, "shared_")
    write_down(writer, shared, writer:matrix("shared_down", width, own.shared_inner), h, result)
end

return experts
