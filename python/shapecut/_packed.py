"""Modules whose weights are quantised: their buffers, their `state_dict`, and the `weight` that model code sees."""

import contextlib
import traceback
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling

from ._blocks import Packing
from ._packed_weight import PackedWeight
from ._product import SCALE_BLOCK
from ._quantize import LOSSLESS, MisfitError
from ._swapping import Swapped, become
from ._tensor import TILE_ROWS, Tensor
from ._views import Operand

ALL_ROWS = slice(None)


def _is_saved_for_others() -> bool:
    """Another library's from_pretrained would pass over `blocks`, and leave the layer at random.

    The saver is found on the stack because it takes no hook, and may belong to a model around the one that is ours.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "save_pretrained")
    innermost = next(frames, None)
    return innermost is not None and not innermost.f_globals["__name__"].startswith(("shapecut.", "peft."))


class Holder(Swapped, nn.Module):
    """A module with a matrix, which loads a state whether that has the matrix dense or quantised."""

    weights: str | None = None  # the format that `accelerate` was asked for
    matrix_shape: Any

    def _convert_state(self, state: dict[str, Any], prefix: str, saved: Packing | None) -> None:
        """Turns the entries of a state into this class's. `saved` describes its `blocks`, if it has any."""
        raise NotImplementedError

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *results: Any) -> None:
        errors, label, saved = results[-1], state.pop(prefix + "_extra_state", None), None
        try:
            if prefix + "blocks" in state and label is not None:
                saved = Packing.from_label(label)
            elif prefix + "blocks" in state and self.weights is not None:
                saved = Packing.choose(self.weights, *self.matrix_shape)
            self._convert_state(state, prefix, saved)
        except ValueError as error:
            errors.append(f"{prefix.rstrip('.') or 'the layer'}: {error}")
        else:
            super()._load_from_state_dict(state, prefix, *results)


