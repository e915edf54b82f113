"""The classes that `accelerate` gives a model's modules.

A model may change at any time, so each call checks again whatever its kernel takes for granted.
"""

import functools
import traceback
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.compiler import is_compiling
from torch.nn.modules import module as all_modules

from . import _torch
from ._blocks import Packing
from ._packed_weight import PackedWeight
from ._product import Fused
from ._tensor import Tensor
from ._views import Operand

HALF_TYPES = (torch.bfloat16, torch.float16)
KERNEL_TYPES = (*HALF_TYPES, torch.float32)
# Unpacking moves several times the bytes of a quantised product, so it only pays beyond the kernels' widest batch.
QUANTIZED_BATCH = 64
# x, the weight and the bias.
Operands = tuple[Operand, Operand, Operand]


def own_forward(module: nn.Module) -> str | None:
    """The attribute in which a module holds its class's `forward`, bound. Device-placement hooks keep it there."""
    name = "_old_forward" if "_old_forward" in vars(module) else "forward"
    return name if getattr(vars(module).get(name), "__func__", None) is type(module).forward else None


def become(module: nn.Module, kind: type) -> None:
    """Changing the class keeps a module's parameters and hooks, and every reference to it."""
    held = own_forward(module)
    module.__class__ = kind
    if held:
        setattr(module, held, module.__class__.forward.__get__(module))


def is_unwatched(module: nn.Module) -> bool:
    """Whether no hook or wrapper needs to see the module's call."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or "forward" in module.__dict__
        or all_modules._global_forward_hooks
        or all_modules._global_forward_pre_hooks
    )


def is_bare(layer: nn.Module) -> bool:
    """Whether a layer is ours, and nothing stands between its caller and its kernel."""
    return type(layer) in (Linear, QuantizedLinear) and is_unwatched(layer)


def was_written(weight: Operand) -> bool:
    """Whether a weight is new, or has changed, since this was last asked."""
    state = (weight.data_ptr(), None if weight.is_inference() else weight._version)
    if weight.__dict__.get("_shapecut_state") == state:
        return False
    weight._shapecut_state = state
    return True


def _is_settled(weight: Operand) -> bool:
    """A chained launch reads its weight early, so it must not follow a write that may be in flight."""
    stored = weight._storage if isinstance(weight, Tensor) else weight
    return is_compiling() or (type(stored) in _torch.PLAIN_TYPES and not was_written(stored))


def _autocast_type(x: Operand) -> Any:
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return None


class Layer(nn.Linear):
    """What both kinds of layer share. Each loads a state that the other saved."""

    max_batch: int
    weights: str | None = None  # the format that `accelerate` was asked for

    def _launch(self, x: Operand, weight: Operand, bias: Operand) -> Operand:
        launch = "chained" if _is_settled(weight) and is_bare(self) else "plain"  # a hook may write it unseen
        return _torch.infer(x, weight, bias, None, launch, None)

    def _convert_state(self, state: dict[str, Any], prefix: str, saved: Packing | None) -> None:
        """Turns the entries of a state into this class's. `saved` describes its `blocks`, if it has any."""
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *results: Any) -> None:
        errors, label, saved = results[-1], state.pop(prefix + "_extra_state", None), None
        try:
            if prefix + "blocks" in state and label is not None:
                saved = Packing.from_label(label)
            elif prefix + "blocks" in state and self.weights is not None:
                saved = Packing.choose(self.weights, self.out_features, self.in_features)
            self._convert_state(state, prefix, saved)
        except ValueError as error:
            errors.append(f"{prefix.rstrip('.') or 'the layer'}: {error}")
        else:
            super()._load_from_state_dict(state, prefix, *results)


class Linear(Layer):
    """An nn.Linear that takes our kernels where they win."""

    def operands(self, x: Operand) -> Operands | None:
        """None unless our kernels should take x."""
        own, dtype = self._parameters, x.dtype  # nn.Module is slow to find a parameter as an attribute
        weight, bias = (own["weight"], own["bias"]) if "weight" in own and "bias" in own else (self.weight, self.bias)
        if dtype != weight.dtype or dtype not in HALF_TYPES or (bias is not None and bias.dtype != dtype):
            return None
        if x.numel() > self.max_batch * self.in_features or not weight.is_contiguous():
            return None
        if _torch.needs_gradient(x, weight, bias) or _autocast_type(x) not in (None, dtype):
            return None
        return x, weight, bias

    def forward(self, input: Operand) -> Operand:
        if operands := self.operands(input):
            return self._launch(*operands)
        return F.linear(input, self.weight, self.bias)

    def _convert_state(self, state: dict[str, Any], prefix: str, saved: Packing | None) -> None:
        if saved is not None:
            blocks = state.pop(prefix + "blocks")
            blocks = blocks if self.weight.is_meta else blocks.to(self.weight.device)
            state[prefix + "weight"] = saved.unpack(blocks, self.weight.dtype)


