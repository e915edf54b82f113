"""Small random models of each architecture, as Transformers makes them."""

import copy

import pytest
from torch_support import torch

transformers = pytest.importorskip("transformers")

VOCABULARY, WINDOW, ORIGINAL_CONTEXT, CONTEXT = 96, 8, 32, 128
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
    "pad_token_id": None,
    "eos_token_id": 1,
}


def rope(kind, **parameters):
    return {"rope_type": kind, "rope_theta": 100.0, **parameters}


def scaled_rope(kind, **parameters):
    return rope(kind, factor=4.0, original_max_position_embeddings=ORIGINAL_CONTEXT, **parameters)


def longrope(pairs):
    factors = {"short_factor": [1 + i / 8 for i in range(pairs)], "long_factor": [1.5 + i for i in range(pairs)]}
    return {"rope_parameters": rope("longrope", **factors), "original_max_position_embeddings": ORIGINAL_CONTEXT}


EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": WINDOW}
GEMMA4 = {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": rope("default", rope_theta=30.0),
        "full_attention": rope("proportional", partial_rotary_factor=0.25),
    },
}
QWEN3_5 = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": rope("default", partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True),
}
CASES = {
    "llama": ("llama", {"tie_word_embeddings": True}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "rms_norm_eps": 0.01}),
    "llama-llama3": ("llama", {"rope_parameters": scaled_rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0)}),
    "llama-linear": ("llama", {"rope_parameters": rope("linear", factor=4.0)}),
    "mistral": ("mistral", {"sliding_window": WINDOW, "head_dim": 32}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": scaled_rope("yarn")}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "gemma2": ("gemma2", {**GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma2-scale": ("gemma2", {**GEMMA, "query_pre_attn_scalar": 16}),
    "gemma3": (
        "gemma3_text",
        {
            **GEMMA,
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {
                "sliding_attention": rope("default", rope_theta=30.0),
                "full_attention": rope("linear", factor=4.0),
            },
        },
    ),
    "phi3": ("phi3", {"sliding_window": WINDOW}),
    "phi3-longrope": ("phi3", {**longrope(6), "partial_rotary_factor": 0.75}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "head_dim": 16}),
    "qwen2-moe": ("qwen2_moe", {**EXPERTS, "shared_expert_intermediate_size": 128}),
    "qwen2-moe-window": (
        "qwen2_moe",
        {
            **EXPERTS,
            "shared_expert_intermediate_size": 32,
            "use_sliding_window": True,
            "sliding_window": WINDOW,
            "decoder_sparse_step": 2,
        },
    ),
    "qwen3-moe": ("qwen3_moe", {**EXPERTS, "norm_topk_prob": True, "head_dim": 32}),
    "qwen3-moe-dense-first": ("qwen3_moe", {**EXPERTS, "mlp_only_layers": [0]}),
    "gpt-oss": (
        "gpt_oss",
        {
            "num_local_experts": 6,
            "head_dim": 32,
            "sliding_window": WINDOW,
            "rope_parameters": scaled_rope("yarn", truncate=False),
        },
    ),
    "gpt-oss-limit": ("gpt_oss", {"num_local_experts": 6, "head_dim": 32, "swiglu_limit": 0.5}),
    "gemma4": (
        "gemma4_text",
        {
            **GEMMA4,
            "num_hidden_layers": 4,
            "layer_types": 2 * GEMMA4["layer_types"],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": VOCABULARY,
            "final_logit_softcapping": 3.0,
        },
    ),
    "gemma4-moe": (
        "gemma4_text",
        {
            **GEMMA4,
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 3,
            "moe_intermediate_size": 32,
        },
    ),
    "gemma4-unified": ("gemma4_unified_text", {**GEMMA4, "global_head_dim": 512}),
    "qwen3.5": ("qwen3_5_text", QWEN3_5),
    "qwen3.5-moe": ("qwen3_5_moe_text", {**QWEN3_5, **EXPERTS, "shared_expert_intermediate_size": 32}),
}
PLUGIN_CASES = {"gemma": ("gemma", {"head_dim": 32})}


def save(case, folder, **changes):
    """Every parameter is large enough to show in the logits, and is a bf16, which the f32 run holds exactly."""
    kind, settings = (CASES | PLUGIN_CASES)[case]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy({**SIZES, **settings, **changes}))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.state_dict().items():
        if name.endswith("A_log"):  # so that memories last from one token to a hundred
            parameter.uniform_(-4, 0)
        elif any(word in name for word in ("norm", "sinks", "scale", "layer_scalar")):
            parameter += 0.3 * torch.randn_like(parameter)
        else:
            parameter.normal_(std=0.3 if name.endswith("bias") else parameter.shape[-1] ** -0.5)
    model.bfloat16().save_pretrained(folder)
    return folder


def load(folder, dtype):
    """Casting a loaded model would also round its RoPE frequencies. Only eager attention has the soft cap."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager")
    for module in model.modules():
        if hasattr(module, "limit"):  # Transformers 5.17 passes over gpt-oss's setting
            module.limit = getattr(model.config, "swiglu_limit", module.limit)
    return model


@torch.no_grad()
def unpacked_twin(model, plain):
    """Gives a plain model the values that a quantised one holds."""
    for name, module in model.named_modules():
        if hasattr(module, "for_model"):
            plain.get_parameter(name).copy_(module.for_model(module.unpack(torch.float32)))
        elif hasattr(module, "blocks"):
            plain.get_submodule(name).weight.copy_(module.unpack(torch.float32))
    return plain


@torch.no_grad()
def assert_greedy(exact, ids, prompt_length):
    """Each new token is the exact model's best, or behind it by no more than 16 bits' rounding moves a logit."""
    logits = exact(ids[None, :-1]).logits[0, prompt_length - 1 :]
    behind = logits.amax(-1) - logits.gather(-1, ids[prompt_length:, None])[:, 0]
    assert (behind <= 0.1 * logits.std()).all(), behind
