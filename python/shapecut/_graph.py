"""A sequence of ops, recorded once and run with one call."""

from __future__ import annotations

from typing import Any

from . import _any_op, _gated, _native, _product, _specialise
from ._devices import find_device, is_capturing, only_overrides, selection
from ._tensor import check_combination, check_output, empty_like, view_of
from ._tracers import refuse_tracers
from ._views import Arguments, Operand, View, natives

# The op's names for x, weight, bias, out and the operands of Fused.
LINEAR_OPERANDS = ("x", "w", "bias", "y", "scales", "norm_weight", "w_up", "bias_up", "scales_up", "residual")


class Graph:
    """Records ops over fixed operands, which it keeps alive, and chains their launches wherever that is safe.

    Each op returns its output, which holds nothing until `run`. To run on new values, write them into the inputs.

    On a GPU, the first `run` outside a capture compiles kernels for the graph's exact problems, or finds them in the
    cache. `specialise=False` keeps the kernels that are already loaded, and `True` specialises on the emulator too.
    """

    def __init__(self, device: object = "cuda", *, specialise: bool | None = None) -> None:
        self._device = find_device(device)
        self._context = self._device.context
        self._graph = _native.graph_create(self._context)
        self._ops: list[tuple[str, Arguments, tuple[str, ...]]] = []  # each with the overrides that it was made under
        self._memory: list[object] = []
        self._finished = False
        self._to_specialise = _specialise.is_wanted(self._device, specialise)

    def _keep(self, operand: Operand) -> View:
        view = view_of(operand)
        if view.device != self._device.name:
            raise ValueError(f"the graph is on {self._device.name}, but an operand is on {view.device}")
        # A PyTorch tensor may drop its storage, as a parameter does in model.half().
        self._memory.append(operand.untyped_storage() if hasattr(operand, "untyped_storage") else operand)
        return view

    def _record(self, problem: str, arguments: Arguments) -> None:
        _native.graph_op(self._graph, problem, arguments)
        self._ops.append((problem, arguments, selection.overrides))

    def _record_again(self, context: _native.Context) -> None:
        graph = _native.graph_create(context)
        for problem, arguments, overrides in self._ops:
            with only_overrides(overrides):
                _native.graph_op(graph, problem, arguments)
        if self._finished:
            self._memory.append(self._graph)  # its launches may be under way, or captured
        _native.graph_finish(graph)
        self._context, self._graph, self._finished = context, graph, True

    def op(self, problem: str, /, **operands: Operand) -> Any:
        """Records any op, with the arguments and results of `shapecut.run`. The graph has its own workspaces."""
        call = _any_op.prepare(problem, operands, self._device.name)
        for operand in call.operands.values():
            self._keep(operand)
        self._record(call.problem, call.arguments)
        return call.results()

    def linear(self, x: Operand, weight: Operand, bias: Operand = None, out: Operand = None, **fused: Any) -> Operand:
        options = _product.Fused(**fused)
        product = _product.check(x, weight, bias, out, "plain", options)
        if out is None:
            out = empty_like(x, product.shape, product.f32)
        check_output(out)
        named = zip(LINEAR_OPERANDS, (x, weight, bias, out, *options.operands), strict=True)
        tensors = {name: self._keep(operand).native(flat=True) for name, operand in named if operand is not None}
        self._record(product.problem, {**tensors, "epsilon": options.epsilon})
        return out

    def geglu(self, t: Operand, approximate: str = "none", gate: str = "last") -> Operand:
        return self._glu(t, _gated.gelu_name(approximate), gate)

    def swiglu(self, t: Operand, gate: str = "last") -> Operand:
        return self._glu(t, "silu", gate)

    def copy(self, src: Operand, dst: Operand) -> Operand:
        return self._elementwise("convert", dst, x=self._keep(src))

    def add(self, a: Operand, b: Operand, out: Operand = None) -> Operand:
        first = self._keep(a)
        out = empty_like(a, first.shape) if out is None else out
        return self._elementwise("add", out, x=first, addend=self._keep(b))

    def _glu(self, t: Operand, act: str, gate: str) -> Operand:
        values, gates = _gated.halves(self._keep(t), gate)
        return self._elementwise(f"glu act={act}", empty_like(t, values.shape), value=values, gate=gates)

    def _elementwise(self, problem: str, out: Operand, **inputs: View) -> Operand:
        check_output(out)
        y = self._keep(out)
        check_combination(*inputs.values(), y)
        if any(view.layout == "repacked" for view in inputs.values()):
            raise ValueError("only linear and embedding read repacked weights; restore them first")
        self._record(problem, natives(**inputs, y=y))
        return out

    def tune(self, budget: float | None = None, *, trials: int | None = None) -> None:
        """Finds the kernels that make the whole graph the fastest, for this process and the user's later ones.

        `budget` is in seconds, and `trials` is for each problem. It ends the recording, and touches no operand.
        """
        if is_capturing(self._device):
            raise RuntimeError("a graph cannot be tuned during a capture; tune it first")
        launches = str(self).splitlines()
        _specialise.check_tunable(launches)
        self._record_again(_specialise.tune(self._device, _specialise.graph_work(launches), budget, trials))
        self._to_specialise = False

    def explain(self) -> str:
        """Says which kernel serves each of the graph's problems, as `shapecut.explain` does for a single call."""
        return "\n".join(_native.explain(self._context, each) for each in dict.fromkeys(str(self).splitlines()))

    def run(self) -> None:
        """Launches the ops on the current stream. The first run ends the recording."""
        refuse_tracers("Graph.run")
        if self._to_specialise and not is_capturing(self._device):
            self._to_specialise = False
            if context := _specialise.specialise(self._device, _specialise.graph_work(str(self).splitlines())):
                self._record_again(context)
        if not self._finished:
            _native.graph_finish(self._graph)
            self._finished = True
        _native.graph_launch(self._graph, self._device.stream())

    def __str__(self) -> str:
        return _native.graph_describe(self._graph)
