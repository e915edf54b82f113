"""A mixture of experts: the router's choice, and the chosen experts' gated MLPs."""

import math
from typing import Any

import numpy as np

from ._ops import run
from ._product import SCALE_BLOCK
from ._tensor import Tensor, is_torch
from ._tokens import narrowed
from ._views import Operand, Shape


def _reshaped(operand: Operand, shape: Shape) -> Operand:
    """A dense operand of that shape. It is a copy only if the operand is not dense."""
    if isinstance(operand, Tensor):
        return Tensor(operand._storage, operand.dtype, shape, operand.device, operand.layout)
    return operand.reshape(shape).contiguous() if is_torch(operand) else np.ascontiguousarray(operand).reshape(shape)


def _flat(operand: Operand) -> Operand:
    return None if operand is None else _reshaped(operand, (math.prod(operand.shape),))


def _as_f32(operand: Operand) -> Operand:
    if operand is None or isinstance(operand, Tensor):
        return operand
    return operand.float() if is_torch(operand) else np.asarray(operand, np.float32)


def route(
    logits: Operand,
    top_k: int,
    scoring: str = "softmax",
    renormalize: bool = True,
    bias: Operand = None,
    groups: int | None = None,
    top_groups: int | None = None,
    *,
    scale: float = 1.0,
) -> tuple[Operand, Operand]:
    """The i32 ids and f32 weights of each row's `top_k` experts, the best first. Of equal ones the lowest id wins.

    scoring: "softmax" over all the experts, or the "sigmoid" of each.
    renormalize: divides the chosen scores by their sum. `scale` then multiplies them.
    bias: one for each expert. It is added to the scores to choose, but is no part of the weights.
    groups, top_groups: only the experts of the best `top_groups` of `groups` equal groups can be chosen.
    """
    if not len(logits.shape):
        raise ValueError("the logits must have at least one dimension")
    if (groups is None) != (top_groups is None):
        raise ValueError("groups and top_groups go together")
    *rows, count = logits.shape
    problem = f"route experts={count} top_k={top_k} scoring={scoring} renormalize={int(bool(renormalize))}"
    problem += "" if groups is None else f" groups={groups} top_groups={top_groups}"
    ids, weights = run(problem, logits=_reshaped(logits, (math.prod(rows), count)), bias=_as_f32(bias), scale=scale)
    return _reshaped(ids, (*rows, top_k)), _reshaped(weights, (*rows, top_k))


def _stack(name: str, w: Operand, bias: Operand, scales: Operand) -> tuple[str, dict[str, Any]]:
    """The keys and the operands for a stack of matrices."""
    count, n, k = w.shape
    if bias is not None and tuple(bias.shape) != (count, n):
        raise ValueError(f"{name}_bias has the shape {tuple(bias.shape)}, but must have {(count, n)}")
    blocks = (count, -(-n // SCALE_BLOCK), -(-k // SCALE_BLOCK))
    scalings = {blocks: "block", (count, n): "row", (count,): "tensor"}
    scaling = "none" if scales is None else scalings.get(tuple(scales.shape))
    if scaling is None:
        raise ValueError(f"{name}_scales has the shape {tuple(scales.shape)}, but must have one of {list(scalings)}")
    operands = {"w": _reshaped(w, (count * n, k)), "bias": _flat(bias), "scales": _flat(scales)}
    return f"experts={count} k={k} scales={scaling}", operands


def _check_shapes(x: Operand, gate_up: Operand, down: Operand, ids: Operand, weights: Operand) -> None:
    shapes = [tuple(operand.shape) for operand in (x, gate_up, down, ids, weights)]
    inputs, first, second, chosen, routing = shapes
    if not (len(first) == len(second) == 3 and first == (second[0], 2 * second[2], second[1])):
        raise ValueError(f"gate_up must be [E, 2I, H] and down [E, H, I], but they are {first} and {second}")
    if inputs[-1:] != first[2:]:
        raise ValueError(f"x has the shape {inputs}, but the experts take {first[2]} inputs")
    if not chosen or chosen != routing or chosen[:-1] != inputs[:-1]:
        raise ValueError(f"for x of {inputs}, ids and weights must both be [..., top_k], not {chosen} and {routing}")


def experts(
    x: Operand,
    gate_up: Operand,
    down: Operand,
    ids: Operand,
    weights: Operand,
    glu: str = "silu",
    *,
    gate_up_bias: Operand = None,
    down_bias: Operand = None,
    gate_up_scales: Operand = None,
    down_scales: Operand = None,
    residual: Operand = None,
    limit: float = 7.0,
    alpha: float = 1.702,
) -> Operand:
    """For each row of x, the weighted sum of the gated MLPs of its experts. For inference only.

    gate_up is [E, 2I, H] with the gate's rows first, and down [E, H, I], in any format and layout of `linear`. ids and
    weights are [..., top_k], as `route` gives them. An id outside 0 to E - 1 adds nothing.

    glu: "silu", "gelu", "gelu_tanh", or gpt-oss's "clamped" with its `limit` and `alpha`.
    gate_up_bias, down_bias: [E, 2I] and [E, H].
    gate_up_scales, down_scales: for fp8 or nvfp4, f32 scales for each expert, each row or each block of 128 x 128.
    residual: is added to the sum.
    """
    _check_shapes(x, gate_up, down, ids, weights)
    (*leading, top_k), (_, width, inner) = ids.shape, down.shape
    rows = math.prod(leading)
    up_keys, up_operands = _stack("gate_up", gate_up, gate_up_bias, gate_up_scales)
    down_keys, down_operands = _stack("down", down, down_bias, down_scales)
    if residual is not None and tuple(residual.shape) != tuple(x.shape):
        raise ValueError(f"residual has the shape {tuple(residual.shape)}, but x has {tuple(x.shape)}")
    chosen, routing = _reshaped(narrowed(ids), (rows, top_k)), _reshaped(_as_f32(weights), (rows, top_k))
    up_operands |= {"x": _reshaped(x, (rows, width)), "limit": limit, "alpha": alpha}
    down_operands |= {"routing": routing, "residual": None if residual is None else _reshaped(residual, (rows, width))}
    h = run(f"experts_up n={inner} top_k={top_k} glu={glu} {up_keys}", ids=chosen, **up_operands)
    # The first launch is a plain one, so nothing that wrote the ids or the weights is still in flight.
    y = run(f"experts_down n={width} top_k={top_k} launch=chained {down_keys}", h=h, ids=chosen, **down_operands)
    return _reshaped(y, tuple(x.shape))
