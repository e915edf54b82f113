"""Says what `accelerate` did to a model."""

import math
import re
import sys
import warnings
from collections import defaultdict
from typing import Any

from torch import nn

from ._modules import HALF_TYPES, Linear
from ._packed import Packed
from ._routed import is_served

LOW_SHARE = 0.5


def bytes_of(model: nn.Module) -> int:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def _experts_read(model: nn.Module) -> float:
    """The share of a layer's experts that a token reads, by the names that Transformers' configs give it."""
    config: Any = getattr(model, "config", None)
    config = getattr(config, "text_config", config)
    chosen, total = (
        next((value for name in names if isinstance(value := getattr(config, name, None), int)), 0)
        for names in (
            ("num_experts_per_tok", "top_k_experts"),
            ("num_experts", "num_local_experts", "n_routed_experts"),
        )
    )
    return chosen / total if chosen and total else 1


def _matrices(module: nn.Module) -> list[Any]:
    """The weights that a module reads whole. A token reads only one row of an embedding."""
    if isinstance(module, nn.Embedding):
        return []
    if isinstance(module, Packed):
        return [module.blocks]
    return [own for name, own in module.named_parameters(recurse=False) if own.dim() > 1 and not name.endswith("bias")]


def _size(count: int) -> str:
    unit, name = next(pair for pair in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= pair[0] or pair[0] == 1e3)
    return f"{count / unit:.1f} {name}"


def _folded(names: list[str]) -> str:
    """Layers that differ only in their numbers are named once: "layers.*.mlp.gate (24)"."""
    alike = defaultdict(list)
    for name in names:
        alike[re.sub(r"\b\d+\b", "*", name)].append(name or "the model")
    return ", ".join(f"{form} ({len(group)})" if len(group) > 1 else group[0] for form, group in alike.items())


def report(
    model: nn.Module, reasons: dict[str, str], notes: list[str], bytes_before: int, quantising: bool, quiet: bool
) -> None:
    """`reasons` has those of the linear layers and the experts. Other modules with matrices get theirs here."""
    read = served = values = quantised = 0.0
    left, share_of_experts = defaultdict(list), _experts_read(model)
    for name, module in model.named_modules():
        share, matrices = share_of_experts if "experts" in name.split(".") else 1, _matrices(module)
        size, packed = share * sum(matrix.nbytes for matrix in matrices), bool(matrices) and isinstance(module, Packed)
        count = math.prod(module.matrix_shape) if packed else sum(matrix.numel() for matrix in matrices)
        read, values, quantised = read + size, values + count, quantised + count * packed
        if packed or is_served(module) or (isinstance(module, Linear) and module.weight.dtype in HALF_TYPES):
            served += size
        if matrices or (isinstance(module, nn.Embedding) and name in reasons):
            is_known = isinstance(module, nn.Linear | Packed) or is_served(module)
            other = None if is_known else f"left alone: {type(module).__name__} is no nn.Linear"
            if reason := reasons.get(name, other):
                left[reason].append(name)
    shares = {"our kernels serve {:.0%} of the bytes that a token reads": served / (read or 1)}
    if quantising:
        shares["{:.0%} of the weights are quantised"] = quantised / (values or 1)
    summary = ", and ".join(text.format(share) for text, share in shares.items())
    lines = [f"  {_folded(names)}: {reason}" for reason, names in left.items()]
    if not quiet:
        memory = f"the model took {_size(bytes_before)}, and now takes {_size(bytes_of(model))}"
        print(f"shapecut: {summary}; {memory}", *lines, *(f"  {note}" for note in notes), sep="\n", file=sys.stderr)
    if min(shares.values()) < LOW_SHARE:
        warnings.warn("\n".join([f"accelerate will gain little: {summary}", *lines * quiet]), stacklevel=4)
