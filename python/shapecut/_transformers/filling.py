"""Gives a skeleton the tensors of a file, one after another."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import nn

from .. import _routed
from .._blocks import Packing
from .._packed import Packed
from .._product import SCALE_BLOCK
from .._surgery import make_packed, tie_packed
from .._views import Operand

# Parts of names that Transformers adds, drops or moves as it loads a checkpoint.
WRAPPERS = ("model", "language_model", "vision_model", "transformer")
OTHER_NAMES = {"block_sparse_moe": "mlp"}
EXPERT_PARTS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
OF_ONE_EXPERT = re.compile(r"(.*experts)\.(\d+)\.(\w+)\.(weight|bias)")


class Matrix(NamedTuple):
    """Quantised rows, in the native layout unless `layout` says otherwise."""

    blocks: Operand
    weights: str
    k: int
    scales: Operand = None  # for each row, or for each block
    layout: str = "native"

    @property
    def packing(self) -> Packing:
        return Packing(self.weights, self.layout, len(self.blocks), self.k)

    def __str__(self) -> str:
        return self.weights + ("" if self.scales is None else " with scales")


def _joined(name: str, pieces: list[Any]) -> Any:
    """One below the other."""
    kinds = {str(piece) if isinstance(piece, Matrix) else "floats" for piece in pieces}
    if len(kinds) > 1:
        raise ValueError(f"the experts of {name} are stored in different ways ({' and '.join(sorted(kinds))})")
    if not isinstance(first := pieces[0], Matrix):
        return torch.cat(pieces)
    if first.scales is not None and first.scales.dim() == 2 and len(first.blocks) % SCALE_BLOCK:
        raise ValueError(
            f"the experts of {name} have {len(first.blocks)} rows, which are no whole blocks of their scales"
        )
    scales = None if first.scales is None else torch.cat([piece.scales for piece in pieces])
    return first._replace(blocks=torch.cat([piece.blocks for piece in pieces]), scales=scales)


def _plain_name(name: str) -> str:
    return ".".join(OTHER_NAMES.get(part, part) for part in name.split(".") if part not in WRAPPERS)


class Filler:
    def __init__(self, model: Any, device: str) -> None:
        self.model, self.device = model, device
        self._modules = {_plain_name(name): module for name, module in model.named_modules(remove_duplicate=False)}
        self._missing = {_plain_name(name): name for name in model.state_dict()}
        self._names = set(self._missing)
        self._pieces: dict[tuple[str, str, str], dict[tuple[int, str], Any]] = defaultdict(dict)
        table, head = model.get_input_embeddings(), model.get_output_embeddings()
        self._is_tied = head is not None and head.weight is table.weight

    def has(self, name: str) -> bool:
        return _plain_name(name) in self._names

    def lacking_part(self, name: str) -> str | None:
        """The part of a checkpoint that a tensor is in, if the model's class goes without: an image encoder, say."""
        if (part := _plain_name(name).partition(".")[0]) not in self._modules:
            return part
        ignored = () if self.has(name) else self.model._keys_to_ignore_on_load_unexpected or ()
        return next((found[0] for pattern in ignored if (found := re.search(pattern.removesuffix(".*"), name))), None)

    def shape_of(self, name: str) -> Any:
        path, _, own = _plain_name(name).rpartition(".")
        return getattr(self._modules[path], own).shape

    def put(self, name: str, value: Any) -> None:
        """`value` is a Matrix, or a tensor that is as the model holds it. One expert's is as a linear layer's."""
        plain = _plain_name(name)
        path, _, own = plain.rpartition(".")
        module = self._modules.get(path)
        if plain not in self._names and (found := OF_ONE_EXPERT.fullmatch(plain)):
            self._gather(name, found, value)
        elif plain not in self._names and own == "bias" and isinstance(module, nn.Linear):
            if value.any():  # AutoGPTQ gives every layer a bias, of zeros where the model has none
                module.bias = nn.Parameter(value.to(self.device, module.weight.dtype))
        elif plain not in self._names:
            raise ValueError(f"{type(self.model).__name__} has no use for the tensor {name}")
        elif isinstance(value, Matrix):
            self._put_matrix(name, module, own, value)
        else:
            self._put_values(name, module, own, value)
        self._missing.pop(plain, None)

    def _put_values(self, name: str, module: nn.Module, own: str, values: Operand) -> None:
        old = getattr(module, own)
        if values.squeeze().shape != old.squeeze().shape:
            raise ValueError(f"the tensor {name} is {tuple(values.shape)}, but the config makes it {tuple(old.shape)}")
        values = values.to(self.device, old.dtype, copy=True, memory_format=torch.contiguous_format).view(old.shape)
        setattr(module, own, nn.Parameter(values, old.requires_grad) if isinstance(old, nn.Parameter) else values)

    def _put_matrix(self, name: str, module: nn.Module, own: str, matrix: Matrix) -> None:
        old, is_stack = getattr(module, own), _routed.is_experts(module) and own in _routed.PARTS
        if not is_stack and type(module) is not nn.Linear and not isinstance(module, nn.Embedding):
            values = matrix.packing.unpack(matrix.blocks, old.dtype, matrix.scales)
            self._put_values(name, module, own, values.T if type(module).__name__ == "Conv1D" else values)
            return
        stack = _routed.empty_stack(module, own) if is_stack else None
        shape = tuple(old.shape) if stack is None else stack.matrix_shape
        if matrix.packing[2:] != shape:
            raise ValueError(f"the tensor {name} is {matrix.packing[2:]}, but the config makes it {shape}")
        if stack is not None:
            packing = stack.choose_packing(matrix.weights, _routed.PARTS[own])
            stack.hold(packing, packing.laid_out(matrix.blocks, matrix.layout), matrix.scales, old.dtype)
            _routed.put_stack(module, own, stack)
            return
        packing = Packing.choose(matrix.weights, *shape) if isinstance(module, nn.Linear) else matrix.packing
        make_packed(module, packing, packing.laid_out(matrix.blocks, matrix.layout), matrix.scales)

    def _gather(self, name: str, found: re.Match[str], value: Any) -> None:
        """Experts that a file has apart are stacked as soon as the last has come."""
        path, expert, part, kind = found.groups()
        module, part = self._modules.get(path), EXPERT_PARTS.get(part, part)
        whole, parts = (
            ("down_proj", ["down_proj"]) if part == "down_proj" else ("gate_up_proj", ["gate_proj", "up_proj"])
        )
        target = f"{path}.{whole}{'_bias' * (kind == 'bias')}"
        if module is not None and kind == "bias" and target not in self._names and not value.any():
            return
        if (
            target not in self._missing
            or part not in parts
            or int(expert) >= len(getattr(module, target.rpartition(".")[2]))
        ):
            raise ValueError(f"{type(self.model).__name__} has no use for the tensor {name}")
        pieces, count = self._pieces[path, whole, kind], len(getattr(module, target.rpartition(".")[2]))
        pieces[int(expert), part] = value
        if len(pieces) == count * len(parts):
            del self._pieces[path, whole, kind]
            self.put_stacked(target, _joined(path, [pieces[i, own] for i in range(count) for own in parts]))

    def put_stacked(self, name: str, rows: Any) -> None:
        """The rows of all of a layer's experts, or their biases, in the order that our ops take."""
        path, _, own = _plain_name(name).rpartition(".")
        if not isinstance(rows, Matrix) and self.has(name):
            module, part = self._modules[path], own.removesuffix("_bias")
            stack = module._modules.get(part) or _routed.empty_stack(module, part)
            rows = stack.for_model(rows) if own == part else stack.in_its_order(rows.view(stack.count, -1))
        self.put(name, rows)

    def _tie(self) -> None:
        """A file has a tied matrix under either name. If it has both they are kept apart."""
        table, head = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        names = [name for name, module in self._modules.items() if module in (table, head)]
        if not self._is_tied or table.weight.is_meta == head.weight.is_meta:
            return
        if isinstance(table, Packed):
            packing = Packing.choose(table.weights, *table.matrix_shape)
            table.lay_out(packing.layout)
            make_packed(head, packing, table.blocks)
            table.tie(head)
        elif isinstance(head, Packed):
            tie_packed(table, head)
        else:
            table.weight = head.weight = head.weight if table.weight.is_meta else table.weight
        for name in names:
            self._missing.pop(f"{name}.weight", None)

    def finish(self) -> Any:
        self._tie()
        if self._missing:
            first, more = next(iter(self._missing.values())), len(self._missing) - 1
            raise ValueError(f"the tensor {first} is missing or incomplete" + f", and so are {more} more" * bool(more))
        return self.model.to(self.device).eval()
