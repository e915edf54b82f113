"""Recognises the gated MLPs of a model, and runs each in two launches."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.fx
import torch.nn.functional as F
from torch import nn

from . import _torch
from ._modules import Layer, Operands, is_bare, is_settled, is_unwatched
from ._product import SCALE_BLOCK, Fused
from ._swapping import Swapped, become, combined, own_forward
from ._tensor import TILE_ROWS
from ._views import Operand

ACTIVATIONS: dict[str, Callable[[Operand], Operand]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
}
ACTIVATION_NAMES = ("act_fn", "activation_fn")


class KnownActivation(NamedTuple):
    """A module as it was when it was recognised."""

    module: nn.Module | None = None
    settings: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def of(module: nn.Module) -> "KnownActivation":
        """Functions are left out of its settings, since torch.compile cannot compare them."""
        public = {name: value for name, value in vars(module).items() if name[0] != "_" and name != "training"}
        return KnownActivation(module, tuple((name, value) for name, value in public.items() if not callable(value)))

    def is_still(self, module: nn.Module | None) -> bool:
        if module is None or module is not self.module or not is_unwatched(module):
            return False
        for name, value in self.settings:  # noqa: SIM110, as a generator would cost every call a microsecond
            if getattr(module, name) != value:
                return False
        return True


class FusedMLP(Swapped, nn.Module):
    """Stands in front of a model's class, whose own code runs whenever the fusion would not give the same."""

    products: tuple[str, ...]  # the names of the layers that the first launch does
    gate_and_up: tuple[str, str]  # as a trace spells them
    glu: str
    input_name: str = "x"
    activation_name: str = "act_fn"
    known_activation = KnownActivation()

    def is_fusable(self) -> bool:
        modules = self._modules
        is_known = self.known_activation.is_still(modules.get(self.activation_name))
        return is_known and is_bare(modules[self.products[0]]) and is_bare(modules[self.products[-1]])

    def gated(self, x: Operand) -> Operand:
        """The input of down_proj, or None if one launch cannot make it."""
        raise NotImplementedError

    def forward(self, *args: Operand, **kwargs: Operand) -> Operand:
        if len(args) + len(kwargs) == 1 and (args or self.input_name in kwargs) and self.is_fusable():
            x, first = args[0] if args else kwargs[self.input_name], self._modules[self.products[0]]
            # Beyond that batch, the bare products have faster kernels than the fused one.
            if x.numel() <= first.max_batch * first.in_features and (h := self.gated(x)) is not None:
                return self.down_proj(h)
        return super().forward(*args, **kwargs)


def _kind(operands: Operands, scales: Operand) -> tuple[object, ...]:
    _, weight, bias = operands
    return weight.dtype, weight.shape, weight.layout, bias is None, None if scales is None else scales.shape


class GatedMLP(FusedMLP):
    """down_proj(act_fn(gate_proj(x)) * up_proj(x))"""

    products = ("gate_proj", "up_proj")
    gate_and_up = ("gate_proj(x)", "up_proj(x)")

    def gated(self, x: Operand) -> Operand:
        gate, up = self._modules["gate_proj"], self._modules["up_proj"]
        if not (first := gate.operands(x)) or not (second := up.operands(x)):
            return None
        scales, scales_up = gate._buffers.get("scales"), up._buffers.get("scales")
        if _kind(first, scales) != _kind(second, scales_up):
            return None
        launch = "chained" if is_settled(first[1]) & is_settled(second[1]) else "plain"
        fused = Fused(glu=self.glu, weight_up=second[1], bias_up=second[2], scales=scales, scales_up=scales_up)
        return _torch.infer(first[0], first[1], first[2], None, launch, fused)


class StackedMLP(FusedMLP):
    """The same, with the gate and the up as the two halves of gate_up_proj(x)."""

    products = ("gate_up_proj",)
    gate_and_up = ("getitem(chunk(gate_up_proj(x),2,-1),0)", "getitem(chunk(gate_up_proj(x),2,-1),1)")

    def is_fusable(self) -> bool:
        if not super().is_fusable():
            return False
        both = self._modules["gate_up_proj"]
        scales, unit = both._buffers.get("scales"), TILE_ROWS if vars(both).get("layout") == "repacked" else 1
        return bool(both.out_features % (2 * (SCALE_BLOCK if scales is not None and scales.dim() == 2 else unit)) == 0)

    def gated(self, x: Operand) -> Operand:
        both = self._modules["gate_up_proj"]
        return both._launch(*operands, self.glu) if (operands := both.operands(x)) else None


def _spell(node: Any) -> str:
    if not isinstance(node, torch.fx.Node):
        return repr(node)
    if node.op == "placeholder":
        return "x"
    if set(node.kwargs) - {"dim"}:
        return "?"
    arguments = (*node.args, *node.kwargs.values())
    return f"{getattr(node.target, '__name__', node.target)}({','.join(map(_spell, arguments))})"


def _computes(module: nn.Module, kind: type[FusedMLP], activation: str) -> bool:
    """Names are no proof: some MLPs with these children also clamp, scale or normalise. So read the forward."""
    tracer = torch.fx.Tracer()
    tracer.is_leaf_module = lambda *_: True
    try:
        *nodes, output = tracer.trace(module).nodes
    except Exception:  # whatever cannot be traced is not the plain formula
        return False
    # A trace shows one path. A forward that reads a setting, such as `training`, may take another later.
    names = set(inspect.unwrap(type(module).forward).__code__.co_names) - set(module._modules)
    if any(hasattr(module, name) for name in names) or not all(node.users for node in nodes):
        return False
    gate, up = f"{activation}({kind.gate_and_up[0]})", kind.gate_and_up[1]
    return _spell(output.args[0]) in (f"down_proj(mul({gate},{up}))", f"down_proj(mul({up},{gate}))")


def probe() -> Operand:
    """Libraries have many classes for each activation, so it is known by its values for these."""
    sizes = torch.logspace(-2, 5, 200, dtype=torch.float64, device="cpu")
    return torch.cat([-sizes, sizes])


def _activation(function: nn.Module) -> str | None:
    if function.state_dict() or next(function.children(), None) is not None:
        return None
    values = type(function).forward(function, probe())  # which no hook sees
    return next((name for name, act in ACTIVATIONS.items() if torch.allclose(values, act(probe()), 1e-7, 1e-7)), None)


def fuse(module: nn.Module) -> None:
    """Makes a module a FusedMLP, if it is one and its gate and up are ours."""
    children = dict(module.named_children())
    kind = StackedMLP if "gate_up_proj" in children else GatedMLP
    activation = next((name for name in ACTIVATION_NAMES if name in children), "")
    if set(children) != {*kind.products, "down_proj", activation}:
        return
    if not all(isinstance(children[name], Layer) for name in kind.products):
        return
    if not isinstance(module, kind) and (
        ("forward" in vars(module) and not own_forward(module)) or not _computes(module, kind, activation)
    ):
        return
    if (glu := _activation(children[activation])) is None:
        return
    if not isinstance(module, kind):
        module.input_name = list(inspect.signature(type(module).forward).parameters)[1]
        become(module, combined(kind, module.__class__))
    module.glu, module.activation_name = glu, activation
    module.known_activation = KnownActivation.of(children[activation])
