"""Recognises the gated MLPs of a model."""

import inspect
from typing import Any

import torch
import torch.fx
import torch.nn.functional as F
from torch import nn

from ._modules import GatedMLP, Layer, become, gated, own_forward, settings_of

ACTIVATIONS = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}
CHILDREN = {"gate_proj", "up_proj", "down_proj", "act_fn"}
GATED_FORWARDS = ("down_proj(mul(act_fn(gate_proj(x)),up_proj(x)))", "down_proj(mul(up_proj(x),act_fn(gate_proj(x))))")


def _spell(node: Any) -> str:
    if not isinstance(node, torch.fx.Node) or node.kwargs:
        return "?"
    if node.op == "placeholder":
        return "x"
    return f"{getattr(node.target, '__name__', node.target)}({','.join(map(_spell, node.args))})"


def _is_gated(module: nn.Module) -> bool:
    """Names are no proof: some MLPs with these children also clamp, scale or normalise. So read the forward."""
    tracer = torch.fx.Tracer()
    tracer.is_leaf_module = lambda *_: True
    try:
        nodes = list(tracer.trace(module).nodes)
    except Exception:  # whatever cannot be traced is not the plain formula
        return False
    # A trace shows one path. A forward that reads a setting, such as `training`, may take another later.
    if any(hasattr(module, name) for name in set(inspect.unwrap(type(module).forward).__code__.co_names) - CHILDREN):
        return False
    input_five_ops_and_output = 7
    return len(nodes) == input_five_ops_and_output and _spell(nodes[-1].args[0]) in GATED_FORWARDS


def _activation(function: nn.Module) -> str | None:
    """Libraries have many classes for each activation, so it is known by its values."""
    if function.state_dict() or next(function.children(), None) is not None:
        return None
    sizes = torch.logspace(-2, 5, 200, dtype=torch.float64, device="cpu")
    probe = torch.cat([-sizes, sizes])
    values = type(function).forward(function, probe.clone())  # which no hook sees
    return next((name for name, act in ACTIVATIONS.items() if torch.allclose(values, act(probe), 1e-7, 1e-7)), None)


def fuse(module: nn.Module) -> None:
    """Makes a module a GatedMLP, if it is one and its gate and up are ours."""
    children = dict(module.named_children())
    if set(children) != CHILDREN or not all(isinstance(children[name], Layer) for name in ("gate_proj", "up_proj")):
        return
    if not isinstance(module, GatedMLP) and (
        ("forward" in vars(module) and not own_forward(module)) or not _is_gated(module)
    ):
        return
    if (glu := _activation(module.act_fn)) is None:
        return
    if not isinstance(module, GatedMLP):
        module.input_name = list(inspect.signature(type(module).forward).parameters)[1]
        become(module, gated(module.__class__))
    module.glu, module.known_activation = glu, (module.act_fn, settings_of(module.act_fn))
