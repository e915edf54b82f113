"""Gives a model the tensors of a GGUF file, and undoes what llama.cpp's converter did to them."""

import re
from typing import Any

import torch

from .._progress import counted
from .._tensor import LIBRARY_NAMES, Tensor
from .._views import FLOAT_BYTES, Operand
from .filling import Filler, Matrix
from .gguf_config import File

# What Transformers may call each. The first that the model has is the one.
OUTER_NAMES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "per_layer_token_embd": "embed_tokens_per_layer",
    "per_layer_model_proj": "per_layer_model_projection",
    "per_layer_proj_norm": "per_layer_projection_norm",
}
LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    "attn_qkv": "self_attn.qkv_proj linear_attn.in_proj_qkv",
    "attn_output": "self_attn.o_proj",
    "attn_sinks": "self_attn.sinks",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj mlp.gate_up_proj",
    "ffn_down": "mlp.down_proj",
    "post_ffw_norm": "post_feedforward_layernorm",
    "ffn_gate_inp": "mlp.gate mlp.router router.proj",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    **{f"ffn_{part}_shexp": f"mlp.shared_expert.{part}_proj" for part in ("gate", "up", "down")},
    # Gemma 4
    "ffn_gate_inp.scale": "router.scale",
    "ffn_down_exps.scale": "router.per_expert_scale",
    **{f"post_ffw_norm_{i}": f"post_feedforward_layernorm_{i}" for i in (1, 2)},
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "layer_output_scale": "layer_scalar",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    # Qwen3.5
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_out": "linear_attn.out_proj",
    "ssm_norm": "linear_attn.norm",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt": "linear_attn.dt_bias",
}
NAME = re.compile(r"(?:blk\.(\d+)\.)?(.*?)(\.weight|\.bias)?$")
EXPERTS = re.compile(r"ffn_(gate_up|gate|up|down)(?:_exps|\.(\d+))")
GAINS_OF_1_PLUS = ("gemma2", "gemma3", "qwen35", "qwen35moe")


def _read(tensor: Tensor, device: str) -> Any:
    """A stack of experts becomes one matrix."""
    data = torch.tensor(tensor._storage, device=device)
    if tensor.dtype in FLOAT_BYTES:
        return data.view(getattr(torch, LIBRARY_NAMES[tensor.dtype])).view(tensor.shape)
    return Matrix(
        data.view(-1, Tensor(None, tensor.dtype, tensor.shape[-1:], "cpu").nbytes), tensor.dtype, tensor.shape[-1]
    )


def _rows(value: Any, chosen: Operand | slice) -> Any:
    return value._replace(blocks=value.blocks[chosen]) if isinstance(value, Matrix) else value[chosen]


def _as_transformers_has_it(file: File, role: str, value: Any, height: int) -> Any:
    rows = torch.arange(height, device="cpu")
    if file.architecture == "llama" and role in (
        "attn_q",
        "attn_k",
    ):  # the values that turn together were made neighbours
        return _rows(value, rows.view(-1, file.head_size // 2, 2).transpose(1, 2).flatten())
    if file.architecture in GAINS_OF_1_PLUS and "norm" in role and role != "ssm_norm":
        return value.float() - 1
    if role == "ssm_a":
        return (-value.float()).log()
    if file.architecture.startswith("qwen35") and role in ("attn_qkv", "ssm_conv1d"):
        keys, copies = (
            file["ssm.group_count"] * file["ssm.state_size"],
            file["ssm.time_step_rank"] // file["ssm.group_count"],
        )
        return _rows(
            value, torch.cat([rows[:keys].repeat(copies), rows[keys : 2 * keys].repeat(copies), rows[2 * keys :]])
        )
    return value


def _put_experts(filler: Filler, file: File, layer: str, found: re.Match[str], ending: str, value: Any) -> None:
    part, expert = found.groups()
    module = next(name for name in (f"{layer}mlp.experts", f"{layer}experts") if filler.has(f"{name}.down_proj"))
    if expert is not None:
        filler.put(f"{module}.{expert}.{part}_proj{ending}", value)
        return
    rows = value if isinstance(value, Matrix) else value.flatten(0, 1)
    if part in ("gate_up", "down"):
        filler.put_stacked(f"{module}.{part}_proj{'_bias' * (ending == '.bias')}", rows)
        return
    count = file["expert_count"]
    n = len(rows.blocks if isinstance(rows, Matrix) else rows) // count
    for i in range(count):
        filler.put(f"{module}.{i}.{part}_proj{ending}", _rows(rows, slice(i * n, (i + 1) * n)))


def fill(filler: Filler, file: File, used: list[str], quiet: bool) -> None:
    """`used` has the tensors that the file's step reads, layer after layer."""
    for name in counted([name for name in used if not name.startswith("rope_")], "loaded {} of {} tensors", quiet):
        number, role, ending = NAME.findall(name)[0]
        layer, tensor = number and f"layers.{number}.", file.tensors[name]
        value = _read(tensor, filler.device)
        if found := EXPERTS.fullmatch(role):
            _put_experts(filler, file, layer, found, ending, value)
            continue
        modules = (LAYER_NAMES if layer else OUTER_NAMES)[role].split()
        names = [layer + module + end for module in modules for end in (ending, "")]
        target = next(filter(filler.has, names), names[0])
        filler.put(target, _as_transformers_has_it(file, role, value, tensor.shape[0]))
