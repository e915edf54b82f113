"""The small models as llama.cpp's converter stores them."""

import math

import pytest
from small_models import CASES, CONTEXT, ORIGINAL_CONTEXT, load
from torch_support import torch

gguf = pytest.importorskip("gguf")

# GGUF has no place for these cases' windows, scale of the scores, dense layers or limit, or name for the last.
NOT_IN_GGUF = {
    "mistral",
    "qwen2",
    "gemma2-scale",
    "qwen2-moe-window",
    "qwen3-moe-dense-first",
    "gpt-oss-limit",
    "gemma4-unified",
}
OTHER_NAMES = {
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "linear_attn.dt_bias": "ssm_dt.bias",
}
GGUF_CASES = [case for case in CASES if case not in NOT_IN_GGUF]


def _write_rope(writer, model):
    config = model.config
    parameters = config.rope_parameters.get("full_attention", config.rope_parameters)
    last = config.per_layer_config[-1] if writer.arch == "gemma4" else config
    kind, size = parameters["rope_type"], getattr(last, "head_dim", config.hidden_size // config.num_attention_heads)
    share = parameters.get("partial_rotary_factor", 1)
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_rope_dimension_count(size if kind == "proportional" else int(size * share))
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
    if kind == "proportional":
        writer.add_tensor("rope_freqs.weight", torch.where(torch.arange(0, size, 2) < share * size, 1, 1e30).numpy())
    if kind == "longrope":
        writer.add_rope_scaling_attn_factors(math.sqrt(1 + math.log(CONTEXT / ORIGINAL_CONTEXT, ORIGINAL_CONTEXT)))
        for which in ("short", "long"):
            writer.add_tensor(f"rope_factors_{which}.weight", torch.tensor(parameters[f"{which}_factor"]).numpy())


def _write_gemma4(writer, config):
    layers = [config.per_layer_config[layer] for layer in range(config.num_hidden_layers)]
    doubled = [
        config.use_double_wide_mlp and i >= len(layers) - config.num_kv_shared_layers for i in range(len(layers))
    ]
    writer.add_feed_forward_length([config.intermediate_size << is_doubled for is_doubled in doubled])
    writer.add_head_count_kv([layer.num_key_value_heads for layer in layers])
    for add in (writer.add_key_length_swa, writer.add_value_length_swa, writer.add_rope_dimension_count_swa):
        add(layers[0].head_dim)
    writer.add_sliding_window_pattern([kind == "sliding_attention" for kind in config.layer_types])
    writer.add_shared_kv_layers(config.num_kv_shared_layers)
    writer.add_embedding_length_per_layer_input(config.hidden_size_per_layer_input)
    if config.final_logit_softcapping:
        writer.add_final_logit_softcapping(config.final_logit_softcapping)


def _write_delta(writer, config):
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_group_count(config.linear_num_key_heads)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    writer.add_full_attention_interval(config.layer_types.index("full_attention") + 1)
    writer.add_rope_dimension_sections([*config.rope_parameters["mrope_section"], 0])


def _write_metadata(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    if writer.arch == "gemma4":
        _write_gemma4(writer, config)
    else:
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
    if writer.arch.startswith("qwen35"):
        _write_delta(writer, config)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("gpt2")  # llama.cpp's server needs one, though it is given ids
    writer.add_token_list([f"t{token}" for token in range(config.vocab_size)])
    writer.add_token_merges(["t 0"])
    writer.add_eos_token_id(config.eos_token_id)
    if getattr(config, "num_experts", None):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(getattr(config, "top_k_experts", None) or config.num_experts_per_tok)
    if inner := getattr(config, "intermediate_size" if writer.arch == "gpt-oss" else "moe_intermediate_size", None):
        writer.add_expert_feed_forward_length(inner)
    if writer.arch in ("qwen2moe", "qwen35moe"):
        writer.add_expert_shared_feed_forward_length(config.shared_expert_intermediate_size)
    if writer.arch in ("gemma2", "gemma3", "gemma4", "phi3", "gpt-oss"):
        writer.add_sliding_window(config.sliding_window or 0)
    if writer.arch == "gemma2":
        writer.add_attn_logit_softcapping(config.attn_logit_softcapping)
        writer.add_final_logit_softcapping(config.final_logit_softcapping)
    if writer.arch == "gemma3":
        writer.add_sliding_window_pattern(2)


def _gguf_architecture(config):
    others = {"mistral": "llama", "mixtral": "llama", "gpt_oss": "gpt-oss"}
    return others.get(config.model_type, config.model_type.removesuffix("_text").replace("_", ""))


def _gguf_experts(name, values, kind):
    """But in Gemma 4, the gates and the ups get a tensor each. And every matrix is n x k."""
    layer, part, is_bias = name.split(".")[2], name.split(".")[-1], name.endswith("_bias")
    if kind == "gemma4_text":
        return [(f"blk.{layer}.ffn_{part.removesuffix('_proj')}_exps.weight", values)]
    values = values.transpose(1, 2) if kind == "gpt_oss" and not is_bias else values
    halves = (values[:, ::2], values[:, 1::2]) if kind == "gpt_oss" else values.chunk(2, dim=1)
    parts = zip(("gate", "up"), halves, strict=True) if part.startswith("gate_up") else [("down", values)]
    return [(f"blk.{layer}.ffn_{role}_exps.{'bias' if is_bias else 'weight'}", own) for role, own in parts]


def _gguf_parameters(model):
    """Views of the parameters, with the names that the gguf package gives them."""
    config, found = model.config, []
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == _gguf_architecture(config))
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, values in model.state_dict().items():
        layer, last = name.split(".")[2:3], ".".join(name.split(".")[-2:])
        if ".experts." in name:
            found += _gguf_experts(name, values, config.model_type)
        elif last in OTHER_NAMES:
            found.append((f"blk.{layer[0]}.{OTHER_NAMES[last]}", values))
        elif name != "lm_head.weight" or not config.tie_word_embeddings:
            own = names.get_name(name + ".weight" * name.endswith(("sinks", "layer_scalar")), (".weight", ".bias"))
            own = own.replace("ffn_norm", "post_attention_norm") if config.model_type == "gpt_oss" else own
            found.append((own, values.squeeze() if values.ndim > 1 else values))
    return found


def _as_stored_for_delta(name, values, config):
    """The value heads that share a key head no longer lie together, and the rates are negated."""
    groups, keys = config.linear_num_key_heads, 2 * config.linear_num_key_heads * config.linear_key_head_dim

    def dealt(rows):
        return rows.unflatten(0, (groups, config.linear_num_value_heads // groups, -1)).transpose(0, 1).flatten(0, 2)

    role = name.split(".")[2] if name.startswith("blk.") else ""
    if role in ("attn_qkv", "ssm_conv1d"):
        return torch.cat([values[:keys], dealt(values[keys:])])
    if role in ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_dt", "ssm_a"):
        return dealt(-values.exp() if role == "ssm_a" else values)
    if role == "ssm_out":
        return dealt(values.T).T
    return values + 1 if "norm" in name and role != "ssm_norm" else values


def _is_matrix(name, values):
    """Routers and convolutions stay in f32, as in llama.cpp's files."""
    return values.ndim > 1 and name.endswith(".weight") and "gate_inp" not in name and "conv1d" not in name


def write_gguf(folder, path, format_of=lambda name: "BF16", split_experts=False):
    """`format_of` gives the type of a matrix, by its name in the file. The first files had a tensor for each expert."""
    model = load(folder, torch.float32)
    writer = gguf.GGUFWriter(path, _gguf_architecture(model.config))
    _write_metadata(writer, model.config)
    _write_rope(writer, model)
    for name, values in _gguf_parameters(model):
        if writer.arch == "llama" and ("attn_q." in name or "attn_k." in name):
            values = values.unflatten(0, (-1, 2, model.config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        if writer.arch in ("gemma2", "gemma3") and "norm" in name:
            values = values + 1
        if writer.arch.startswith("qwen35"):
            values = _as_stored_for_delta(name, values, model.config)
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
    """Gives the folder's model the matrices of its GGUF file, in f32. Not for Llama or Qwen3.5, whose rows move."""
    model, stored = load(folder, torch.float32), {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name, values in _gguf_parameters(model):
        if _is_matrix(name, values):
            values.copy_(torch.from_numpy(gguf.dequantize(stored[name].data, stored[name].tensor_type)))
    model.save_pretrained(folder)
