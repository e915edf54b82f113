"""A layer's quantised weights as a PyTorch buffer, and the label that says in a `state_dict` what its bytes are."""

import json
from typing import NamedTuple

import torch

from ._tensor import quantize
from ._views import Operand

REPACKED_ROWS, REPACKED_COLUMNS = 16, 256
# Version 1 had no label.
STATE_VERSION = 2


class Packing(NamedTuple):
    weights: str
    layout: str
    n: int
    k: int

    @staticmethod
    def choose(weights: str, n: int, k: int) -> "Packing":
        """States without a label rely on this choice, so it must stay for them."""
        return Packing(weights, "native" if n % REPACKED_ROWS or k % REPACKED_COLUMNS else "repacked", n, k)

    @staticmethod
    def from_label(label: Operand) -> "Packing":
        try:
            fields = json.loads(bytes(label.tolist()))
            version = fields.pop("version")
            if version == STATE_VERSION:
                return Packing(**fields)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"the label of its quantised weights is damaged: {error}") from None
        raise ValueError(f"its quantised weights have the version {version}, which needs a later shapecut")

    def label(self) -> Operand:
        """A tensor of text, since safetensors files hold nothing but tensors."""
        text = json.dumps({"version": STATE_VERSION, **self._asdict()})
        return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")

    def pack(self, values: Operand) -> Operand:
        """A row of bytes for each row of values."""
        if tuple(values.shape) != (self.n, self.k):
            raise ValueError(f"the weight has the shape {tuple(values.shape)}, but must have {(self.n, self.k)}")
        matrix = quantize(values.detach().float() if values.dtype == torch.float64 else values.detach(), self.weights)
        if self.layout == "repacked":
            matrix = matrix.repack()
        return torch.as_tensor(matrix._storage, device=values.device).view(self.n, -1)

    def unpack(self, blocks: Operand, dtype: torch.dtype) -> Operand:
        nearest = torch.float32 if dtype == torch.float64 else dtype
        return torch.ops.shapecut.unpack(blocks, self.weights, self.k, self.layout, nearest).to(dtype)

    def __str__(self) -> str:
        return f"{self.n} x {self.k} in {self.weights} ({self.layout})"