class QuantizedLinear(Layer):
    """A linear layer whose weights are the buffer `blocks`: a row of bytes for each output."""

    weights: str
    layout: str
    activations: torch.dtype  # the type that `weight` shows, and that `tune` assumes

    @property
    def packing(self) -> Packing:
        return Packing(self.weights, self.layout, self.out_features, self.in_features)

    def unpack(self, dtype: torch.dtype) -> Operand:
        return self.packing.unpack(self.blocks, dtype)

    @property
    def weight(self) -> Operand:
        # The compiler drops the unpacking if no value is read.
        return self.unpack(self.activations) if is_compiling() else PackedWeight.of(self)

    @weight.setter
    def weight(self, values: Operand) -> None:
        self.blocks.copy_(self.packing.pack(values.to(self.blocks.device, copy=isinstance(values, PackedWeight))))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and isinstance(value, nn.Parameter):  # which may be tied or trained, and so stays dense
            del self.blocks
            become(self, Linear)
        nn.Module.__setattr__(self, name, value)

    def _apply(self, change: Any, *options: Any, **keywords: Any) -> Any:
        self.activations = change(self.blocks.new_empty(0, dtype=self.activations)).dtype
        return super()._apply(change, *options, **keywords)

    def operands(self, x: Operand) -> Operands | None:
        blocks, bias, shape = self.blocks, self.bias, (self.out_features, self.in_features)
        if x.numel() > max(self.max_batch, QUANTIZED_BATCH) * self.in_features or x.dtype not in KERNEL_TYPES:
            return None
        if _torch.needs_gradient(x, bias):
            return None
        if (dtype := _autocast_type(x)) is not None:
            x, bias = x.to(dtype), None if bias is None else bias.to(dtype)
        weight = Tensor(blocks, self.weights, shape, str(blocks.device), self.layout)
        return x, weight, bias

    def forward(self, input: Operand) -> Operand:
        if operands := self.operands(input):
            return self._launch(*operands)
        return F.linear(input, self.unpack(input.dtype), self.bias)

    def get_extra_state(self) -> Operand:
        return self.packing.label()

    def set_extra_state(self, label: Operand) -> None:
        """`_convert_state` has checked it, before any weight was changed."""

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        # from_pretrained would pass over `blocks`, and leave the layer at random. The saver is found on the stack
        # because it takes no hook, and may belong to a model around the one that `accelerate` was given.
        if any(frame.f_code.co_name == "save_pretrained" for frame, _ in traceback.walk_stack(None)):
            del state[prefix + "blocks"], state[prefix + "_extra_state"]
            state[prefix + "weight"] = self.unpack(self.activations).cpu()

    def _convert_state(self, state: dict[str, Any], prefix: str, saved: Packing | None) -> None:
        if saved not in (None, self.packing):
            raise ValueError(f"the saved weights are {saved}, but the layer's are {self.packing}")
        if saved is None and prefix + "weight" in state:
            state[prefix + "blocks"] = self.packing.pack(state.pop(prefix + "weight").to(self.blocks.device))
        state[prefix + "_extra_state"] = self.get_extra_state()

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, weights={self.weights}"


def settings_of(activation: nn.Module) -> list[tuple[str, Any]]:
    """Such as the `approximate` of nn.GELU. Functions are left out, since torch.compile cannot compare them."""
    public = {name: value for name, value in vars(activation).items() if name[0] != "_" and name != "training"}
    return [(name, value) for name, value in public.items() if not callable(value)]


def _are_alike(first: Operands, second: Operands) -> bool:
    """Whether one kernel can take two layers."""
    (_, gate, gate_bias), (_, up, up_bias) = first, second
    return gate.dtype == up.dtype and gate.shape == up.shape and (gate_bias is None) == (up_bias is None)


class GatedMLP(nn.Module):
    """down_proj(act_fn(gate_proj(x)) * up_proj(x)) in two launches. `gated` puts it in front of a model's class."""

    glu: str
    input_name: str = "x"
    # The `act_fn` that was found to be `glu`, and its settings then.
    known_activation: tuple[nn.Module | None, list[tuple[str, Any]]] = (None, [])

    def is_fusable(self) -> bool:
        activation, (known, settings) = self._modules.get("act_fn"), self.known_activation
        if activation is None or activation is not known or not is_unwatched(activation):
            return False
        for name, value in settings:
            if getattr(activation, name) != value:
                return False
        return is_bare(self._modules["gate_proj"]) and is_bare(self._modules["up_proj"])

    def forward(self, *args: Operand, **kwargs: Operand) -> Operand:
        if len(args) + len(kwargs) != 1 or not (args or self.input_name in kwargs):
            return super().forward(*args, **kwargs)
        x, gate, up = args[0] if args else kwargs[self.input_name], self.gate_proj, self.up_proj
        if (
            self.is_fusable()
            and (first := gate.operands(x))
            and (second := up.operands(x))
            and _are_alike(first, second)
        ):
            launch = "chained" if _is_settled(first[1]) & _is_settled(second[1]) else "plain"
            fused = Fused(glu=self.glu, weight_up=second[1], bias_up=second[2])
            return self.down_proj(_torch.infer(first[0], first[1], first[2], None, launch, fused))
        return self.down_proj(self.act_fn(gate(x)) * up(x))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle could not find the class by its name."""
        return _new_gated, (type(self).__bases__[-1],), self.__getstate__()


@functools.cache
def gated(kind: type) -> type:
    """It keeps the name, by which Transformers knows the modules that it must not split among devices."""
    return type(kind.__name__, (GatedMLP, kind), {})


def _new_gated(kind: type) -> Any:
    return object.__new__(gated(kind))
