"""The `weight` of a quantised layer. Model code reads its type and shape on every call, and seldom its values."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ._views import Operand

# What the tensor answers without its values.
METADATA = {
    *("shape", "size", "ndim", "dim", "numel", "__len__", "stride", "is_contiguous"),
    *("dtype", "element_size", "is_floating_point", "requires_grad", "grad"),
    *("device", "is_cpu", "is_cuda", "is_meta"),
}


class PackedWeight(torch.Tensor):
    """The whole weight or a view of it. It is unpacked when first read, and quantised again after each write."""

    layer: Any
    whole: Operand  # the unpacked matrix, or None
    part: Operand  # the view of `whole` that this stands for

    @staticmethod
    def of(layer: Any, whole: Operand = None, part: Operand = None) -> "PackedWeight":
        shape, strides = (layer.matrix_shape, None) if part is None else (part.shape, part.stride())
        dtype = layer.activations if part is None else part.dtype
        weight: PackedWeight = torch.Tensor._make_wrapper_subclass(
            PackedWeight, shape, strides, dtype=dtype, device=layer.blocks.device
        )
        weight.layer, weight.whole, weight.part = layer, whole, part
        return weight

    def is_packed(self) -> bool:
        """A write that the format cannot hold makes the layer dense, and `whole` its weight."""
        return "blocks" in self.layer._buffers

    def unpacked(self) -> Operand:
        if self.whole is None and not self.is_packed():
            self.whole = self.part = self.layer.weight.detach()
        elif self.whole is None:
            with torch.inference_mode(False):  # so that it has a version, which shows a write
                self.whole = self.part = self.layer.unpack(self.layer.activations)
        return self.part

    # PyTorch's own `data` has a version apart, which would hide a write.
    @property
    def data(self) -> "PackedWeight":
        return self

    @data.setter
    def data(self, values: Operand) -> None:
        if values.shape == self.shape:
            self.copy_(values.detach())
        elif self.part is self.whole:  # as when Transformers resizes an embedding
            self.layer.weight = torch.nn.Parameter(values.detach())
        else:
            raise ValueError(f"a view of a quantised weight keeps its shape, {tuple(self.shape)}")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name not in METADATA:
            return cls.__torch_dispatch__(function, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        weights = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls)]
        versions = [weight.unpacked()._version for weight in weights]
        args, kwargs = tree_map_only(cls, cls.unpacked, (args, kwargs or {}))
        result = function(*args, **kwargs)
        for weight, version in zip(weights, versions, strict=True):
            if weight.whole._version != version and weight.is_packed():
                weight.layer.weight = weight.whole.detach()
        weights = [weight for weight in weights if weight.is_packed()]

        def keep_view(tensor: Operand) -> Operand:
            viewed = (cls.of(w.layer, w.whole, tensor) for w in weights if torch._C._is_alias_of(tensor, w.whole))
            return next(viewed, tensor)

        return tree_map_only(torch.Tensor, keep_view, result)
