"""The functions that also take PyTorch's tensors, and hand them to `_torch`."""

import operator
import os
from collections.abc import Iterable
from typing import Any, TypeVar

from . import _any_op, _gated, _lazy, _product, _tokens
from ._product import Fused
from ._tensor import is_torch
from ._views import Operand, format_name

Model = TypeVar("Model")


def run(problem: str, /, **operands: Operand) -> Any:
    """Runs any op, a plug-in's too: `run("glu act=silu", value=a, gate=b)`. `shapecut ops` prints what each takes.

    Keys that `problem` leaves out are taken from the operands. Scalars are given as numbers, and a name that is a
    Python keyword takes an underscore: `from_`. Outputs and workspaces that are left out are allocated. Returns the
    op's output, a tuple if it has several, or None if it only updates operands in place.
    """
    if not any(map(is_torch, operands.values())):
        return _any_op.run(problem, operands).results()
    return _lazy.pytorch.run(problem, operands)


def linear(
    x: Operand, weight: Operand, bias: Operand = None, out: Operand = None, launch: str = "plain", **fused: Any
) -> Operand:
    """x @ weight.T + bias, summed in f32 and rounded once. x is [..., k] and the weight [n, k]. For inference only.

    launch="chained" promises that no kernel in flight writes the weight. These keywords join the same launch:

    norm, norm_weight, epsilon: normalise x first, with "rms" or "rms1p".
    glu, weight_up, bias_up: act(x @ weight.T) * (x @ weight_up.T), with "gelu", "gelu_tanh" or "silu". Without
        weight_up, the weight has 2n rows, the gate's first.
    residual: is added last, and may be `out`.
    scales, scales_up: the f32 scales of fp8 weights, or those that nvfp4 has on top of its own.
    out_dtype: "f32" keeps the sums as they are.
    rounding: "stepwise" lets the kernel round intermediates to the type of x, as unfused layers do, and be faster.
    """
    options = Fused(**fused) if fused else None
    if not is_torch(x):
        return _product.run(x, weight, bias, out, launch, options)
    return _lazy.pytorch.linear(x, weight, bias, out, launch, options)


def _glu(t: Operand, act: str, gate: str) -> Operand:
    if not is_torch(t):
        return _gated.forward(t, act, gate)
    return _lazy.pytorch.glu(t, act, gate)


def geglu(t: Operand, approximate: str = "none", gate: str = "last") -> Operand:
    """One half of the last dimension times the GELU of the other, which `gate` names. Differentiable."""
    return _glu(t, _gated.gelu_name(approximate), gate)


def swiglu(t: Operand, gate: str = "last") -> Operand:
    """One half of the last dimension times the SiLU of the other, which `gate` names. Differentiable."""
    return _glu(t, "silu", gate)


def argmax(logits: Operand) -> Operand:
    """The index of the largest value along the last dimension, in i32. The first of equal values wins, as does NaN."""
    if not is_torch(logits):
        return _tokens.argmax(logits)
    return _lazy.pytorch.argmax(logits)


def embedding(
    ids: Operand,
    table: Operand,
    *,
    dtype: object = None,
    scales: Operand = None,
    factor: float = 1.0,
    bad_id: Operand = None,
) -> Operand:
    """table[ids] * factor, for int32 or int64 ids and a table in any format and layout of `linear`. For inference only.

    dtype: the type of the result. By default it is the table's, or f32 if that is quantised.
    scales: the f32 scales of an fp8 table.
    bad_id: one i32, which is set to 1 if an id is outside the table. Such an id gives a row of zeros.
    """
    options = (None if dtype is None else format_name(dtype), scales, float(factor), bad_id)
    if not (is_torch(ids) or is_torch(table)):
        return _tokens.embedding(ids, table, *options)
    return _lazy.pytorch.embedding(ids, table, *options)


def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    lengths: Operand,
    scale: float | None = None,
    window: int | None = None,
    sinks: Operand = None,
    softcap: float | None = None,
    pages: Operand = None,
) -> Operand:
    """softmax(scale * q @ k.T) @ v over the first `lengths` positions of each row's cache. For inference only.

    q is [rows, heads, d] in bf16 or f16, and lengths [rows] in i32. k and v are [rows, kv_heads, capacity, d], or with
    `pages` pools of pages of that capacity.

    scale: 1 / sqrt(d) by default.
    window: a row sees only this many of its last positions.
    sinks: an f32 score for each head, which has no value.
    softcap: a score s becomes softcap * tanh(s / softcap).
    pages: i32 [rows, pages of a row], the page of each run of `capacity` positions.
    """
    for name, value in (("scale", scale), ("window", window), ("softcap", softcap)):
        if value == 0:
            raise ValueError(f"{name} is 0; leave it out, or pass None")
    optional = {"scale": scale, "window": window, "sinks": sinks, "softcap": softcap, "pages": pages}
    given = {name: value for name, value in optional.items() if value is not None}
    return run("attention", q=q, k=k, v=v, lengths=lengths, **given)


def accelerate(
    model: Model,
    weights: str | None = None,
    *,
    skip: Iterable[str] = (),
    max_batch: int = 16,
    step: bool = True,
    quiet: bool = False,
) -> Model:
    """Gives a PyTorch model our kernels in place, and returns it.

    `weights` names a format such as "q8_0", or a mix such as "q4_k_m", to quantise to; "bf16_packed" shrinks bf16
    weights without loss. `skip` has patterns of modules to leave alone, such as "lm_head". Calls with more than
    `max_batch` rows, or that need a gradient, go to PyTorch's product. With `step`, a Transformers model's `generate`
    decodes through our whole step wherever that gives the same. Unless `quiet`, it says on stderr what it did, and why
    it left anything else.
    """
    from ._accelerate import Options, change_model

    if not hasattr(model, "named_modules"):
        raise TypeError(f"expected a torch.nn.Module, not {type(model).__name__}")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    change_model(model, Options(weights, patterns, operator.index(max_batch), step, quiet))
    return model


def from_pretrained(
    path: str | os.PathLike[str], device: object = "cuda", weights: str | None = None, *, quiet: bool = False
) -> Any:
    """An accelerated Transformers model of a file or folder, whose quantised weights stay packed.

    It takes GGUF files, checkpoints of GPTQ, AWQ, compressed-tensors, FP8, NVFP4 and MXFP4, plain ones, and what
    `save_pretrained` wrote of a quantised model. `weights` is that of `accelerate`.
    """
    from ._transformers.loading import load_model

    return accelerate(load_model(os.path.abspath(os.fsdecode(path)), device, weights, quiet), weights, quiet=quiet)
