"""Small random models of each architecture, as Transformers makes them and as llama.cpp's converter stores them."""

import copy
import math

import pytest
from torch_support import torch

gguf, transformers = pytest.importorskip("gguf"), pytest.importorskip("transformers")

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
}
# GGUF has no place for these cases' windows, scale of the scores, dense layers or limit.
NOT_IN_GGUF = {"mistral", "qwen2", "gemma2-scale", "qwen2-moe-window", "qwen3-moe-dense-first", "gpt-oss-limit"}
GGUF_CASES = [case for case in CASES if case not in NOT_IN_GGUF]
PLUGIN_CASES = {"gemma": ("gemma", {"head_dim": 32})}


def save(case, folder, **changes):
    """Every parameter is large enough to show in the logits, and is a bf16, which the f32 run holds exactly."""
    kind, settings = (CASES | PLUGIN_CASES)[case]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy({**SIZES, **settings, **changes}))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if "norm" in name or "sinks" in name:
            parameter.data += 0.3 * torch.randn_like(parameter)
        else:
            parameter.data.normal_(std=0.3 if name.endswith("bias") else parameter.shape[-1] ** -0.5)
    model.bfloat16().save_pretrained(folder)
    return folder


def load(folder, dtype):
    """Casting a loaded model would also round its RoPE frequencies. Only eager attention has the soft cap."""
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="eager")


def _write_rope(writer, model):
    config = model.config
    parameters = config.rope_parameters.get("full_attention", config.rope_parameters)
    kind, size = parameters["rope_type"], getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_rope_dimension_count(int(size * parameters.get("partial_rotary_factor", 1)))
    writer.add_rope_freq_base(parameters["rope_theta"])
    if "sliding_attention" in config.rope_parameters:
        writer.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(parameters["factor"])
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(ORIGINAL_CONTEXT)
    if kind == "llama3":
        plain = parameters["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq).numpy())
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(CONTEXT / ORIGINAL_CONTEXT, ORIGINAL_CONTEXT)))
        for which in ("short", "long"):
            writer.add_tensor(f"rope_factors_{which}.weight", torch.tensor(parameters[f"{which}_factor"]).numpy())


def _write_metadata(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("gpt2")  # llama.cpp's server needs one, though it is given ids
    writer.add_token_list([f"t{token}" for token in range(config.vocab_size)])
    writer.add_token_merges(["t 0"])
    writer.add_eos_token_id(config.eos_token_id)
    if hasattr(config, "num_experts"):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    if hasattr(config, "moe_intermediate_size"):
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    if writer.arch == "qwen2moe":
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
    if writer.arch in ("gemma2", "gemma3", "phi3", "gpt-oss"):
        writer.add_sliding_window(config.sliding_window or 0)
    if writer.arch == "gemma2":
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if writer.arch == "gemma3":
        writer.add_sliding_window_pattern(2)


def _gguf_architecture(config):
    others = {"mistral": "llama", "mixtral": "llama", "gemma3_text": "gemma3", "gpt_oss": "gpt-oss"}
    return others.get(config.model_type, config.model_type.replace("_", ""))


def _gguf_experts(name, values, kind):
    """The gates and the ups get a tensor each, and every matrix is n x k."""
    layer, part, is_bias = name.split(".")[2], name.split(".")[-1], name.endswith("_bias")
    values = values.transpose(1, 2) if kind == "gpt_oss" and not is_bias else values
    halves = (values[:, ::2], values[:, 1::2]) if kind == "gpt_oss" else values.chunk(2, dim=1)
    parts = zip(("gate", "up"), halves, strict=True) if part.startswith("gate_up") else [("down", values)]
    return [(f"blk.{layer}.ffn_{role}_exps.{'bias' if is_bias else 'weight'}", own) for role, own in parts]


def _gguf_parameters(model):
    """Views of the parameters, with the names that the gguf package gives them."""
    config, found = model.config, []
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == _gguf_architecture(config))
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        if ".experts." in name:
            found += _gguf_experts(name, parameter.data, config.model_type)
            continue
        own = names.get_name(name + ".weight" * name.endswith("sinks"), (".weight", ".bias"))
        found.append(
            (
                own.replace("ffn_norm", "post_attention_norm") if config.model_type == "gpt_oss" else own,
                parameter.data.squeeze(),
            )
        )
    return found


def _is_matrix(name, values):
    """Routers stay in f32, as in llama.cpp's files."""
    return values.ndim > 1 and name.endswith(".weight") and "gate_inp" not in name


def write_gguf(folder, path, format_of=lambda name: "BF16", split_experts=False):
    """`format_of` gives the type of a matrix, by its name in the file. The first files had a tensor for each expert."""
    model = load(folder, torch.float32)
    writer = gguf.GGUFWriter(path, _gguf_architecture(model.config))
    _write_metadata(writer, model.config)
    _write_rope(writer, model)
    for name, values in _gguf_parameters(model):
        if writer.arch == "llama" and ("attn_q." in name or "attn_k." in name):
            values = values.unflatten(0, (-1, 2, model.config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        if writer.arch.startswith("gemma") and "norm" in name:
            values = values + 1
        kind = gguf.GGMLQuantizationType[format_of(name) if _is_matrix(name, values) else "F32"]
        splits = split_experts and values.ndim == 3
        for i, part in enumerate(values if splits else [values]):
            own = name.replace("_exps", f".{i}") if splits else name
            writer.add_tensor(own, gguf.quantize(part.contiguous().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def save_unpacked(path, folder):
    """Gives the model in the folder the matrices of its GGUF file, in f32. It is not for Llama, whose rows move."""
    model, stored = load(folder, torch.float32), {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, values in _gguf_parameters(model):
        if _is_matrix(name, values):
            values.copy_(torch.from_numpy(gguf.dequantize(stored[name].data, stored[name].tensor_type)))
    model.save_pretrained(folder)
