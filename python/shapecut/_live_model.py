"""Gives a step the weights of a Transformers model that is in memory."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch

from . import _native
from ._devices import Device
from ._step import WEIGHT, Step, StepTensor
from ._tensor import view_of
from ._views import FLOAT_BYTES, format_name


def _parameters(model: Any) -> dict[str, Any]:
    """A tied head is left out, as it is from a checkpoint."""
    tensors = model.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        if not isinstance(tensor, torch.Tensor) or format_name(tensor.dtype) not in FLOAT_BYTES:
            raise ValueError(f"{name} is no plain tensor of floats; give a quantised model by its path")
        if tensor.is_meta:
            raise ValueError(f"{name} has no values, since it is on the meta device; load the whole model")
    tied = getattr(model.config, "tie_word_embeddings", False)
    if tied and tensors.get("lm_head.weight") is model.get_input_embeddings().weight:
        del tensors["lm_head.weight"]
    return dict(tensors)


def describe(model: Any, folder: Path) -> None:
    """Writes what the tool reads of a checkpoint: its configs, and the header of its tensors."""
    if model.get_output_embeddings() is None:
        raise ValueError(f"{type(model).__name__} has no head that gives logits; load it with AutoModelForCausalLM")
    header, end = {}, 0
    for name, tensor in _parameters(model).items():
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": format_name(tensor.dtype).upper(), "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    (folder / "config.json").write_text(model.config.to_json_string(use_diff=False))
    stop = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stop}))


def _can_share(weight: StepTensor, parts: list[Any], device: Device) -> bool:
    unchanged = all(each.type == weight.memory[1] and not (each.addend or each.imported_by) for each in weight.sources)
    return unchanged and weight.layout == "native" and all(str(part.device) == device.name for part in parts)


def _is_one_block(parts: list[Any]) -> bool:
    storage, start = parts[0].untyped_storage().data_ptr(), parts[0].data_ptr()
    for part in parts:
        if not part.is_contiguous() or part.untyped_storage().data_ptr() != storage or part.data_ptr() != start:
            return False
        start += part.nbytes
    return bool(parts[0].data_ptr() % 16 == 0)


def _move_into_one_block(parts: list[Any]) -> None:
    """The model keeps its parameters and their values, and their old memory is freed."""
    with torch.inference_mode(parts[0].is_inference()):
        block = torch.cat([part.data.flatten() for part in parts])
        for part, own in zip(parts, block.split([part.numel() for part in parts]), strict=True):
            part.data = own.view(part.shape)


def load(model: Any, step: Step, device: Device) -> None:
    """Shares each weight that the step takes as it is, and copies the others."""
    parameters, copied = _parameters(model), []
    for weight in (tensor for tensor in step.tensors() if tensor.role == WEIGHT):
        parts = [parameters[source.name] for source in weight.sources]
        if not _can_share(weight, parts, device):
            copied += weight.sources
            continue
        if not _is_one_block(parts):
            _move_into_one_block(parts)
        step.bind(weight.name, (parts[0].data_ptr(), *weight.memory[1:]), parts[0].untyped_storage())
    _native.step_allocate(step.handle)
    for source in copied:
        tensor = parameters[source.name].detach().contiguous()
        on_device = str(tensor.device) == device.name
        tensor = (tensor if on_device else tensor.cpu()).view(source.shape)
        _native.step_load(step.handle, device.stream(), source.number, view_of(tensor).native(), on_device)
