"""Runs the stacked experts of a Transformers model, through its interface for implementations of experts."""

import copy
import sys
from typing import Any, NamedTuple

import torch
from torch import nn

from . import _torch
from ._experts import experts
from ._mlps import ACTIVATIONS, KnownActivation, probe
from ._modules import HALF_TYPES, KERNEL_TYPES, autocast_type
from ._packed import Stack
from ._tensor import Tensor
from ._views import Operand

NAME = "shapecut"
PARTS = {"gate_up_proj": 2, "down_proj": 1}  # and how many matrices each has of an expert
MOST_ROWS = 64  # of one launch
UNPACKING_TOKENS = 256  # for each expert, from which PyTorch's product pays for unpacking it


class Gate(NamedTuple):
    """What was found out about a module of experts."""

    glu: str
    activation: KnownActivation

    def __reduce__(self) -> Any:
        return _registered_gate, tuple(self)


def _registered_gate(*fields: Any) -> Gate:
    """A process that unpickles a model must know the implementation too."""
    from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

    ALL_EXPERTS_FUNCTIONS.register(NAME, forward)
    return Gate(*fields)


def top_k_of(config: Any) -> int:
    sizes = (getattr(config, name, None) for name in ("num_experts_per_tok", "top_k_experts"))
    return next((size for size in sizes if isinstance(size, int)), 0)


def is_experts(module: nn.Module) -> bool:
    return "transformers.integrations.moe" in sys.modules and {"is_transposed", "has_gate"} <= set(vars(module))


def _has_stacks(module: nn.Module) -> bool:
    return any(isinstance(getattr(module, part, None), Stack) for part in PARTS)


def _is_interleaved(module: nn.Module) -> bool:
    return not getattr(module, "is_concatenated", not module.is_transposed)


def _glu_of(module: nn.Module) -> str | None:
    gate, up = probe()[None], probe().roll(77)[None]
    both = torch.stack([gate, up], -1).flatten(1) if _is_interleaved(module) else torch.cat([gate, up], -1)
    known = {name: act(gate) * up for name, act in ACTIVATIONS.items()}
    if isinstance(limit := getattr(module, "limit", None), int | float) and hasattr(module, "alpha"):
        gate = gate.clamp(max=limit)
        known["clamped"] = (up.clamp(-limit, limit) + 1) * gate * torch.sigmoid(module.alpha * gate)
    try:
        values = module._apply_gate(both)
        return next((name for name, own in known.items() if torch.allclose(values, own, 1e-7, 1e-7)), None)
    except RuntimeError:  # it has weights of its own
        return None


def why_not_served(module: nn.Module) -> str | None:
    if not module.has_gate or getattr(module, "has_post_expert_norm", False):
        return "its experts are no plain gated MLPs"
    if getattr(module, "_is_expert_parallel", False):
        return "its experts are shared out among devices"
    for own in (getattr(module, part, ()) for part in PARTS):
        dtype = getattr(own, "dtype", None)
        if not isinstance(own, Stack) and (type(own) not in _torch.PLAIN_TYPES or dtype not in KERNEL_TYPES):
            return "its weights are no plain tensors of floats"
    return None


def empty_stack(module: nn.Module, part: str) -> Stack:
    own = getattr(module, part)
    count, n, k = (own.mT if module.is_transposed else own).shape
    interleaved = PARTS[part] > 1 and _is_interleaved(module)
    return Stack(count, n, k, transposed=module.is_transposed, interleaved=interleaved)


