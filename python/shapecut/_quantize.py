"""Puts values in a weight format."""

import math
import warnings

from ._devices import find_device
from ._tensor import Tensor, convert_into, dense, is_torch, resolved, view_of, zeros
from ._tracers import refuse_tracers
from ._views import Operand, format_name

LOSSLESS, LOSSLESS_BLOCK = "bf16_packed", 64


class MisfitError(ValueError):
    """The values cannot be held in the lossless format."""


def _pack_exactly(array: Operand) -> Tensor:
    view = view_of(array)
    *rows, k = view.shape or (1,)
    if k % LOSSLESS_BLOCK:
        raise MisfitError(f"k={k} is not a whole number of {LOSSLESS} blocks")
    values = dense(array) if view.type == "bf16" else convert(array, "bf16")
    result, flaws = Tensor.empty(view.shape, LOSSLESS, view.device), zeros((1,), "i32", view.device)
    shape = (math.prod(rows), k)
    operands = {
        name: view_of(Tensor(getattr(own, "_storage", own), dtype, shape, view.device)).native()
        for name, own, dtype in (("from", values, "bf16"), ("to", result, LOSSLESS))
    }
    find_device(view.device).launch("import_bf16", {**operands, "flaws": view_of(flaws).native()})
    if flaws.numpy()[0]:
        raise MisfitError(f"some {LOSSLESS_BLOCK} neighbouring weights have too many exponents for {LOSSLESS}")
    return result


def convert(array: Operand, dtype: object, fit: str = "plain") -> Tensor:
    """As `quantize`, but raises MisfitError where that would keep bf16."""
    if format_name(dtype) == LOSSLESS:
        return _pack_exactly(array)
    view = view_of(array)
    result = Tensor.empty(view.shape, dtype, view.device)
    convert_into(f"convert fit={fit}", array, result)
    return result


def quantize(array: Operand, dtype: object, *, fit: str = "plain") -> Tensor:
    """The values in a format such as "q4_k" or "bf16", on the device where they are.

    With fit="search", the K formats and iq4 get the scales with the least error that a search finds. "bf16_packed"
    holds bf16 values exactly. Those that do not fit in it come back in "bf16", with a warning.
    """
    if fit not in ("plain", "search"):
        raise ValueError(f"fit={fit!r} must be 'plain' or 'search'")
    if is_torch(array):
        refuse_tracers("quantize")
    array = resolved(array)
    try:
        return convert(array, dtype, fit)
    except MisfitError as misfit:
        warnings.warn(f"the values stay in bf16, since {misfit}", stacklevel=2)
        return convert(array, "bf16")
