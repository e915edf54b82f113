"""The classes that `accelerate` gives a model's linear layers and embeddings.

A model may change at any time, so each call checks again whatever its kernel takes for granted.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.compiler import is_compiling
from torch.nn.modules import module as all_modules

from . import _torch
from ._blocks import Packing
from ._packed import Holder, PackedMatrix
from ._product import SCALE_BLOCK, Fused
from ._swapping import combined, original_class
from ._tensor import TILE_LENGTH, Tensor
from ._views import Operand, type_name

HALF_TYPES = (torch.bfloat16, torch.float16)
KERNEL_TYPES = (*HALF_TYPES, torch.float32)
# Unpacking moves several times the bytes of a quantised product, so it only pays beyond the kernels' widest batch.
QUANTIZED_BATCH = 64
# On a GPU it takes about as long as our kernel does for this many rows, and the host as long as for this many products.
UNPACKING_ROWS, UNPACKING_HOST_WORK = 400, 9e9
MOST_UNPACKED = 32 << 20  # weights at once
# x, the weight and the bias.
Operands = tuple[Operand, Operand, Operand]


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


def is_settled(weight: Operand) -> bool:
    """A chained launch reads its weight early, so it must not follow a write that may be in flight."""
    stored = weight._storage if isinstance(weight, Tensor) else weight
    return is_compiling() or (type(stored) in _torch.PLAIN_TYPES and not was_written(stored))


def autocast_type(x: Operand) -> Any:
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return None


class Layer(Holder, nn.Linear):
    """What both kinds of layer share. Each loads a state that the other saved."""

    max_batch: int

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return self.out_features, self.in_features

    def _launch(self, x: Operand, weight: Operand, bias: Operand, glu: str | None = None) -> Operand:
        launch = "chained" if is_settled(weight) and is_bare(self) else "plain"  # a hook may write it unseen
        scales = self._buffers.get("scales")
        fused = None if scales is None and glu is None else Fused(scales=scales, glu=glu)
        return _torch.infer(x, weight, bias, None, launch, fused)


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
        if _torch.needs_gradient(x, weight, bias) or autocast_type(x) not in (None, dtype):
            return None
        return x, weight, bias

    def forward(self, input: Operand) -> Operand:
        if operands := self.operands(input):
            return self._launch(*operands)
        return F.linear(input, self.weight, self.bias)

    def _convert_state(self, state: dict[str, Any], prefix: str, saved: Packing | None) -> None:
        if saved is not None:
            blocks, scales = state.pop(prefix + "blocks"), state.pop(prefix + "scales", None)
            blocks = blocks if self.weight.is_meta else blocks.to(self.weight.device)
            scales = None if scales is None else scales.to(blocks.device)
            state[prefix + "weight"] = saved.unpack(blocks, self.weight.dtype, scales)


class QuantizedLinear(PackedMatrix, Layer):
    """A linear layer whose weights are the buffer `blocks`: a row of bytes for each output."""

    def dense_class(self) -> type:
        return Linear

    def _is_worth_unpacking(self, x: Operand) -> bool:
        if self.in_features % TILE_LENGTH and self.layout == "repacked":  # a step has stacked it with experts
            return True
        if x.numel() <= max(self.max_batch, QUANTIZED_BATCH) * self.in_features:
            return False
        if not x.is_cuda or x.dtype not in HALF_TYPES or self.layout != "repacked":
            return True
        return bool((x.numel() - UNPACKING_ROWS * self.in_features) * self.out_features > UNPACKING_HOST_WORK)

    def operands(self, x: Operand) -> Operands | None:
        blocks, bias = self.blocks, self.bias
        if self._is_worth_unpacking(x) or x.dtype not in KERNEL_TYPES or _torch.needs_gradient(x, bias):
            return None
        if (dtype := autocast_type(x)) is not None:
            x, bias = x.to(dtype), None if bias is None else bias.to(dtype)
        if not self.goes_with(x.dtype):
            return None
        return x, Tensor(blocks, self.weights, self.matrix_shape, str(blocks.device), self.layout), bias

    def forward(self, input: Operand) -> Operand:
        if operands := self.operands(input):
            return self._launch(*operands)
        step, y = max(1, MOST_UNPACKED // (self.in_features * SCALE_BLOCK)) * SCALE_BLOCK, None
        if step >= self.out_features:
            return F.linear(input, self.unpack(input.dtype), self.bias)
        for start in range(0, self.out_features, step):
            rows = slice(start, start + step)
            part = F.linear(input, self.unpack(input.dtype, rows), None if self.bias is None else self.bias[rows])
            y = part.new_empty((*input.shape[:-1], self.out_features)) if y is None else y
            y[..., rows] = part
        return y

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, weights={self.weights}"


class QuantizedEmbedding(PackedMatrix, nn.Embedding):
    """An embedding whose table is `blocks`. `packed_embedding` puts it behind a subclass that scales its rows."""

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return self.num_embeddings, self.embedding_dim

    def dense_class(self) -> type:
        kind: type = original_class(self)
        return kind

    def forward(self, input: Operand) -> Operand:
        torch._assert_async(((input >= 0) & (input < self.num_embeddings)).all(), "a token id is out of range")
        table = Tensor(self.blocks, self.weights, self.matrix_shape, str(self.blocks.device), self.layout)
        dtype = self.activations if self.activations in KERNEL_TYPES else torch.float32
        rows = _torch.embedding(input, table, type_name(dtype), self._buffers.get("scales"), 1.0, None)
        return rows.to(self.activations)


def packed_embedding(kind: type) -> type:
    return QuantizedEmbedding if kind is nn.Embedding else combined(kind, QuantizedEmbedding)
