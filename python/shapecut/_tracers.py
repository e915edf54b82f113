"""Keeps the calls that PyTorch's tracers cannot see out of their traces."""

import sys


def refuse_tracers(name: str) -> None:
    """A trace would hold the allocation of the call's outputs, and not the kernel that fills them."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    key = torch._C._TorchDispatchModeKey.PROXY
    if torch._C._is_tracing() or torch._C._get_dispatch_mode(key) or torch._ops._get_dispatch_mode_pre_dispatch(key):
        raise RuntimeError(
            f"shapecut.{name} cannot be traced, so call it outside the traced function; "
            "linear, geglu, swiglu, argmax and embedding can be"
        )