def _offer_dense_state(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A stack is shown only the entries below its own name."""
    for part in PARTS:
        if prefix + part in state and isinstance(stack := getattr(module, part), Stack):
            state[f"{prefix}{part}.weight"] = stack.from_model(state.pop(prefix + part))


def put_stack(module: nn.Module, part: str, stack: Stack) -> None:
    if not _has_stacks(module):
        module.register_load_state_dict_pre_hook(_offer_dense_state)
        # Transformers' batched implementations cannot read a stack, so the model's later choice must not reach it.
        module.config = copy.copy(module.config)
        module.config._experts_implementation_internal = "eager"
    delattr(module, part)
    module.add_module(part, stack)


def _why_not_readable(module: nn.Module) -> str | None:
    dense = [own for part in PARTS if not isinstance(own := getattr(module, part), Stack)]
    if dense and (module.is_transposed or _is_interleaved(module)):
        return "its matrices are stored transposed, which our kernels read only once they are quantised"
    if any(own.dtype not in HALF_TYPES for own in dense):
        return "its weights are f32"
    return None


def is_served(module: nn.Module) -> bool:
    is_ours = "_shapecut_gate" in vars(module) and module.config._experts_implementation == NAME
    return is_ours and not _why_not_readable(module)


def note_implementations(model: nn.Module) -> None:
    """A model's experts share the config that `serve` changes. They go on with this wherever they are not ours."""
    for module in filter(is_experts, model.modules()):
        if module.config._experts_implementation != NAME:
            module._shapecut_fallback = module.config._experts_implementation


def serve(module: nn.Module) -> str | None:
    """Returns why our kernels will not run them, if so."""
    if (glu := _glu_of(module)) is None:
        return "its activation is not one of ours"
    if reason := _why_not_readable(module):
        return reason
    act_fn = module._modules.get("act_fn")
    module._shapecut_gate = _registered_gate(glu, KnownActivation() if act_fn is None else KnownActivation.of(act_fn))
    module.config._experts_implementation_internal = NAME
    return None


def _takes(module: nn.Module, x: Operand, ids: Operand, weights: Operand) -> bool:
    act_fn, stacks = module._modules.get("act_fn"), [getattr(module, part) for part in PARTS]
    if "_apply_gate" in module.__dict__ or (
        act_fn is not None and not module._shapecut_gate.activation.is_still(act_fn)
    ):
        return False
    if x.dtype not in HALF_TYPES or autocast_type(x) not in (None, x.dtype):
        return False
    if _torch.needs_gradient(x, weights, *module._parameters.values()):
        return False
    if not all(own.goes_with(x.dtype) for own in stacks if isinstance(own, Stack)):
        return False
    dense = [own for own in stacks if not isinstance(own, Stack)]
    if len(dense) == len(stacks) and x.shape[0] > module.max_batch:
        return False
    if any(own.dtype != x.dtype or not own.is_contiguous() for own in dense):
        return False
    return len(dense) > 0 or ids.numel() < UNPACKING_TOKENS * stacks[0].count


def _operands(module: nn.Module, part: str) -> list[Any]:
    own, bias = getattr(module, part), getattr(module, f"{part}_bias") if module.has_bias else None
    if not isinstance(own, Stack):
        return [own, None, "native", bias, None]
    scales = own._buffers.get("scales")
    scales = None if scales is None else scales.unflatten(0, (own.count, -1))
    bias = None if bias is None else own.in_our_order(bias)
    return [own.blocks.view(own.count, own.n, -1), own.weights, own.layout, bias, scales]


def _run(x: Operand, ids: Operand, weights: Operand, glu: str, limit: float, alpha: float, *stacks: Any) -> Operand:
    """The op shapecut::experts. A stack that comes with a format is bytes."""
    (gate_up, *_, gate_up_bias, gate_up_scales), (down, *_, down_bias, down_scales) = stacks[:5], stacks[5:]
    matrices = [
        own if dtype is None else Tensor(own, dtype, (*own.shape[:2], k), str(own.device), layout)
        for (own, dtype, layout), k in ((stacks[:3], down.shape[1]), (stacks[5:8], gate_up.shape[1] // 2))
    ]
    options = {"gate_up_bias": gate_up_bias, "down_bias": down_bias, "limit": limit, "alpha": alpha}
    options |= {"gate_up_scales": gate_up_scales, "down_scales": down_scales}
    chunks = zip(*(own.split(MOST_ROWS) for own in (x, ids, weights)), strict=True)
    results = [
        experts(rows, matrices[0], matrices[1], chosen, shares, glu, **options) for rows, chosen, shares in chunks
    ]
    return results[0] if len(results) == 1 else torch.cat(results)


_STACK = "Tensor {0}, str? {0}_dtype, str {0}_layout, Tensor? {0}_bias, Tensor? {0}_scales"
_torch.define(
    "experts(Tensor x, Tensor ids, Tensor weights, str glu, float limit, float alpha, "
    f"{_STACK.format('gate_up')}, {_STACK.format('down')}) -> Tensor",
    _run,
    lambda x, *_: x.new_empty(x.shape),
)


def forward(module: nn.Module, hidden_states: Operand, *routing: Operand, **named: Operand) -> Operand:
    gate = module.__dict__.get("_shapecut_gate")
    if gate is None or named or not _takes(module, hidden_states, *routing):
        name = None if _has_stacks(module) else module.__dict__.get("_shapecut_fallback")
        functions = sys.modules["transformers.integrations.moe"].ALL_EXPERTS_FUNCTIONS
        fallback = functions.get_interface(name or "eager", type(module).forward.__wrapped__)
        return fallback(module, hidden_states, *routing, **named)
    clamp = (float(module.limit), float(module.alpha)) if gate.glu == "clamped" else (0.0, 0.0)
    run = _torch.ops.experts if _torch.needs_dispatcher(hidden_states) else _run
    return run(
        hidden_states, *routing, gate.glu, *clamp, *_operands(module, "gate_up_proj"), *_operands(module, "down_proj")
    )
