"""The problems that an accelerated model's modules launch, as they are now."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from . import _routed
from ._mlps import FusedMLP
from ._modules import Layer
from ._packed import Packed, Stack
from ._views import type_name


def _format_keys(module: Any) -> str:
    if not isinstance(module, Packed):
        return ""
    scales = module._buffers.get("scales")
    scaling = "" if scales is None else f" scales={'row' if scales.dim() == 1 else 'block'}"
    return f" weights={module.weights} layout={module.layout}{scaling}"


def _linear(layer: nn.Module, halves: int = 1) -> str:
    text = f"linear n={layer.out_features // halves} k={layer.in_features} bias={int(layer.bias is not None)}"
    text += f" dtype={type_name(layer.weight.dtype)}{_format_keys(layer)}"
    return text + (" launch=chained" if isinstance(layer, Layer) else "")


def _experts(module: Any) -> Iterator[str]:
    top_k = _routed.top_k_of(module.config)
    if not top_k:
        return
    for (part, halves), op in zip(_routed.PARTS.items(), ("experts_up", "experts_down"), strict=True):
        own = getattr(module, part)
        (count, n, k), dtype = (
            (own.tensor().shape, own.activations) if isinstance(own, Stack) else (own.shape, own.dtype)
        )
        text = f"{op} n={n // halves} k={k} experts={count} top_k={top_k} bias={int(module.has_bias)}"
        text += f" dtype={type_name(dtype)}{_format_keys(own)}"
        yield text + (f" glu={module._shapecut_gate.glu}" if halves > 1 else " launch=chained")


def problems_of(model: nn.Module) -> list[str]:
    problems, fused = set(), set()
    for module in model.modules():
        if isinstance(module, FusedMLP) and module.is_fusable():
            layers = [module.get_submodule(name) for name in module.products]
            if _linear(layers[0]) == _linear(layers[-1]):
                problems.add(f"{_linear(layers[0], 2 // len(layers))} glu={module.glu}")
                fused.update(layers)
        elif _routed.is_served(module):
            problems.update(_experts(module))
        elif isinstance(module, nn.Linear) and module not in fused:
            problems.add(_linear(module))
    return sorted(problems)
