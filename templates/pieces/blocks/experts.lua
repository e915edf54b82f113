-- The block of a mixture of experts, in five launches: norm; router; route; the experts' gate and up; their down + residual.
-- A shared expert is wider than the others, so it takes three more.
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
---@field clamp {limit: number, alpha: number}? of gpt-oss's activation
---@field read_stacks (fun(writer: Writer): Stack[], Stack)? if a safetensors file does not store them as most do

---@class Routing
---@field prefix string of its launches' labels
---@field count integer
---@field top_k integer
---@field ids string
---@field weights string

local function route(writer, routing, logits, keys)
    local program, prefix, top_k = writer.program, routing.prefix, routing.top_k
    routing.ids = program:tensor("activation", prefix == "" and writer:own_name("expert_ids") or prefix .. "expert_ids", "i32", { "rows", top_k })
    routing.weights = program:tensor("activation", prefix .. "expert_weights", "f32", { "rows", top_k })
    program:op("body", prefix .. "route", "route", merge({ experts = routing.count, top_k = top_k }, keys),
        { logits = logits, ids = routing.ids, weights = routing.weights })
    return routing
end

local function write_router(writer, x)
    local own, width, program = writer.model.experts, writer.model.width, writer.program
    local routers = { writer:matrix("router", own.count, width), own.shared_inner and writer:matrix("shared_router", 1, width) }
    local logits = program:tensor("activation", "router_logits", "f32", { "rows", own.count + #routers - 1 })
    writer:project(Stack.join(routers, "+"), { x = x }, logits)
    local function columns(name, first, count)
        return own.shared_inner and program:view(logits .. name, logits, first, { "rows", count }) or logits
    end
    local routed = { prefix = "", count = own.count, top_k = own.top_k }
    route(writer, routed, columns(".routed", 0, own.count), { renormalize = own.renormalize and 1 })
    return routed, own.shared_inner
        and route(writer, { prefix = "shared_", count = 1, top_k = 1 }, columns(".shared", own.count, 1), { scoring = "sigmoid" })
end

local function keys_of(routing, own, n, repacked)
    return { n = n, k = own.k, experts = routing.count, top_k = routing.top_k, scales = own.scaling, layout = repacked and "repacked" }
end

-- `stacks` has the gate and the up, or one with both.
local function write_up(writer, routing, stacks, x)
    local model, inner, clamp = writer.model, writer.model.experts.inner, writer.model.experts.clamp or {}
    local repacked, h = stacks[1]:can_repack(inner, true), writer:activation("experts_gated", routing.top_k * inner)
    local up = stacks[2] and writer:operands(stacks[2], repacked) or {}
    local glu = clamp.limit and "clamped" or model.activation
    local keys = merge(keys_of(routing, stacks[1], inner, repacked), { glu = glu })
    writer.program:op("body", "experts_up", "experts_up", keys, merge(writer:operands(stacks[1], repacked), clamp, {
        w_up = up.w, bias_up = up.bias, scales_up = up.scales, x = x, ids = routing.ids, h = h,
    }))
    return h
end

local function write_down(writer, routing, own, h)
    local repacked, width = own:can_repack(writer.model.width, true), writer.model.width
    writer.program:op("body", own.label, "experts_down", keys_of(routing, own, width, repacked), merge(writer:operands(own, repacked), {
        h = h, ids = routing.ids, routing = routing.weights, residual = "hidden", y = "hidden",
    }))
end

---@type Block
function experts.write(writer)
    local model, own = writer.model, writer.model.experts
    local x = writer:norm("mlp_norm", { x = "hidden", y = writer:activation("normed", model.width) })
    local routed, shared = write_router(writer, x)
    local gate_and_up, down = (own.read_stacks or read_stacks)(writer)
    local h = write_up(writer, routed, gate_and_up, x)
    local shared_h = shared and mlp.gate(writer, { x = x }, own.shared_inner, "shared_")
    write_down(writer, routed, down, h)
    if shared then
        write_down(writer, shared, writer:matrix("shared_down", model.width, own.shared_inner), shared_h)
    end
end

return experts
