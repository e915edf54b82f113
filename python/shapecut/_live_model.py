"""Gives a step the weights of a Transformers model that is in memory."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import _native
from ._devices import Device
from ._packed import Packed, Stack
from ._step import WEIGHT, Source, Step, StepTensor
from ._tensor import Tensor, view_of
from ._views import FLOAT_BYTES, Operand, Shape, format_name


class Part(NamedTuple):
    """A tensor of the model, as a checkpoint would have it."""

    tensor: Operand
    type: str
    shape: Shape
    holder: Packed | None = None  # whose `blocks` it is
    reorder: Callable[[Operand], Operand] | None = None  # gives its values in the order that the step takes


Copies = list[tuple[Source, Part]]


def _plain(name: str, tensor: Any) -> Part:
    if not isinstance(tensor, torch.Tensor) or format_name(tensor.dtype) not in FLOAT_BYTES:
        raise ValueError(f"{name} is no plain tensor of floats; give a quantised model by its path")
    return Part(tensor, format_name(tensor.dtype), tuple(tensor.shape))


def _parts(model: Any) -> dict[str, Part]:
    """A tied head is left out, as it is from a checkpoint."""
    tensors, parts = model.state_dict(keep_vars=True), {}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Packed):
            del tensors[f"{name}.blocks"], tensors[f"{name}._extra_state"]
            parts[f"{name}.weight"] = Part(module.blocks, module.weights, module.matrix_shape, module)
        if isinstance(module, Stack) and f"{name}_bias" in tensors:
            bias = _plain(name, tensors.pop(f"{name}_bias"))
            parts[f"{name}.bias"] = bias._replace(reorder=module.in_our_order if module.interleaved else None)
    parts |= {name: _plain(name, tensor) for name, tensor in tensors.items()}
    if unloaded := next((name for name, part in parts.items() if part.tensor.is_meta), None):
        raise ValueError(f"{unloaded} has no values, since it is on the meta device; load the whole model")
    table, head = model.get_input_embeddings(), parts.get("lm_head.weight")
    is_tied = head and head.tensor is (table.blocks if isinstance(table, Packed) else table.weight)
    if is_tied and getattr(model.config, "tie_word_embeddings", False):
        del parts["lm_head.weight"]
    return parts


def describe(model: Any, folder: Path) -> None:
    """Writes what the tool reads of a checkpoint: its configs, and the header of its tensors."""
    if model.get_output_embeddings() is None:
        raise ValueError(f"{type(model).__name__} has no head that gives logits; load it with AutoModelForCausalLM")
    header, end = {}, 0
    for name, part in _parts(model).items():
        start, end = end, end + part.tensor.nbytes
        header[name] = {"dtype": part.type.upper(), "shape": part.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    (folder / "config.json").write_text(model.config.to_json_string(use_diff=False))
    stop = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stop}))


def _can_share(weight: StepTensor, parts: list[Part], device: Device) -> bool:
    unchanged = all(each.type == weight.memory[1] and not (each.addend or each.imported_by) for each in weight.sources)
    return unchanged and all(not part.reorder and str(part.tensor.device) == device.name for part in parts)


def _weights(model: Any, step: Step) -> list[tuple[StepTensor, list[Part]]]:
    parts = _parts(model)
    weights = (tensor for tensor in step.tensors() if tensor.role == WEIGHT)
    return [(weight, [parts[source.name] for source in weight.sources]) for weight in weights]


def first_copied_matrix(model: Any, step: Step, device: Device) -> str | None:
    """Gains, biases and the like are small, and do not count."""
    for weight, parts in _weights(model, step):
        _, dtype, shape, _ = weight.memory
        if dtype != "f32" and math.prod(shape[1:]) > 1 and not _can_share(weight, parts, device):
            return weight.sources[0].name
    return None


def _is_one_block(tensors: list[Operand]) -> bool:
    storage, start = tensors[0].untyped_storage().data_ptr(), tensors[0].data_ptr()
    for own in tensors:
        if not own.is_contiguous() or own.untyped_storage().data_ptr() != storage or own.data_ptr() != start:
            return False
        start += own.nbytes
    return bool(tensors[0].data_ptr() % 16 == 0)


def _move_into_one_block(tensors: list[Operand]) -> None:
    """The model keeps its parameters and their values, and their old memory is freed."""
    with torch.inference_mode(tensors[0].is_inference()):
        block = torch.cat([tensor.data.flatten() for tensor in tensors])
        for tensor, own in zip(tensors, block.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.data = own.view(tensor.shape)


def _share(step: Step, weight: StepTensor, parts: list[Part]) -> None:
    tensors = [part.tensor for part in parts]
    for holder in (part.holder for part in parts if part.holder is not None):
        holder.lay_out(weight.layout)
    if not _is_one_block(tensors):
        _move_into_one_block(tensors)
    step.bind(weight.name, (tensors[0].data_ptr(), *weight.memory[1:]), tensors[0].untyped_storage())


def copy_in(copies: Copies, step: Step, device: Device) -> None:
    for source, part in copies:
        values = (part.reorder(part.tensor) if part.reorder else part.tensor).detach().contiguous()
        if part.holder is not None:
            values = part.holder.packing._replace(layout="native").laid_out(values, part.holder.layout)
        on_device = str(values.device) == device.name
        values = values if on_device else values.cpu()
        whole = Tensor(values, part.type, source.shape, str(values.device))
        _native.step_load(step.handle, device.stream(), source.number, view_of(whole).native(), on_device)


def load(model: Any, step: Step, device: Device) -> Copies:
    """Shares each weight that the step takes as it is. It copies the others, and returns those."""
    copies: Copies = []
    for weight, parts in _weights(model, step):
        if _can_share(weight, parts, device):
            _share(step, weight, parts)
        else:
            copies += zip(weight.sources, parts, strict=True)
    if device.index >= 0:
        torch.cuda.empty_cache()  # the step does not take its memory from PyTorch
    _native.step_allocate(step.handle)
    copy_in(copies, step, device)
    return copies
