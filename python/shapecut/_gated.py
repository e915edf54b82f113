"""Launches the gated activations over the halves of rows."""

from ._devices import find_device
from ._tensor import dense, empty_like, view_of
from ._views import FLOAT_BYTES, Operand, View, common_device, natives


def gelu_name(approximate: str) -> str:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return "gelu" if approximate == "none" else "gelu_tanh"


def halves(view: View, gate: str) -> tuple[View, View]:
    """The value and the gate."""
    if gate not in ("first", "last"):
        raise ValueError(f"gate is 'first' or 'last', not {gate!r}")
    if view.type not in FLOAT_BYTES:
        raise NotImplementedError(f"the input is {view.type}, but must be bf16, f16 or f32")
    if not view.shape or view.shape[-1] % 2:
        raise ValueError(f"the last dimension must be even, but the shape is {view.shape}")
    n = view.shape[-1] // 2
    first = View(view.address, view.type, (*view.shape[:-1], n), view.strides, view.device)
    last = View(view.address + n * FLOAT_BYTES[view.type], *first[1:])
    return (first, last) if gate == "last" else (last, first)


def forward(t: Operand, act: str, gate: str) -> Operand:
    view = view_of(t)
    values, gates = halves(view, gate)
    if view.row_stride() is None:
        return forward(dense(t), act, gate)
    y = empty_like(t, values.shape)
    find_device(view.device).launch(f"glu act={act}", natives(value=values, gate=gates, y=view_of(y)))
    return y


def backward(t: Operand, y_grad: Operand, act: str, gate: str) -> Operand:
    t, y_grad = dense(t), dense(y_grad)
    view, incoming = view_of(t), view_of(y_grad)
    grad = empty_like(t, view.shape)
    (values, gates), (value_grad, gate_grad) = halves(view, gate), halves(view_of(grad), gate)
    incoming.expect("the gradient", view.type, values.shape)
    operands = natives(value=values, gate=gates, y_grad=incoming, value_grad=value_grad, gate_grad=gate_grad)
    find_device(common_device(view, incoming)).launch(f"glu_backward act={act}", operands)
    return grad
