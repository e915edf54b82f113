"""Finds the modules of a PyTorch model that our kernels serve, and swaps them."""

from collections import Counter
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from . import _routed
from ._blocks import Packing
from ._mixes import Formats
from ._mlps import fuse
from ._modules import KERNEL_TYPES, Linear, QuantizedLinear, packed_embedding, was_written
from ._packed import Packed
from ._progress import counted
from ._quantize import MisfitError
from ._swapping import become, own_forward
from ._torch import PLAIN_TYPES
from ._views import Operand


def _skipped(model: nn.Module, skip: list[str]) -> set[nn.Module]:
    skipped = set()
    for pattern in skip:
        forms = [form.format(pattern) for form in ("{}", "{}.*", "*.{}", "*.{}.*")]
        modules = model.named_modules(remove_duplicate=False)
        matched = {module for name, module in modules if any(fnmatchcase(name, form) for form in forms)}
        if not matched:
            raise ValueError(f"skip has {pattern!r}, which matches no module of the model")
        skipped |= matched
    return skipped


def _why_not_swapped(layer: nn.Module) -> str | None:
    if type(layer) not in (nn.Linear, Linear, QuantizedLinear):
        return f"{type(layer).__name__} is a subclass of nn.Linear, and may compute anything"
    if "forward" in vars(layer) and not own_forward(layer):
        return "its forward was replaced"
    if isinstance(layer, QuantizedLinear):
        return None
    if type(layer.weight) not in PLAIN_TYPES:
        return f"its weight is a {type(layer.weight).__name__}"
    if layer.weight.dtype not in KERNEL_TYPES:
        return f"its weight is {layer.weight.dtype}"
    if layer.weight.device.type not in ("cpu", "cuda", "meta"):
        return f"its weight is on {layer.weight.device}"
    return None


def _is_router(model: nn.Module, name: str) -> bool:
    path, _, own = name.rpartition(".")
    parent = model.get_submodule(path)
    if own in ("gate", "wg") and hasattr(parent, "experts"):
        return True
    return any(word in f"{name} {type(parent).__name__}".lower() for word in ("router", "topkgat"))


def _ask(model: Any, method: str) -> Any:
    """Transformers' getters raise for a model that has no such module."""
    try:
        return getattr(model, method)()
    except (AttributeError, NotImplementedError):
        return None


def make_packed(module: nn.Module, packing: Packing, blocks: Operand, scales: Operand = None) -> None:
    """Replaces the weight of a linear layer or an embedding."""
    activations = module.weight.dtype
    del module.weight
    become(module, QuantizedLinear if isinstance(module, nn.Linear) else packed_embedding(module.__class__))
    module.hold(packing, blocks, scales, activations)


def tie_packed(table: nn.Module, head: Any) -> None:
    make_packed(table, head.packing, head.blocks)
    table.tie(head)


