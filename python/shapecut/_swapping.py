"""Changes the class of a module, which keeps its parameters and hooks, and every reference to it."""

import functools
from typing import Any

from torch import nn


class Swapped:
    """Marks the classes that are ours."""


def original_class(module: nn.Module) -> Any:
    return next(kind for kind in type(module).__mro__ if not issubclass(kind, Swapped))


def own_forward(module: nn.Module) -> str | None:
    """The attribute in which a module holds its class's `forward`, bound. Device-placement hooks keep it there."""
    name = "_old_forward" if "_old_forward" in vars(module) else "forward"
    return name if getattr(vars(module).get(name), "__func__", None) is type(module).forward else None


def become(module: nn.Module, kind: type) -> None:
    held = own_forward(module)
    module.__class__ = kind
    if held:
        setattr(module, held, module.__class__.forward.__get__(module))


def _reduce(module: nn.Module, protocol: Any) -> Any:
    return _new, type(module).__bases__, module.__getstate__()


@functools.cache
def combined(first: type, second: type) -> type:
    """A class of both, one of them ours. It has the name of the other, by which Transformers knows much of a module."""
    theirs = second if issubclass(first, Swapped) else first
    # Pickle could not find the class by that name.
    fields = {"__module__": theirs.__module__, "__qualname__": theirs.__qualname__, "__reduce_ex__": _reduce}
    return type(theirs.__name__, (first, second), fields)


def _new(first: type, second: type) -> Any:
    return object.__new__(combined(first, second))
