"""Saves a quantised model as it is, in a folder that Transformers' own loader refuses with our advice."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._packed import Packed

VERSION = 1
VARIANT = "shapecut"  # the files are model.shapecut.safetensors, or its shards
# Transformers takes this for the name of the weights' file, and quotes it as it refuses.
ADVICE = "the weights are quantised by shapecut, so load them with shapecut.from_pretrained()"


def has_packed(model: Any) -> bool:
    return any(isinstance(module, Packed) for module in model.modules())


def _state_to_save(model: Any, given: dict[str, Any] | None) -> dict[str, Any]:
    """A tied table is left to its head."""
    state = dict(model.state_dict() if given is None else given)
    for name, module in model.named_modules():
        if isinstance(module, Packed) and module.twin is not None:
            state = {key: value for key, value in state.items() if not key.startswith(f"{name}.")}
    return state


def save_packed(
    model: Any, save: Callable[..., Any], folder: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    if arguments or keywords.get("variant") or keywords.get("push_to_hub"):
        raise ValueError(
            "packed weights are saved with keywords alone, and without variant or push_to_hub; or pass packed=False"
        )
    own = {"state_dict": _state_to_save(model, keywords.get("state_dict")), "variant": VARIANT}
    result = save(folder, **keywords | own | {"save_original_format": False})
    if keywords.get("is_main_process", True):
        path = Path(folder, "config.json")
        marks = {"shapecut": {"version": VERSION}, "transformers_weights": ADVICE}
        path.write_text(json.dumps(json.loads(path.read_bytes()) | marks, indent=2) + "\n")
    return result