class Packed(Holder):
    """Has the buffer `blocks`, with a row of bytes for each row of weights, and for fp8 or nvfp4 perhaps `scales`."""

    weights: str
    layout: str
    activations: torch.dtype  # the type that its values are shown in, and that `tune` assumes

    def hold(self, packing: Packing, blocks: Operand, scales: Operand, activations: torch.dtype) -> None:
        self.weights, self.layout, self.activations = packing.weights, packing.layout, activations
        self.register_buffer("blocks", blocks)
        if scales is not None:
            self.register_buffer("scales", scales)

    @property
    def packing(self) -> Packing:
        return Packing(self.weights, self.layout, *self.matrix_shape)

    @property
    def twin(self) -> "Packed | None":
        """The head that shares an embedding's `blocks`. It is no child of the embedding."""
        head = vars(self).get("_head")
        return head if head is not None and head._buffers.get("blocks") is self.blocks else None

    def goes_with(self, dtype: torch.dtype) -> bool:
        """Whether our kernels multiply these weights by activations of that type."""
        return dtype == torch.bfloat16 or self.weights != LOSSLESS

    def tie(self, head: "Packed") -> None:
        self.__dict__["_head"] = head

    def lay_out(self, layout: str) -> None:
        if layout != self.layout:
            with torch.inference_mode(self.blocks.is_inference()):
                self.blocks.copy_(self.packing._replace(layout=layout).laid_out(self.blocks, self.layout))
            for module in self, self.twin or self:
                module.layout = layout

    def unpack(self, dtype: torch.dtype, rows: slice = ALL_ROWS) -> Operand:
        """`rows` are whole tiles of the layout, and whole blocks of the scales."""
        scales = self._buffers.get("scales")
        if scales is not None and rows is not ALL_ROWS:
            height = 1 if scales.dim() == 1 else SCALE_BLOCK
            scales = scales[rows.start // height : rows.stop // height]
        return self.packing.unpack(self.blocks[rows], dtype, scales)

    def _apply(self, change: Any, *options: Any, **keywords: Any) -> Any:
        self.activations = change(self.blocks.new_empty(0, dtype=self.activations)).dtype
        twin, scales = self.twin, self._buffers.get("scales")
        super()._apply(change, *options, **keywords)
        if scales is not None and self._buffers["scales"].dtype != scales.dtype:  # they stay in f32
            self._buffers["scales"] = scales.to(self.blocks.device)
        if twin is not None:
            twin.blocks = self.blocks
        return self

    def get_extra_state(self) -> Operand:
        return self.packing.label()

    def set_extra_state(self, label: Operand) -> None:
        """`_convert_state` has checked it, before any weight was changed."""

    def _dense_entry(self, prefix: str) -> tuple[str, Operand]:
        return prefix + "weight", self.unpack(self.activations)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        if _is_saved_for_others():
            for name in "blocks", "scales", "_extra_state":
                state.pop(prefix + name, None)
            name, values = self._dense_entry(prefix)
            state[name] = values.cpu().contiguous()

    def _convert_state(self, state: dict[str, Any], prefix: str, saved: Packing | None) -> None:
        own, device = self.packing, self.blocks.device
        if saved is not None and saved._replace(layout=own.layout) != own:
            raise ValueError(f"the saved weights are {saved}, but the layer's are {own}")
        if saved is not None and saved != own:
            state[prefix + "blocks"] = own.laid_out(state[prefix + "blocks"].to(device), saved.layout)
        if saved is None and prefix + "weight" in state:
            if "scales" in self._buffers:
                raise ValueError(f"the saved weights are dense, and cannot be given the scales of its {self.weights}")
            state[prefix + "blocks"] = own.pack(state.pop(prefix + "weight").to(device))
        state[prefix + "_extra_state"] = self.get_extra_state()


class PackedMatrix(Packed):
    """A packed module that stands in for one with a `weight`."""

    def dense_class(self) -> type:
        raise NotImplementedError

    @property
    def weight(self) -> Operand:
        # The compiler drops the unpacking if no value is read.
        return self.unpack(self.activations) if is_compiling() else PackedWeight.of(self)

    @weight.setter
    def weight(self, values: Operand) -> None:
        values = values.to(self.blocks.device, copy=isinstance(values, PackedWeight))
        if "scales" not in self._buffers:  # which new values might outgrow
            with contextlib.suppress(MisfitError):
                self.blocks.copy_(self.packing.pack(values))
                return
        self.weight = nn.Parameter(values.to(self.activations), requires_grad=False)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and isinstance(value, nn.Parameter):  # which may be tied or trained, and so stays dense
            self._buffers.pop("scales", None)
            del self.blocks
            become(self, self.dense_class())
        nn.Module.__setattr__(self, name, value)


class Stack(Packed):
    """The matrices of all of a layer's experts, in the place of their Parameter. `stack[i]` is one of them, unpacked.

    They are stored as our ops read them: each is n x k, with any gate's rows before the up's. The model's own code may
    have them as k x n, or with those rows in turns.
    """

    def __init__(self, count: int, n: int, k: int, *, transposed: bool, interleaved: bool) -> None:
        super().__init__()
        self.count, self.n, self.k, self.transposed, self.interleaved = count, n, k, transposed, interleaved

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return self.count * self.n, self.k

    def choose_packing(self, weights: str, halves: int) -> Packing:
        layout = "native" if self.n % (halves * TILE_ROWS) or weights == "fp8" else "repacked"
        return Packing(weights, layout, *self.matrix_shape)

    def tensor(self) -> Tensor:
        shape = (self.count, self.n, self.k)
        return Tensor(self.blocks, self.weights, shape, str(self.blocks.device), self.layout)

    def in_our_order(self, rows: Operand) -> Operand:
        """For anything that has the experts along its first dimension, and their rows along its second."""
        return rows.unflatten(1, (-1, 2)).transpose(1, 2).flatten(1, 2) if self.interleaved else rows

    def in_its_order(self, rows: Operand) -> Operand:
        return rows.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2) if self.interleaved else rows

    def from_model(self, values: Operand) -> Operand:
        return self.in_our_order(values.mT if self.transposed else values).flatten(0, 1)

    def for_model(self, rows: Operand) -> Operand:
        values = self.in_its_order(rows.unflatten(0, (-1, self.n)))
        return values.mT if self.transposed else values

    def __getitem__(self, expert: Any) -> Operand:
        start = range(0, self.count * self.n, self.n)[expert]
        return self.for_model(self.unpack(self.activations, slice(start, start + self.n)))[0]

    def _dense_entry(self, prefix: str) -> tuple[str, Operand]:
        return prefix.removesuffix("."), self.for_model(self.unpack(self.activations))

    def extra_repr(self) -> str:
        return f"experts={self.count}, n={self.n}, k={self.k}, weights={self.weights}"