class Surgery:
    """Making one checks all that may be refused, and changes nothing."""

    def __init__(self, model: nn.Module, formats: Formats | None, skip: list[str]) -> None:
        self.model, self.formats, self.skipped = model, formats, _skipped(model, skip)
        self.reasons: dict[str, str] = {}  # why a module was left alone, or left dense
        self.layers: dict[str, nn.Module] = {}
        self.experts: dict[str, nn.Module] = {}
        for name, module in model.named_modules():
            if (is_layer := isinstance(module, nn.Linear)) or _routed.is_experts(module):
                why_not = _why_not_swapped if is_layer else _routed.why_not_served
                if reason := "it matches skip" if module in self.skipped else why_not(module):
                    self.reasons[name] = f"left alone: {reason}"
                else:
                    (self.layers if is_layer else self.experts)[name] = module
        self.owners = Counter(id(own) for module in model.modules() for own in module.parameters(recurse=False))
        self.head = _ask(model, "get_output_embeddings")
        self.table = self._table_to_quantise()
        if formats:
            self._check(formats)

    def _table_to_quantise(self) -> Any:
        """Only a mix or the lossless format takes the embedding, and with it a head that is tied to it."""
        takes_it = self.formats and (self.formats.is_mix or self.formats.is_lossless)
        table = _ask(self.model, "get_input_embeddings") if takes_it else None
        if not isinstance(table, nn.Embedding) or isinstance(table, Packed) or table in self.skipped:
            return None
        weight = table.weight
        if type(weight) not in PLAIN_TYPES or weight.dtype not in KERNEL_TYPES or weight.is_meta or table.max_norm:
            return None
        if not any(own.dim() == 1 for own in self.model.parameters()):
            return None  # Transformers finds a model's type and device by its parameters, so one must stay
        is_tied = self.head in self.layers.values() and self.head.weight is weight
        return table if self.owners[id(weight)] == 1 + is_tied else None

    def _format_of(self, formats: Formats, name: str, module: nn.Module, k: int) -> str | None:
        return formats.of(name, k, "lm_head" if module is self.head else None)

    def _check(self, formats: Formats) -> None:
        tensors = (*self.model.parameters(), *self.model.buffers())
        for device in {str(own.device) for own in tensors if own.device.type in ("cpu", "cuda")} or {"cpu"}:
            formats.check(device)
        for outer, module in (self.layers | self.experts).items():
            for name, own in module.named_modules(prefix=outer):
                wanted = isinstance(own, Packed) and self._format_of(formats, name, own, own.matrix_shape[1])
                if wanted and wanted != own.weights:
                    raise ValueError(
                        f"{name or 'the layer'} is already in {own.weights}, and quantising it again to {wanted} "
                        "would add the errors of both; load the model anew, or skip that layer"
                    )

    def _why_not_quantised(self, formats: Formats, name: str, weight: Operand) -> str | None:
        if weight.is_meta:
            return "its weight is offloaded, or not loaded"
        if self.owners[id(weight)] == 0:
            return "its weight is computed from others"
        if self.owners[id(weight)] > 1 and (self.table is None or weight is not self.table.weight):
            return "its weight is tied to another, so quantising would make a second copy"
        if _is_router(self.model, name):
            why = (
                "which is too small to gain"
                if formats.is_lossless
                else "whose rounding would send tokens to other experts"
            )
            return f"it is a router, {why}"
        if any(part.startswith("lora_") for part in name.split(".")):
            return "it is an adapter"
        return None if weight.numel() else "its weight is empty"

    def _pack(self, formats: Formats, name: str, packing: Packing, values: Operand) -> Operand:
        """None if the values must stay dense."""
        try:
            return formats.pack(packing, values)
        except MisfitError as misfit:
            self.reasons[name] = f"left dense: {misfit}"
            return None

    def _quantise_layer(self, formats: Formats, name: str, layer: nn.Module) -> None:
        weight = layer.weight
        layer.weights = self._format_of(formats, name, layer, layer.in_features)
        reason = self._why_not_quantised(formats, name, weight)
        if reason or not layer.weights:
            self.reasons[name] = f"left dense: {reason or formats.why_not(layer.in_features)}"
            return
        packing = Packing.choose(layer.weights, *weight.shape)
        if (blocks := self._pack(formats, name, packing, weight)) is None:
            return
        make_packed(layer, packing, blocks)
        if self.table is not None and self.table.weight is weight:
            tie_packed(self.table, layer)
            self.table = None

    def _quantise_experts(self, formats: Formats, name: str, module: nn.Module) -> None:
        for part in (part for part in _routed.PARTS if not isinstance(getattr(module, part), Packed)):
            weight, stack = getattr(module, part), _routed.empty_stack(module, part)
            weights = formats.of(f"{name}.{part}", stack.k)
            if not weights or weight.is_meta:
                reason = "they are offloaded, or not loaded" if weights else formats.why_not(stack.k)
                self.reasons[name] = f"left dense: {reason}"
                continue
            packing = stack.choose_packing(weights, _routed.PARTS[part])
            if (blocks := self._pack(formats, name, packing, stack.from_model(weight))) is not None:
                stack.hold(packing, blocks, None, weight.dtype)
                _routed.put_stack(module, part, stack)

    def _quantise_table(self, formats: Formats, table: nn.Module) -> None:
        weights = formats.of("", table.embedding_dim, "model.embed_tokens")
        if weights and self.owners[id(table.weight)] == 1:
            packing = Packing(weights, "native", *table.weight.shape)
            name = next(name for name, module in self.model.named_modules() if module is table)
            if (blocks := self._pack(formats, name, packing, table.weight)) is not None:
                make_packed(table, packing, blocks)

    def run(self, max_batch: int, quiet: bool) -> None:
        formats = self.formats
        _routed.note_implementations(self.model)
        for name, module in counted((self.layers | self.experts).items(), "quantised {} of {} layers", quiet):
            module.max_batch = max_batch
            if name in self.experts:
                if formats:
                    self._quantise_experts(formats, name, module)
                if reason := _routed.serve(module):
                    self.reasons.setdefault(name, f"left to PyTorch: {reason}")
            elif not isinstance(module, QuantizedLinear):
                become(module, Linear)
                if formats:
                    self._quantise_layer(formats, name, module)
                elif module.weight.dtype == torch.float32:
                    self.reasons[name] = "left to PyTorch: its weight is f32"
        if formats and self.table is not None:
            self._quantise_table(formats, self.table)
        for module in self.model.modules():
            if module not in self.skipped:
                fuse(module)

    def settle(self) -> None:
        """Lets whatever writes the weights end, so that even the first launches can be chained."""
        weights = [own.blocks if isinstance(own, QuantizedLinear) else own.weight for own in self.layers.values()]
        for device in {weight.device for weight in weights if weight.is_cuda}:
            torch.cuda.synchronize(device)
        for weight in weights:
            was_written(weight)
