"""A layer's quantised weights as a PyTorch buffer, and the label that says in a `state_dict` what its bytes are."""

import json
import math
from typing import NamedTuple

import torch

from ._product import SCALE_BLOCK
from ._quantize import convert
from ._tensor import TILE_LENGTH, TILE_ROWS, Tensor, resolved
from ._views import Operand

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
        return Packing(weights, "native" if n % TILE_ROWS or k % TILE_LENGTH or weights == "fp8" else "repacked", n, k)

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

    def pack(self, values: Operand, fit: str = "plain") -> Operand:
        """A row of bytes for each row of values. The lossless format may raise MisfitError."""
        if tuple(values.shape) != (self.n, self.k):
            raise ValueError(f"the weight has the shape {tuple(values.shape)}, but must have {(self.n, self.k)}")
        values = values.detach().float() if values.dtype == torch.float64 else values.detach()
        return self.laid_out(bytes_of(convert(resolved(values), self.weights, fit)), "native")

    def laid_out(self, blocks: Operand, layout: str) -> Operand:
        """Bytes in this packing's layout, of some in another."""
        stack = Tensor(
            blocks, self.weights, (1, self.n, self.k), str(blocks.device), layout
        )  # whose rows may have tails
        return blocks if layout == self.layout else bytes_of(stack._laid_out(self.layout))

    def unpack(self, blocks: Operand, dtype: torch.dtype, scales: Operand = None) -> Operand:
        """`blocks` may be some of the rows, in whole tiles. `scales` has one for each of them, or for each block."""
        nearest = torch.float32 if dtype == torch.float64 or scales is not None else dtype
        if self.weights == "fp8":
            values = blocks.view(torch.float8_e4m3fn).to(nearest)
        else:
            values = torch.ops.shapecut.unpack(blocks, self.weights, self.k, self.layout, nearest)
        if scales is not None and scales.dim() == 1:
            values *= scales[:, None]
        elif scales is not None:
            for rows, own in zip(values.split(SCALE_BLOCK), scales, strict=True):
                rows *= own.repeat_interleave(SCALE_BLOCK)[: self.k]
        return values.to(dtype)

    def __str__(self) -> str:
        return f"{self.n} x {self.k} in {self.weights} ({self.layout})"


def bytes_of(matrix: Tensor) -> Operand:
    """A row of bytes for each row of a matrix, or of a stack of them, in the same memory."""
    return torch.as_tensor(matrix._storage).view(math.prod(matrix.shape[:-1]), -1)
