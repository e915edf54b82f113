"""The ops for PyTorch's tensors. Eager calls go straight to the runtime; traced ones go through torch.library."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._C import _is_tracing, _len_torch_dispatch_stack, _len_torch_function_stack
from torch.compiler import is_dynamo_compiling

from . import _any_op, _gated, _native, _product, _tokens
from ._devices import remember, remembered, selection
from ._product import Fused
from ._tensor import LIBRARY_NAMES, Tensor, copy, size_in_bytes
from ._tracers import refuse_tracers
from ._views import Operand, type_name

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
ops = torch.ops.shapecut
# Unlike torch.cuda.current_stream, it builds no object. A PyTorch without GPU support lacks it.
_raw_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)


def needs_dispatcher(x: Operand) -> object:
    """Whether a tracer, a mode or a subclass must see the call, or PyTorch must first apply a lazy negation to x."""
    return (
        is_dynamo_compiling()
        or type(x) not in PLAIN_TYPES
        or _len_torch_dispatch_stack()
        or (_len_torch_function_stack() and torch._ops._len_torch_dispatch_stack_pre_dispatch())
        or _is_tracing()
        or x.is_neg()
    )


def needs_gradient(*operands: Operand) -> bool:
    if torch.is_grad_enabled():
        for operand in operands:
            if operand is not None and getattr(operand, "requires_grad", False):
                return True
    return False


def refuse_gradient(name: str, operands: Iterable[Operand]) -> None:
    for operand in operands:
        if operand is not None and getattr(operand, "requires_grad", False) and torch.is_grad_enabled():
            raise RuntimeError(
                f"shapecut.{name} is for inference and has no autograd, but an input requires a gradient; "
                "call it under torch.no_grad() or torch.inference_mode()"
            )


def mark_written(operand: Operand) -> None:
    """Autograd may have saved its old values."""
    if isinstance(operand, torch.Tensor) and not operand.is_inference():
        torch.autograd.graph.increment_version(operand)


def run(problem: str, operands: dict[str, Operand]) -> Any:
    if is_dynamo_compiling():  # the shapes of the outputs are known only to the runtime
        return torch.compiler.disable(run)(problem, operands)
    refuse_tracers("run")
    refuse_gradient("run", operands.values())
    call = _any_op.run(problem, operands)
    for operand in call.written:
        mark_written(operand)
    return call.results()


def linear(x: Operand, weight: Operand, bias: Operand, out: Operand, launch: str, fused: Fused | None) -> Operand:
    if torch.is_grad_enabled():
        refuse_gradient("linear", (x, weight, bias, out) if fused is None else (x, weight, bias, out, *fused.operands))
    return infer(x, weight, bias, out, launch, fused)


def infer(x: Operand, weight: Operand, bias: Operand, out: Operand, launch: str, fused: Fused | None) -> Operand:
    """`linear`, for callers that know that no gradient is needed."""
    if needs_dispatcher(x):
        y = _traced_linear(x, weight, bias, out, launch, fused or Fused())
        return y if out is None else out.copy_(y)
    if fused is None and out is None and type(weight) in PLAIN_TYPES and (bias is None or type(bias) in PLAIN_TYPES):
        return _plain_linear(x, weight, bias, launch)
    y = _product.run(x, weight, bias, out, launch, fused)
    mark_written(out)
    return y


def _plain_linear(x: Operand, w: Operand, b: Operand, launch: str) -> Operand:
    """_product.run for the commonest call, with its helpers written out: each would cost a tenth of a microsecond."""
    key: tuple[object, ...] = (
        x.shape, x.stride(), x.dtype, x.device, w.shape, w.stride(), w.dtype, w.device, w.is_neg(),
        launch, selection.overrides,
    )  # fmt: skip
    if b is not None:
        key += (b.shape, b.stride(), b.dtype, b.device, b.is_neg())
    product = remembered.get(key) or remember(key, _product.check(x, w, b, None, launch, Fused()))
    device, plan, shape, (batch, x_stride, w_stride, y_stride), _, _, _, copies_x = product
    if copies_x:
        x = x.contiguous()
    y = x.new_empty(*shape)  # PyTorch parses a tuple more slowly
    stream = _raw_stream(device.index) if device.index >= 0 else 0
    bias = 0 if b is None else b.data_ptr()
    _native.linear(plan, stream, batch, x_stride, w_stride, y_stride, x.data_ptr(), w.data_ptr(), bias, y.data_ptr())
    return y


def _storage_of(weight: Operand) -> Operand:
    """The bytes of a Tensor, with a row for each of its rows."""
    return torch.as_tensor(weight._storage).view(weight.shape[0], -1) if isinstance(weight, Tensor) else weight


def _format_of(weight: Operand) -> tuple[str | None, str]:
    """What `wrap` needs to make a Tensor of its bytes again."""
    return (weight.dtype, weight.layout) if isinstance(weight, Tensor) else (None, "native")


def _traced_linear(x: Operand, weight: Operand, bias: Operand, out: Operand, launch: str, fused: Fused) -> Operand:
    dtype, layout = _format_of(weight)
    up = fused.weight_up
    if up is not None and _format_of(up) != (dtype, layout):
        raise ValueError("the weight and weight_up must have the same format and layout")
    out_dtype = "f32" if out is not None and out.dtype == torch.float32 else fused.out_dtype
    operands = (fused.scales, fused.norm_weight, _storage_of(up), fused.bias_up, fused.scales_up, fused.residual)
    options = (fused.norm, fused.glu, out_dtype, fused.epsilon, fused.rounding)
    return ops.linear(x, _storage_of(weight), bias, launch, dtype, layout, *operands, *options)


def wrap(blocks: Operand, dtype: str, k: int, layout: str) -> Tensor:
    """The matrix whose rows of k weights are the rows of bytes of `blocks`."""
    shape, device = (blocks.shape[0], k), str(blocks.device)
    if blocks.nbytes != size_in_bytes(dtype, shape, device) or not blocks.is_contiguous():
        raise ValueError(f"bytes of the shape {tuple(blocks.shape)} are not a dense {dtype} matrix of {shape}")
    return Tensor(blocks, dtype, shape, device, layout)


def run_linear(
    x: Operand, weight: Operand, bias: Operand, launch: str, dtype: str | None, layout: str, *options: Any
) -> Operand:
    """The op shapecut::linear. With a `dtype`, the weights are bytes."""
    fused = Fused(*options)
    if dtype is not None:
        weight = wrap(weight, dtype, x.shape[-1], layout)
        if fused.weight_up is not None:
            fused = fused._replace(weight_up=wrap(fused.weight_up, dtype, x.shape[-1], layout))
    return _product.run(x, weight, bias, None, launch, fused)


def _fake_linear(
    x: Operand, weight: Operand, bias: Operand, launch: str, dtype: str | None, layout: str, *options: Any
) -> Operand:
    fused = Fused(*options)
    n = weight.shape[0] // (2 if fused.glu and fused.weight_up is None else 1)
    return x.new_empty((*x.shape[:-1], n), dtype=torch.float32 if fused.out_dtype == "f32" else x.dtype)


def _fake_unpack(blocks: Operand, dtype: str, k: int, layout: str, to: Any) -> Operand:
    return blocks.new_empty((blocks.shape[0], k), dtype=to)


def _unpack(blocks: Operand, dtype: str, k: int, layout: str, to: Any) -> Operand:
    weight = _fake_unpack(blocks, dtype, k, layout, to)
    copy(wrap(blocks, dtype, k, layout), weight)
    return weight


def glu(t: Operand, act: str, gate: str) -> Operand:
    if needs_dispatcher(t) or needs_gradient(t):
        return ops.glu(t, act, gate)
    return _gated.forward(t, act, gate)


def argmax(logits: Operand) -> Operand:
    return ops.argmax(logits.detach()) if needs_dispatcher(logits) else _tokens.argmax(logits)


def embedding(ids: Operand, table: Operand, dtype: str | None, scales: Operand, *options: Any) -> Operand:
    refuse_gradient("embedding", (table, scales))
    if not isinstance(ids, torch.Tensor):
        refuse_tracers("embedding with ids that are not PyTorch's")
    elif needs_dispatcher(ids):
        if len(table.shape) != 2:
            raise ValueError(f"the table must be [rows, n], but is {tuple(table.shape)}")
        weights, layout = _format_of(table)
        dtype = _tokens.row_type(weights or type_name(table.dtype), dtype)
        return ops.embedding(ids, _storage_of(table), weights, table.shape[1], layout, dtype, scales, *options)
    return _run_embedding(ids, table, None, 0, "native", dtype, scales, *options)


def _run_embedding(ids: Operand, table: Operand, weights: str | None, n: int, layout: str, *options: Any) -> Operand:
    """The op shapecut::embedding. With `weights`, the table is bytes."""
    y = _tokens.embedding(ids, table if weights is None else wrap(table, weights, n, layout), *options)
    mark_written(options[-1])
    return y


def _fake_embedding(ids: Operand, table: Operand, weights: str, n: int, layout: str, dtype: str, *_: Any) -> Operand:
    return ids.new_empty((*ids.shape, n), dtype=getattr(torch, LIBRARY_NAMES[dtype]))


def _save_glu(ctx: Any, inputs: tuple[Any, ...], output: Operand) -> None:
    t, ctx.act, ctx.gate = inputs
    ctx.save_for_backward(t)


def _glu_gradient(ctx: Any, y_grad: Operand) -> tuple[Operand, None, None]:
    return ops.glu_backward(*ctx.saved_tensors, y_grad, ctx.act, ctx.gate), None, None


def _no_second_derivative(ctx: Any, grad: Operand) -> None:
    raise NotImplementedError("geglu and swiglu have no second derivative")


_library = torch.library.Library("shapecut", "DEF")


def define(schema: str, real: Any, fake: Any) -> None:
    name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"shapecut::{name}", fake, lib=_library)


define(
    "linear(Tensor x, Tensor weight, Tensor? bias, str launch, str? dtype, str layout, Tensor? scales, "
    "Tensor? norm_weight, Tensor? weight_up, Tensor? bias_up, Tensor? scales_up, Tensor? residual, str? norm, "
    'str? glu, str? out_dtype, float epsilon, str rounding="once") -> Tensor',
    run_linear,
    _fake_linear,
)
define("unpack(Tensor blocks, str dtype, int k, str layout, ScalarType to) -> Tensor", _unpack, _fake_unpack)
define(
    "glu(Tensor t, str act, str gate) -> Tensor",
    _gated.forward,
    lambda t, act, gate: t.new_empty((*t.shape[:-1], t.shape[-1] // 2)),
)
define(
    "glu_backward(Tensor t, Tensor y_grad, str act, str gate) -> Tensor",
    _gated.backward,
    lambda t, y_grad, act, gate: t.new_empty(t.shape),
)
define(
    "argmax(Tensor logits) -> Tensor",
    _tokens.argmax,
    lambda logits: logits.new_empty(logits.shape[:-1], dtype=torch.int32),
)
define(
    "embedding(Tensor ids, Tensor table, str? weights, SymInt n, str layout, str dtype, Tensor? scales, float factor, "
    "Tensor(a!)? bad_id) -> Tensor",
    _run_embedding,
    _fake_embedding,
)
torch.library.register_autograd("shapecut::glu", _glu_gradient, setup_context=_save_glu, lib=_library)
torch.library.register_autograd("shapecut::glu_backward", _no_second_derivative, lib=_library)
