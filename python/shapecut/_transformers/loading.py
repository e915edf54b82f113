"""Makes a Transformers model of a file or a folder, without unpacking its weights."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from .. import _native
from .._decoder import ask_program
from .._devices import find_device
from .._gguf import load_gguf
from .._step import Step
from .._tensor import LIBRARY_NAMES
from .._views import format_name
from . import checkpoints, gguf_config, gguf_tensors, saving
from .filling import Filler
from .skeleton import skeleton


def _filler(config: Any, dtype: Any, device: str) -> Filler:
    return Filler(skeleton(lambda own: AutoModelForCausalLM.from_config(own, dtype=dtype), config), device)


def _filler_of_fields(fields: dict[str, Any], is_foreign: bool, device: str) -> Filler:
    """A quantiser's checkpoint runs in 16 bits, whatever its config says."""
    for own in fields, fields.get("text_config", {}):
        for key in "quantization_config", "shapecut", "transformers_weights":
            own.pop(key, None)
    try:
        config = AutoConfig.for_model(fields.pop("model_type", None), **fields)
        stated = config.dtype or config.get_text_config().dtype or torch.bfloat16
        return _filler(config, torch.bfloat16 if is_foreign and stated == torch.float32 else stated, device)
    except Exception as error:  # of many kinds, such as a KeyError for an unknown activation
        raise ValueError(f"Transformers makes no model of its config.json: {error!r}") from error


def _from_gguf(path: str, device: str, quiet: bool) -> Any:
    """The file's step says which tensors count, and in which type the model runs."""
    program, notes = ask_program(path, ["--step"], path)
    for note in (note for note in notes if "left out" in note):  # the others are about the step alone
        warnings.warn(note, stacklevel=4)
    step = Step(find_device(device).context, program, 1, 1)
    tensors = step.tensors()
    dtype = getattr(torch, LIBRARY_NAMES[next(own.memory[1] for own in tensors if own.name == "hidden")])
    metadata = json.loads(_native.model_settings(os.fsencode(path)).decode(errors="replace"))
    file = gguf_config.File(metadata, load_gguf(path))
    filler = _filler(gguf_config.config_of(file, np.frombuffer(step.stop, np.int32).tolist()), dtype, device)
    gguf_tensors.fill(
        filler, file, list(dict.fromkeys(source.name for own in tensors for source in own.sources)), quiet
    )
    return filler.finish()


def _our_files(folder: Path, marks: Any) -> list[str]:
    version = marks.get("version") if isinstance(marks, dict) else None
    if version != saving.VERSION:
        raise ValueError(f"shapecut saved it in the version {version!r}, but this one reads only {saving.VERSION}")
    index = folder / f"model.safetensors.index.{saving.VARIANT}.json"
    single = folder / f"model.{saving.VARIANT}.safetensors"
    names = (
        [single.name]
        if single.exists() or not index.exists()
        else json.loads(index.read_bytes())["weight_map"].values()
    )
    return sorted({str(folder / name) for name in names})


def _has_blocks(files: list[str]) -> bool:
    """As the first release's save_pretrained wrote them, with no mark in the config."""
    return any(name.endswith(".blocks") for file in files for name in safe_open(file, "pt").keys())  # noqa: SIM118


def _from_safetensors(path: str, device: str, weights: str | None, quiet: bool) -> Any:
    folder = Path(path) if os.path.isdir(path) else Path(path).parent
    try:
        fields = json.loads((folder / "config.json").read_bytes())
    except ValueError as error:
        raise ValueError(f"config.json is bad JSON: {error}") from None
    settings, marks = checkpoints.quantisation_of(folder, fields), fields.get("shapecut")
    if marks is None:
        files = sorted({os.fsdecode(tensor[3]) for tensor in _native.model_tensors(os.fsencode(path))[1]})
    else:
        files = _our_files(folder, marks)
    if settings is not None:
        checkpoints.refuse_unsupported(path)
    elif marks is None and not _has_blocks(files):
        return AutoModelForCausalLM.from_pretrained(folder, dtype="auto").to(device)
    filler = _filler_of_fields(fields, settings is not None, device)
    checkpoints.fill(filler, files, settings or {}, weights and format_name(weights), quiet)
    model = filler.finish()
    if (folder / "generation_config.json").exists():
        model.generation_config = GenerationConfig.from_pretrained(folder)
    return model


def _is_gguf(path: str) -> bool:
    if os.path.isdir(path) and any(Path(path).glob(f"*.{saving.VARIANT}*.safetensors")):
        return False
    return _native.model_tensors(os.fsencode(path))[0] == "gguf"


def load_model(path: str, device: object, weights: str | None, quiet: bool) -> Any:
    os.stat(path)  # for the usual exception if it is missing
    name = find_device(device).name
    try:
        model = _from_gguf(path, name, quiet) if _is_gguf(path) else _from_safetensors(path, name, weights, quiet)
    except ValueError as error:
        raise ValueError(str(error) if path in str(error) else f"{path}: {error}") from error.__cause__
    model.name_or_path = model.config.name_or_path = path
    return model
