"""Launches the gated activations over the halves of rows."""

from typing import NamedTuple

from . import _native
from ._devices import Device, find_device, remember, remembered, selection
from ._tensor import address, dense, empty_like, resolved, signature, view_of
from ._views import FLOAT_BYTES, Native, Operand, Shape, View, common_device, dense_strides, natives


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


class Checked(NamedTuple):
    """What holds for every input of one shape, type and strides."""

    device: Device
    plan: "_native.Plan"
    shape: Shape  # of the output
    offsets: tuple[int, int]  # of the value and the gate, in bytes
    half: Native
    output: Native


def _check(t: Operand, act: str, gate: str) -> Checked | None:
    """None if the rows must first be copied."""
    view = view_of(t)
    values, gates = halves(view, gate)
    if view.row_stride() is None:
        return None
    y = View(0, view.type, values.shape, dense_strides(values.shape), view.device)
    device = find_device(view.device)
    plan = device.plan(f"glu act={act}", natives(value=values, gate=gates, y=y))
    offsets = values.address - view.address, gates.address - view.address
    return Checked(device, plan, y.shape, offsets, values.native(), y.native())


def forward(t: Operand, act: str, gate: str) -> Operand:
    t = resolved(t)
    key = (selection.overrides, "glu", act, gate, signature(t))
    checked: Checked | None = remembered.get(key) or remember(key, _check(t, act, gate))
    if checked is None:
        return forward(dense(t), act, gate)
    device, plan, shape, (value_offset, gate_offset), half, output = checked
    y, start = empty_like(t, shape), address(t)
    values, gates = (start + value_offset, *half[1:]), (start + gate_offset, *half[1:])
    _native.run(plan, device.stream(), {"value": values, "gate": gates, "y": (address(y), *output[1:])})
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
