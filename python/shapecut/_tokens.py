"""Launches the ops between token ids and vectors: `embedding` and `argmax`."""

import math

import numpy as np

from ._devices import find_device
from ._product import scaling_of
from ._tensor import Tensor, allocate, check_output, dense, resolved, view_of
from ._views import FLOAT_BYTES, Arguments, Native, Operand, View, common_device, natives

MOST_ID = 2**31 - 1


def _as_vector(view: View) -> Native:
    return view.address, view.type, (math.prod(view.shape),), (1,)


def argmax(logits: Operand) -> Operand:
    logits = resolved(logits)
    view = view_of(logits)
    if view.type not in FLOAT_BYTES:
        raise NotImplementedError(f"the logits are {view.type}, but must be bf16, f16 or f32")
    if not view.shape:
        raise ValueError("the logits must have at least one dimension")
    if view.row_stride() is None:
        return argmax(dense(logits))
    ids = allocate(view.shape[:-1], "i32", view.device, [logits])
    find_device(view.device).launch("argmax", {"logits": view.native(flat=True), "ids": _as_vector(view_of(ids))})
    return ids


def narrowed(ids: Operand) -> Operand:
    """Ids are clamped first, so that one beyond 32 bits stays outside the table."""
    if isinstance(ids, Tensor) or not str(getattr(ids, "dtype", "")).endswith("int64"):
        return ids
    if isinstance(ids, np.ndarray | np.generic):
        return np.asarray(np.clip(ids.astype(np.int64), -1, MOST_ID), np.int32)
    return ids.clamp(-1, MOST_ID).int()


def row_type(table_type: str, dtype: str | None) -> str:
    """The type of the rows that `embedding` gives."""
    if dtype not in (None, *FLOAT_BYTES):
        raise NotImplementedError(f"dtype is {dtype}, but must be bf16, f16 or f32")
    return dtype or (table_type if table_type in FLOAT_BYTES else "f32")


def embedding(
    ids: Operand, table: Operand, dtype: str | None, scales: Operand, factor: float, bad_id: Operand
) -> Operand:
    ids = resolved(narrowed(ids))
    if view_of(ids).type != "i32":
        raise NotImplementedError(f"the ids are {view_of(ids).type}, but must be int32 or int64")
    ids = dense(ids)
    given = {"table": table, "scales": scales, "bad_id": bad_id}
    views = {name: view_of(operand) for name, operand in given.items() if operand is not None}
    chosen, matrix = view_of(ids), view_of(table)
    device = find_device(common_device(chosen, *views.values()))
    if len(matrix.shape) != 2:
        raise ValueError(f"the table must be [rows, n], but is {matrix.shape}")
    check_output(bad_id)
    scaling = "none" if scales is None else scaling_of(views["scales"], *matrix.shape)
    y = allocate((*chosen.shape, matrix.shape[1]), row_type(matrix.type, dtype), device.name, [ids, table])
    arguments: Arguments = {"ids": _as_vector(chosen), "y": view_of(y).native(flat=True), "factor": factor}
    device.launch(f"embedding scales={scaling} layout={matrix.layout}", arguments | natives(**views))
    return y
