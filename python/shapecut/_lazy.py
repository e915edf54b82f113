"""`_lazy.pytorch` is the module `_torch`, which is imported on first use because PyTorch is optional.

An import statement in each function would do the same, but would add to the host time of every call.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "pytorch":
        raise AttributeError(name)
    globals()[name] = import_module("._torch", __package__)
    return globals()[name]
