"""The Transformers config of a GGUF file. The tool has checked the metadata, and refused what it does not know."""

import math
import re
from collections.abc import Callable
from typing import Any

from transformers import AutoConfig

from .._tensor import Tensor

Fields = dict[str, Any]
SLIDING, FULL = "sliding_attention", "full_attention"
UNTURNED = 1e20  # a divisor above this stops a pair of Gemma 4's from turning
# The reader gives every number as a real one, but a config takes only these so.
REAL_KEYS = re.compile("freq_base|factor|scale|beta|softcapping|epsilon")


def _whole(value: Any) -> Any:
    if isinstance(value, list):
        return [_whole(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


class File:
    def __init__(self, metadata: dict[str, Any], tensors: dict[str, Tensor]) -> None:
        self.metadata = {key: value if REAL_KEYS.search(key) else _whole(value) for key, value in metadata.items()}
        self.tensors, self.architecture = tensors, metadata["general.architecture"]
        self.layers = self["block_count"] - self.get("nextn_predict_layers", 0)
        self.width, self.heads = self["embedding_length"], self["attention.head_count"]
        self.head_size = self.get("attention.key_length", self.width // self.heads)

    def get(self, key: str, default: Any = None) -> Any:
        return self.metadata.get(f"{self.architecture}.{key}", default)

    def __getitem__(self, key: str) -> Any:
        return self.metadata[f"{self.architecture}.{key}"]

    def of_layer(self, key: str, layer: int, default: Any = None) -> Any:
        value = self.get(key, default)
        return value[layer] if isinstance(value, list) else value

    def floats(self, name: str) -> list[float] | None:
        return self.tensors[name].numpy().flatten().tolist() if name in self.tensors else None

    def layer_types(self, period: int) -> list[str]:
        pattern = self.get("attention.sliding_window_pattern", period)
        slides = (
            pattern if isinstance(pattern, list) else [not pattern or (i + 1) % pattern for i in range(self.layers)]
        )
        return [SLIDING if each else FULL for each in slides]


def _rope(file: File) -> Fields:
    """Llama 3's scaling is stored as a divisor for each pair, which is LongRoPE with one set of factors."""
    kind, rotary = file.get("rope.scaling.type", "linear"), file.get("rope.dimension_count", file.head_size)
    factor = 1.0 if kind == "none" else file.get("rope.scaling.factor") or file.get("rope.scale_linear") or 1.0
    amplitude, positions = file.get("rope.scaling.attn_factor", 1.0), file["context_length"]
    original = file.get("rope.scaling.original_context_length", positions)
    rope: Fields = {"rope_type": "default", "rope_theta": file.get("rope.freq_base", 10000.0)}
    rope |= {} if rotary == file.head_size else {"partial_rotary_factor": rotary / file.head_size}
    short, long = file.floats("rope_factors_short.weight"), file.floats("rope_factors_long.weight")
    if kind == "yarn":
        betas = {
            f"beta_{end}": file.get(f"rope.scaling.yarn_beta_{end}", usual)
            for end, usual in (("fast", 32.0), ("slow", 1.0))
        }
        rope |= betas | {"rope_type": "yarn", "factor": factor, "original_max_position_embeddings": original}
        return rope | {
            "attention_factor": amplitude * (1 + 0.1 * math.log(max(factor, 1))),
            "truncate": file.architecture != "gpt-oss",
        }
    if not (short or long):
        short = long = file.floats("rope_freqs.weight") or ([1.0] * (rotary // 2) if amplitude != 1 else None)
        original = positions
    if short and long:
        rope |= {"short_factor": [factor * own for own in short], "long_factor": [factor * own for own in long]}
        rope |= {"rope_type": "longrope", "factor": positions / original, "attention_factor": amplitude}
        return rope | {"original_max_position_embeddings": original}
    return rope if factor == 1 else rope | {"rope_type": "linear", "factor": factor}


def _experts(file: File, count: str = "num_experts", top_k: str = "num_experts_per_tok") -> Fields:
    return {count: file["expert_count"], top_k: file["expert_used_count"]}


def _qwen_experts(file: File) -> Fields:
    """The first files lack both widths."""
    inner = file.get("expert_feed_forward_length") or file["feed_forward_length"] // file["expert_used_count"]
    return _experts(file) | {"moe_intermediate_size": inner}


def _shared_expert(file: File) -> Fields:
    inner = file.get("expert_shared_feed_forward_length") or file["feed_forward_length"]
    return _qwen_experts(file) | {"shared_expert_intermediate_size": inner}


def _llama(file: File) -> Fields:
    if file.get("expert_count"):
        return _experts(file, "num_local_experts") | {"model_type": "mixtral"}
    return {"attention_bias": "blk.0.attn_q.bias" in file.tensors, "mlp_bias": "blk.0.ffn_up.bias" in file.tensors}


def _gpt_oss(file: File) -> Fields:
    fields = {"sliding_window": file.get("attention.sliding_window", 128), "layer_types": file.layer_types(2)}
    inner = file.get("expert_feed_forward_length") or file["feed_forward_length"]
    return fields | _experts(file, "num_local_experts") | {"intermediate_size": inner, "model_type": "gpt_oss"}


def _phi3(file: File) -> Fields:
    original = file.get("rope.scaling.original_context_length", file["context_length"])
    return {
        "sliding_window": file.get("attention.sliding_window") or None,
        "original_max_position_embeddings": original,
    }


def _gemma(file: File, window: int, period: int, layers_at_27b: int) -> Fields:
    """A file does not hold the scale of the scores. It is the usual one, but for the model of 27B."""
    scalar = file.width // file.heads if file.layers == layers_at_27b else file.head_size
    window = file.get("attention.sliding_window", window)
    types = file.layer_types(period) if window else [FULL] * file.layers
    return {"query_pre_attn_scalar": scalar, "sliding_window": window or 4096, "layer_types": types}


def _gemma2(file: File) -> Fields:
    caps = {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
    return _gemma(file, 4096, 2, 46) | {key: file.get(key, usual) or None for key, usual in caps.items()}


def _gemma3(file: File) -> Fields:
    sliding = {"rope_type": "default", "rope_theta": file.get("rope.freq_base_swa", 10000.0)}
    fields = {"rope_parameters": {FULL: _rope(file), SLIDING: sliding}, "model_type": "gemma3_text"}
    return _gemma(file, 0, 6, 62) | fields | {"final_logit_softcapping": file.get("final_logit_softcapping") or None}


def _gemma4(file: File) -> Fields:
    fields, shared = _gemma3(file), file.get("attention.shared_kv_layers", 0)
    del fields["query_pre_attn_scalar"]
    full, divisors = fields["layer_types"].index(FULL), file.floats("rope_freqs.weight") or [1.0]
    turning = sum(own < UNTURNED for own in divisors) / len(divisors)
    theta = file.get("rope.freq_base", 10000.0)
    fields["rope_parameters"][FULL] = {
        "rope_type": "proportional",
        "rope_theta": theta,
        "partial_rotary_factor": turning,
    }
    inputs, inners = (
        file.tensors.get("per_layer_token_embd.weight"),
        [file.of_layer("feed_forward_length", i) for i in (0, -1)],
    )
    fields |= {
        "model_type": "gemma4_text",
        "head_dim": file.get("attention.key_length_swa", file.head_size),
        "global_head_dim": file.head_size,
        "num_global_key_value_heads": file.of_layer("attention.head_count_kv", full, file.heads),
        "attention_k_eq_v": f"blk.{full}.attn_v.weight" not in file.tensors,
        "num_kv_shared_layers": shared,
        "use_double_wide_mlp": inners[1] == 2 * inners[0],
        "hidden_size_per_layer_input": file.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": (inputs or file.tensors["token_embd.weight"]).shape[0],
    }
    if file.get("expert_count"):
        fields |= _experts(file, top_k="top_k_experts") | {"enable_moe_block": True}
        fields["moe_intermediate_size"] = file.get("expert_feed_forward_length", inners[0])
    return fields


def _qwen3_5(file: File) -> Fields:
    """Each value head gets its own copy of its key head, since the file has them in another order than Transformers."""
    heads, period = file["ssm.time_step_rank"], file.get("full_attention_interval", 4)
    axes = {"mrope_section": file.get("rope.dimension_sections", [11, 11, 10])[:3], "mrope_interleaved": True}
    return {
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention" if (i + 1) % period else FULL for i in range(file.layers)],
        "linear_num_key_heads": heads,
        "linear_num_value_heads": heads,
        "linear_key_head_dim": file["ssm.state_size"],
        "linear_value_head_dim": file["ssm.inner_size"] // heads,
        "rope_parameters": {"partial_rotary_factor": 1.0} | _rope(file) | axes,
    }


# What each has beyond the common fields. Its `model_type` is its name, unless it gives another.
ARCHITECTURES: dict[str, Callable[[File], Fields]] = {
    "llama": _llama,
    "qwen2": lambda file: {},
    "qwen3": lambda file: {},
    "qwen2moe": lambda file: _shared_expert(file) | {"model_type": "qwen2_moe", "norm_topk_prob": False},
    "qwen3moe": lambda file: _qwen_experts(file) | {"model_type": "qwen3_moe", "norm_topk_prob": True},
    "qwen35": _qwen3_5,
    "qwen35moe": lambda file: _qwen3_5(file) | _shared_expert(file) | {"model_type": "qwen3_5_moe_text"},
    "gpt-oss": _gpt_oss,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "phi3": _phi3,
}


def config_of(file: File, stop: list[int]) -> Any:
    if file.get("attention.scale"):
        raise ValueError(
            f"{file.architecture}.attention.scale is set, which no config of Transformers can say; use a Decoder"
        )
    fields = {
        "model_type": file.architecture,
        "vocab_size": file.tensors["token_embd.weight"].shape[0],
        "hidden_size": file.width,
        "intermediate_size": file.of_layer("feed_forward_length", 0) or file.width,
        "num_hidden_layers": file.layers,
        "num_attention_heads": file.heads,
        "num_key_value_heads": file.of_layer("attention.head_count_kv", 0, file.heads),
        "head_dim": file.head_size,
        "max_position_embeddings": file["context_length"],
        "rms_norm_eps": file["attention.layer_norm_rms_epsilon"],
        "rope_parameters": _rope(file),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "bos_token_id": file.metadata.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": stop or None,
        "pad_token_id": None,
    }
    fields |= ARCHITECTURES[file.architecture](file)
    return AutoConfig.for_model(fields.pop("model_type"), **fields)
