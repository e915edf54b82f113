"""A step of the runtime, and the memory of its tensors."""

from __future__ import annotations

from typing import NamedTuple

from . import _native
from ._views import Native

WEIGHT, CONSTANT, VIEW = 0, 1, 5  # of shapecut_role


class Source(NamedTuple):
    """A tensor of the model, from which a weight is loaded."""

    number: int
    name: str
    type: str
    shape: tuple[int, ...]
    addend: float
    imported_by: str | None


class StepTensor(NamedTuple):
    name: str
    role: int
    layout: str
    sources: list[Source]
    memory: Native  # at the address 0 until it is bound or allocated


class Step:
    def __init__(self, context: _native.Context, program: str, sequences: int, positions: int) -> None:
        self._arguments = (program, sequences, positions)
        self._lenders: list[object] = []
        self.context = context
        # A cache with no positions is a recurrent state.
        self.is_recurrent = any(
            line.startswith("cache ") and "dim capacity" not in line for line in program.splitlines()
        )
        self.handle = _native.step_create(context, *self._arguments)
        self.positions, self.vocabulary, self._tensor_count, self.stop = _native.step_describe(self.handle)

    def tensors(self) -> list[StepTensor]:
        tensors = []
        for index in range(self._tensor_count):
            name, role, layout, first, count, memory = _native.step_tensor(self.handle, index)
            sources = [Source(i, *_native.step_source(self.handle, i)) for i in range(first, first + count)]
            tensors.append(StepTensor(name, role, layout, sources, memory))
        return tensors

    def types(self) -> dict[str, str]:
        return {tensor.name: tensor.memory[1] for tensor in self.tensors()}

    def bind(self, name: str, memory: Native, lender: object) -> None:
        """`lender` owns the memory, and is kept alive."""
        _native.step_bind(self.handle, name, memory)
        self._lenders.append(lender)

    def with_kernels_of(self, context: _native.Context) -> Step:
        """The same step on the same memory."""
        step = Step(context, *self._arguments)
        for tensor in self.tensors():
            if tensor.role not in (CONSTANT, VIEW):
                step.bind(tensor.name, tensor.memory, self)
        _native.step_allocate(step.handle)
        return step
