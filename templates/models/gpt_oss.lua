-- gpt-oss: biases everywhere, sinks, a window in every other layer, and experts with a clamped activation.
local Stack = require("pieces.model.stack")
local config = require("pieces.model.config")
local decoder = require("pieces.model.decoder")
local gguf = require("pieces.model.gguf")
local packed = require("pieces.model.packed")
local rope = require("pieces.model.rope")
local usual_stacks = require("pieces.model.expert_stacks")

local THETA, WINDOW = 150000, 128
local CLAMP = { limit = 7, alpha = 1.702 }
local YARN = { factor = 32, original = 4096, fast = 32, slow = 1, truncate = false, amplitude = rope.yarn_amplitude(32) }

local function import_floats(writer, source, n, k, keys)
    local count, dtype = writer.model.experts.count, writer.model.dtype
    local problem = ("import_experts n=%d k=%d experts=%d dtype=%s weights=%s%s"):format(n, k, count, source.type, dtype, keys)
    return { problem = problem, shape = { count * n, k }, sources = { merge(source, { operand = "from" }) }, flaws = {} }
end

local function import_mxfp4(writer, module, n, k, interleaved)
    local checkpoint, count = writer.checkpoint, writer.model.experts.count
    if k % 32 > 0 then
        checkpoint.file.refuse(("%s has rows of %d, but mxfp4 needs a multiple of 32"):format(module, k))
    end
    local codes = checkpoint:take_bytes(module .. "_blocks", { count, n, k // 32, 16 }, { count * n, k // 2 })
    local scales = checkpoint:take_bytes(module .. "_scales", { count, n, k // 32 }, { count * n, k // 32 })
    local problem = ("import_fp4 n=%d k=%d dtype=u8 weights=mxfp4 interleaved=%d"):format(count * n, k, interleaved and n or 0)
    local sources = { merge(codes, { operand = "codes" }), merge(scales, { operand = "scales" }) }
    return { problem = problem, shape = { count * n, k }, sources = sources, flaws = packed.FP4_FLAWS }
end

-- A safetensors file has each expert in mxfp4 as n x k, or in floats as k x n. The outputs of the gate and the up take turns.
local function read_stack(writer, role, n, k)
    local checkpoint, count, interleaved = writer.checkpoint, writer.model.experts.count, role == "experts_gate_up"
    local module, keys = checkpoint:module(role, writer.layer), interleaved and " interleaved=1" or ""
    local bias = checkpoint:take(module .. "_bias", { count, n }, { count * n, 1 })
    bias = import_floats(writer, bias, n, 1, keys)
    if checkpoint:is_quantised(module, module .. "_blocks") then
        return Stack.of(role, "mxfp4", import_mxfp4(writer, module, n, k, interleaved), bias)
    end
    checkpoint.keeps_formats = true
    local source = checkpoint:take(module, { count, k, n }, { count * k, n })
    return Stack.of(role, writer.model.dtype, import_floats(writer, source, n, k, " transposed=1" .. keys), bias)
end

local function read_stacks(writer)
    local inner, width = writer.model.experts.inner, writer.model.width
    if writer.checkpoint:type_of(writer.checkpoint:name("experts_down", writer.layer)) then -- shapecut has reordered them already
        return usual_stacks(writer)
    end
    return { read_stack(writer, "experts_gate_up", 2 * inner, width) }, read_stack(writer, "experts_down", width, inner)
end

return decoder({
    contract = 1,
    gguf_architecture = "gpt-oss",
    defaults = {
        vocab_size = 201088, hidden_size = 2880, intermediate_size = 2880, num_hidden_layers = 36, num_attention_heads = 64,
        num_key_value_heads = 8, head_dim = 64, max_position_embeddings = 131072, rms_norm_eps = 1e-5, rope_theta = THETA,
    },
    sinks = true, stacked_experts = true,
    tensor_names = { router = "mlp.router" },
    gguf_names = { mlp_norm = "post_attention_norm" },
    biases = function(settings)
        local attention = settings:flag("attention_bias", true)
        return { qkv = attention, o = attention, router = true, experts = true }
    end,
    read_experts = function(settings, sizes)
        return config.experts(settings, { count = 128, top_k = 4 }, {
            inner = sizes.inner, renormalize = true, read_stacks = read_stacks,
            clamp = { limit = settings:positive("swiglu_limit", CLAMP.limit), alpha = settings:positive("swiglu_alpha", CLAMP.alpha) },
        })
    end,
    read_config = function(settings, model)
        model.windows = config.windows(settings, model.layers, settings:size_or_none("sliding_window", WINDOW), function(layer)
            return layer % 2 == 0
        end)
        if not config.rope_parameters(settings) then
            model.rope = rope.yarn(settings:positive("rope_theta", THETA), model.head_size, YARN)
        end
    end,
    read_gguf = function(metadata, model)
        model.dtype = "bf16" -- the residual stream outgrows f16
        model.experts = gguf.experts(metadata, model.inner, { renormalize = true, clamp = CLAMP })
        model.windows = gguf.windows(metadata, model.layers, WINDOW, 2)
        model.rope = gguf.rope(metadata, model, YARN.truncate) -- which the file has no key for
    end,
})
