"""Moves the tensors of quantised checkpoints into the formats that `linear` reads, without loss."""

import math
import operator

from . import _any_op
from ._tensor import Tensor, dense, view_of, zeros
from ._views import Operand, Shape

PACKINGS = ("gptq", "gptq_v2", "awq", "compressed_tensors")
INT4_GROUPS = {128: "", 64: "_64", 32: "_32"}  # and the endings of their formats' names
FP4_FORMATS = {16: "nvfp4", 32: "mxfp4"}  # by the weights that share a scale


def _reshaped(operand: Operand, shape: Shape) -> Tensor:
    """The same values, in the same memory if that is dense."""
    operand = dense(operand)
    view = view_of(operand)
    return Tensor(operand._storage if isinstance(operand, Tensor) else operand, view.type, shape, view.device)


def _flat(operand: Operand) -> Operand:
    return None if operand is None else _reshaped(operand, view_of(operand).shape or (1,))


def _import(problem: str, result: Tensor, flaws: tuple[str, ...], **operands: Operand) -> Tensor:
    flags = zeros((len(flaws),), "i32", result.device)
    _any_op.run(problem, {**operands, "to": result, "flaws": flags})
    for flaw, found in zip(flaws, flags.numpy(), strict=True):
        if found:
            raise ValueError(flaw)
    return result


def import_int4(
    codes: Operand,
    scales: Operand,
    zeros: Operand = None,
    g_idx: Operand = None,
    *,
    packing: str,
    group_size: int,
    symmetric: bool | None = None,
) -> Tensor:
    """The [n, k] matrix of a 4-bit GPTQ, AWQ or compressed-tensors layer, in the int4 format that holds it exactly.

    The tensors are as the checkpoint has them: `qweight` or `weight_packed`, and so on. `packing` is "gptq",
    "gptq_v2", "awq" or "compressed_tensors". A `group_size` of -1 is a whole row. `symmetric` drops the zero points,
    which must then all be 8; it is the default without `zeros`. Act-order is refused.
    """
    if packing not in PACKINGS:
        raise ValueError(f"packing is one of {PACKINGS}, not {packing!r}")
    packed, factors = view_of(codes), view_of(scales)
    if len(packed.shape) != 2:
        raise ValueError(f"codes has the shape {packed.shape}, but must be a matrix")
    if factors.type not in ("f16", "bf16"):
        raise NotImplementedError(f"scales is {factors.type}, but must be f16 or bf16")
    rows, columns = packed.shape
    n, k = {"awq": (8 * columns, rows), "compressed_tensors": (rows, 8 * columns)}.get(packing, (columns, 8 * rows))
    group = k if group_size == -1 else operator.index(group_size)
    block = next((size for size in INT4_GROUPS if k % size == 0 and (group >= k or group % size == 0)), 0)
    if not block or group < 1:
        raise ValueError(f"the rows have {k} weights in groups of {group}, but both must be multiples of 32")
    keeps_zeros = zeros is not None if symmetric is None else not symmetric
    weights = f"int4{'b' * (factors.type == 'bf16')}{'z' * keeps_zeros}{INT4_GROUPS[block]}"
    flaws = (
        "g_idx is out of order, as act-order makes it, which is not supported",
        "a zero point is not 8, so the weights are not symmetric",
    )
    operands = {"codes": codes, "scales": scales, "zeros": zeros, "g_idx": g_idx}
    return _import(
        f"import_int4 n={n} k={k} group={group} packing={packing}",
        Tensor.empty((n, k), weights, packed.device),
        flaws,
        **{name: _flat(operand) for name, operand in operands.items()},
    )


def import_fp4(codes: Operand, scales: Operand) -> Tensor:
    """An NVFP4 or MXFP4 tensor, of a checkpoint's bytes of codes and its scales for each 16 or 32 weights.

    `codes` is [..., k / 2], or [..., k / 32, 16] as in gpt-oss. The result is [..., k]. NVFP4 also has a factor for
    the whole matrix, which `linear` takes as `scales`: see `import_scales`.
    """
    packed, shape = view_of(codes), view_of(scales).shape
    group = 2 * math.prod(packed.shape) / (math.prod(shape) or 1)
    if not shape or packed.shape[: len(shape) - 1] != shape[:-1] or group not in FP4_FORMATS:
        raise ValueError(f"scales of the shape {shape} are not one for each 8 or 16 bytes of codes, {packed.shape}")
    n, k = math.prod(shape[:-1]), int(group) * shape[-1]
    matrix = _import(
        f"import_fp4 n={n} k={k}",
        Tensor.empty((n, k), FP4_FORMATS[int(group)], packed.device),
        ("a block's scale is negative or not a number",),
        codes=_reshaped(codes, (n, k // 2)),
        scales=_reshaped(scales, (n, shape[-1])),
    )
    matrix.shape = (*shape[:-1], k)
    return matrix


def import_scales(scales: Operand, *, reciprocal: bool = False) -> Tensor:
    """The f32 `scales` that `linear` takes, of those of an FP8 or NVFP4 checkpoint in f32, bf16 or f16.

    `reciprocal` is for the `weight_global_scale` of compressed-tensors, by which the weights are divided.
    """
    view = view_of(scales)
    count, result = math.prod(view.shape), Tensor.empty(view.shape or (1,), "f32", view.device)
    problem = f"import_scales n={count} count={count} reciprocal={int(reciprocal)}"
    _any_op.run(problem, {"from": _reshaped(scales, (count,)), "to": _reshaped(result, (count,))})
    return result
