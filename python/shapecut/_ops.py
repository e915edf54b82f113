"""The functions that also take PyTorch's tensors.

They import the PyTorch side on first use. The statement is quick once it has run, and torch.compile can trace it.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from . import _any_op, _gated, _product
from ._product import Fused
from ._tensor import Tensor
from ._views import Operand

Model = TypeVar("Model")
OWN_TYPES = (np.ndarray, Tensor)


def _has_torch(*operands: Operand) -> bool:
    return any(not isinstance(operand, OWN_TYPES) and hasattr(operand, "requires_grad") for operand in operands)


def run(problem: str, /, **operands: Operand) -> Any:
    """Runs any op, a plug-in's too: `run("glu act=silu", value=a, gate=b)`. `shapecut ops` prints what each takes.

    Keys that `problem` leaves out are taken from the operands. Scalars are given as numbers, and a name that is a
    Python keyword takes an underscore: `from_`. Outputs and workspaces that are left out are allocated. Returns the
    op's output, a tuple if it has several, or None if it only updates operands in place.
    """
    if not _has_torch(*operands.values()):
        return _any_op.run(problem, operands).results()
    import shapecut._torch as pytorch

    return pytorch.run(problem, operands)


def linear(
    x: Operand, weight: Operand, bias: Operand = None, out: Operand = None, launch: str = "plain", **fused: Any
) -> Operand:
    """x @ weight.T + bias, summed in f32 and rounded once. x is [..., k] and the weight [n, k]. For inference only.

    launch="chained" promises that no kernel in flight writes the weight. These keywords join the same launch:

    norm, norm_weight, epsilon: normalise x first, with "rms" or "rms1p".
    glu, weight_up, bias_up: act(x @ weight.T) * (x @ weight_up.T), with "gelu", "gelu_tanh" or "silu". Without
        weight_up, the weight has 2n rows, the gate's first.
    residual: is added last, and may be `out`.
    scales, scales_up: the f32 scales of fp8 weights.
    out_dtype: "f32" keeps the sums as they are.
    rounding: "stepwise" lets the kernel round intermediates to the type of x, as unfused layers do, and be faster.
    """
    options = Fused(**fused) if fused else None
    if isinstance(x, OWN_TYPES) or not hasattr(x, "requires_grad"):
        return _product.run(x, weight, bias, out, launch, options)
    import shapecut._torch as pytorch

    return pytorch.linear(x, weight, bias, out, launch, options)


def _glu(t: Operand, act: str, gate: str) -> Operand:
    if isinstance(t, OWN_TYPES) or not hasattr(t, "requires_grad"):
        return _gated.forward(t, act, gate)
    import shapecut._torch as pytorch

    return pytorch.glu(t, act, gate)


def geglu(t: Operand, approximate: str = "none", gate: str = "last") -> Operand:
    """One half of the last dimension times the GELU of the other, which `gate` names. Differentiable."""
    return _glu(t, _gated.gelu_name(approximate), gate)


def swiglu(t: Operand, gate: str = "last") -> Operand:
    """One half of the last dimension times the SiLU of the other, which `gate` names. Differentiable."""
    return _glu(t, "silu", gate)


def accelerate(model: Model, weights: str | None = None, *, skip: Iterable[str] = (), max_batch: int = 16) -> Model:
    """Swaps the linear layers and gated MLPs of a PyTorch model in place, and returns it.

    `weights` names a format to quantise them to. `skip` has patterns of modules to leave alone, such as "lm_head".
    Calls with more than `max_batch` rows, or that need a gradient, go to PyTorch's product.
    """
    from ._surgery import swap_layers

    swap_layers(model, weights, [skip] if isinstance(skip, str) else list(skip), max_batch)
    return model
