"""Completes a call of any op from the op's schema: its outputs, its workspaces and the layout of its weights."""

import keyword
import numbers
from typing import Any, NamedTuple

from . import _native
from ._devices import Device, find_device
from ._tensor import Tensor, allocate, check_output, view_of, zeros
from ._views import MOST_DIMENSIONS, Arguments, Operand, View, common_device, natives

READ, WRITE, UPDATE, SCRATCH, ZEROED = range(5)  # shapecut_access


class Call(NamedTuple):
    device: Device
    problem: str
    plan: "_native.Plan"
    arguments: Arguments
    operands: dict[str, Operand]  # whose memory the arguments point to
    outputs: list[Operand]  # in the schema's order
    written: list[Operand]  # the outputs, and all else that the op changes
    workspaces: list[tuple[str, int, str, tuple[int, ...]]]  # still to be provided: name, access, type and shape

    def results(self) -> Any:
        return self.outputs[0] if len(self.outputs) == 1 else tuple(self.outputs) or None


def _named(given: dict[str, Operand]) -> dict[str, Operand]:
    named = {}
    for spelt, value in given.items():
        name = spelt[:-1] if spelt.endswith("_") and keyword.iskeyword(spelt[:-1]) else spelt
        if name in named:
            raise ValueError(f"{name} is given twice")
        if value is not None:
            named[name] = value
    return named


def _view(name: str, operand: Operand) -> View:
    try:
        view = view_of(operand)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise type(error)(f"{name}: {error}") from None
    if len(view.shape) > MOST_DIMENSIONS:
        raise ValueError(f"{name} has the shape {view.shape}, but an operand has at most {MOST_DIMENSIONS} dimensions")
    return view


def _with_layout(problem: str, views: dict[str, View]) -> str:
    """The runtime's tensors have no layout, so an op learns of a repacked one from its key `layout`."""
    repacked = {view.type: name for name, view in views.items() if view.layout == "repacked"}
    stated = [word for word in problem.split() if word.startswith("layout=")]
    if not repacked:
        if "layout=repacked" in stated:
            raise ValueError("the problem has layout=repacked, but no operand is repacked")
        return problem
    for name, view in views.items():
        if view.type in repacked and view.layout != "repacked":
            raise ValueError(f"{repacked[view.type]} is repacked, but {name} is not")
    if stated and stated != ["layout=repacked"]:
        raise ValueError(f"the problem has {stated[0]}, but {', '.join(repacked.values())} is repacked")
    return problem if stated else f"{problem} layout=repacked"


def _check_repacking(operands: dict[str, Operand], inverse: bool) -> None:
    source = operands.get("from")
    if isinstance(source, Tensor) and (source.layout == "repacked") != inverse:
        raise ValueError(f"from is {source.layout}, so inverse must be {int(not inverse)}")


def prepare(problem: str, given: dict[str, Operand], device_name: str | None = None) -> Call:
    """Plans the call, and allocates the outputs that it leaves out."""
    if not isinstance(problem, str):
        raise TypeError(f"the problem is a string such as 'glu act=silu', not {type(problem).__name__}")
    named = _named(given)
    scalars = {name: float(value) for name, value in named.items() if isinstance(value, numbers.Real)}
    operands = {name: value for name, value in named.items() if name not in scalars}
    views = {name: _view(name, operand) for name, operand in operands.items()}
    if not views and device_name is None:
        raise ValueError(f"'{problem}' was given no array, so it has no device to run on")
    device = find_device(common_device(*views.values()) if views else device_name)
    repacks = problem.split()[:1] == ["repack"]  # the one op that changes a layout
    if repacks:
        _check_repacking(operands, bool(scalars.get("inverse")))
    else:
        problem = _with_layout(problem, views)
    arguments = natives(**views) | scalars
    call = Call(device, problem, device.plan(problem, arguments), arguments, operands, [], [], [])
    for name, access, required, dtype, shape in _native.describe(call.plan, arguments):
        if name in operands and access != READ:
            check_output(operands[name])
        elif required and access == WRITE:
            operands[name] = allocate(shape, dtype, device.name, operands.values())
            arguments[name] = _view(name, operands[name]).native()
        elif required and access in (SCRATCH, ZEROED) and 0 not in shape:
            call.workspaces.append((name, access, dtype, shape))
        if name in operands and access != READ:
            call.written.append(operands[name])
            if access == WRITE:
                call.outputs.append(operands[name])
    if repacks:
        call.outputs[0].layout = "native" if scalars.get("inverse") else "repacked"
    return call


def run(problem: str, given: dict[str, Operand]) -> Call:
    call = prepare(problem, given)
    # Each call has workspaces of its own, so no other stream, thread or captured graph can be using them.
    for name, access, dtype, shape in call.workspaces:
        call.operands[name] = (zeros if access == ZEROED else Tensor.empty)(shape, dtype, call.device.name)
        call.arguments[name] = view_of(call.operands[name]).native()
    _native.run(call.plan, call.device.stream(), call.arguments)
    return call
