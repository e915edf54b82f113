"""Tensors in any format, and the ops that move values between formats and devices."""

from __future__ import annotations

import math
import operator
import sys
import weakref
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._devices import find_device
from ._tracers import refuse_tracers
from ._views import (
    TYPES,
    Arguments,
    Operand,
    Shape,
    View,
    common_device,
    dense_strides,
    format_name,
    natives,
    type_name,
)

NUMPY_TYPES = {"f32": "float32", "f16": "float16", "i32": "int32"}
LIBRARY_NAMES = {ours: theirs for theirs, ours in TYPES.items()}
ALIGNMENT = 64
TILE_ROWS, TILE_LENGTH = 16, 256  # of the repacked layout
MOST_ELEMENTS = 1 << 48


@lru_cache(maxsize=1024)
def size_in_bytes(dtype: str, shape: Shape, device: str) -> int:
    if any(extent < 0 for extent in shape):
        raise ValueError(f"the shape {shape} has a negative dimension")
    if math.prod(extent or 1 for extent in shape) > MOST_ELEMENTS:
        raise ValueError(f"the shape {shape} is too large: a tensor has at most 2^48 elements")
    context = find_device(device).context
    try:
        _native.format_bytes(context, dtype, 0)
    except ValueError as error:
        raise NotImplementedError(str(error)) from None
    return math.prod(shape[:-1]) * _native.format_bytes(context, dtype, shape[-1] if shape else 1)


def _allocating_torch() -> Any:
    """PyTorch, if it can give GPU memory. Its allocator knows of streams and captures, and tracers know its tensors."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and torch.cuda.is_available() else None


class DeviceMemory:
    """GPU memory for a process without PyTorch."""

    def __init__(self, like: View) -> None:
        context = find_device(like.device).context
        self._address = _native.allocate(context, like.native())
        weakref.finalize(self, _native.release, context, self._address)

    def data_ptr(self) -> int:
        return self._address


class Tensor:
    """A dense tensor in any format, on the host or a GPU. Make one with `quantize`, `empty` or `frombytes`."""

    __slots__ = ("_storage", "device", "dtype", "layout", "shape")

    def __init__(self, storage: Any, dtype: str, shape: Shape, device: str, layout: str = "native") -> None:
        self._storage = storage
        self.dtype = dtype
        self.shape = shape
        self.device = device
        self.layout = layout

    @staticmethod
    def empty(shape: int | Iterable[int], dtype: object, device: object = "cpu") -> Tensor:
        """A tensor whose values are not set."""
        extents = tuple(map(operator.index, shape)) if isinstance(shape, Iterable) else (operator.index(shape),)
        name, dtype = find_device(device).name, format_name(dtype)
        size = size_in_bytes(dtype, extents, name)
        storage: Any
        if name == "cpu":
            room = np.empty(size + ALIGNMENT, np.uint8)
            storage = room[-room.ctypes.data % ALIGNMENT :][:size]
        elif (torch := _allocating_torch()) is not None:
            storage = torch.empty(size, dtype=torch.uint8, device=name)
        else:
            storage = DeviceMemory(View(0, dtype, extents, dense_strides(extents), name))
        return Tensor(storage, dtype, extents, name)

    @staticmethod
    def frombytes(data: Any, dtype: object, shape: int | Iterable[int], *, layout: str = "native") -> Tensor:
        """A host tensor with a copy of the bytes of a buffer."""
        if layout not in ("native", "repacked"):
            raise ValueError(f"layout is 'native' or 'repacked', not {layout!r}")
        tensor, given = Tensor.empty(shape, dtype), np.frombuffer(data, np.uint8)
        if given.size != tensor.nbytes:
            raise ValueError(
                f"{tensor.dtype} of the shape {tensor.shape} takes {tensor.nbytes} bytes, not {given.size}"
            )
        if layout == "repacked":
            find_device(tensor.device).plan(tensor._repacking())  # which refuses what has no such layout
        tensor._storage[:] = given
        tensor.layout = layout
        return tensor

    @property
    def nbytes(self) -> int:
        return size_in_bytes(self.dtype, self.shape, self.device)

    def data_ptr(self) -> int:
        return address(self._storage)

    def tobytes(self) -> bytes:
        """The bytes as they are stored, in this tensor's layout."""
        return bytes(self.to("cpu")._storage)

    def numpy(self) -> NDArray[Any]:
        """A new array of the values. Formats that NumPy lacks are unpacked to float32."""
        array = np.empty(self.shape, NUMPY_TYPES.get(self.dtype, "float32"))
        copy(self, array)
        return array

    def to(self, device: object) -> Tensor:
        """This tensor if it is on that device, and otherwise a copy there."""
        name = find_device(device).name
        return self if name == self.device else _moved(self, name)

    def repack(self) -> Tensor:
        """The same quantised matrix, in the layout that `linear` reads fastest."""
        return self._laid_out("repacked")

    def restore(self) -> Tensor:
        """The same tensor in its native layout."""
        return self._laid_out("native")

    def _laid_out(self, layout: str) -> Tensor:
        if layout == self.layout:
            return self
        problem = self._repacking()
        result = Tensor.empty(self.shape, self.dtype, self.device)
        result.layout = layout
        operands: Arguments = {"from": view_of(self).native(flat=True), "to": view_of(result).native(flat=True)}
        find_device(self.device).launch(problem, {**operands, "inverse": layout == "native"})
        return result

    def _repacking(self) -> str:
        if len(self.shape) != 2 and (len(self.shape) != 3 or self.shape[1] % TILE_ROWS):
            stacks = f"or a stack of matrices with a multiple of {TILE_ROWS} rows"
            raise ValueError(f"only a matrix can be repacked, {stacks}, not the shape {self.shape}")
        # Only the ops for experts read rows that end in less than a tile.
        tails = self.shape[-1] % TILE_LENGTH > 0 and (len(self.shape) == 3 or self.layout == "repacked")
        return f"repack n={math.prod(self.shape[:-1])} k={self.shape[-1]} weights={self.dtype} tails={int(tails)}"

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r}, layout={self.layout!r})"


def address(operand: Operand) -> int:
    if operand is None:
        return 0
    found: int = operand.ctypes.data if isinstance(operand, np.ndarray) else operand.data_ptr()
    return found


def signature(operand: Operand) -> Hashable:
    """All of an operand but its address, as a key that is quick to make."""
    if operand is None:
        return None
    if isinstance(operand, Tensor):
        return operand.shape, operand.layout, operand.dtype, operand.device
    if isinstance(operand, np.ndarray):
        return operand.shape, operand.strides, operand.dtype
    try:
        return operand.shape, operand.stride(), operand.dtype, operand.device, operand.is_neg()
    except AttributeError:
        return view_of(operand)  # which says what is wrong


def view_of(operand: Operand) -> View:
    if isinstance(operand, Tensor):
        strides = dense_strides(operand.shape)
        return View(operand.data_ptr(), operand.dtype, operand.shape, strides, operand.device, operand.layout)
    if isinstance(operand, np.ndarray):
        name = type_name(operand.dtype)
        if any(stride % operand.itemsize for stride in operand.strides):
            raise ValueError(f"the strides {operand.strides} are not whole elements; copy the array first")
        strides = tuple(stride // operand.itemsize for stride in operand.strides)
        return View(operand.ctypes.data, name, operand.shape, strides, "cpu")
    if not hasattr(operand, "data_ptr"):
        raise TypeError(f"expected a NumPy array, a PyTorch tensor or a shapecut.Tensor, not {type(operand).__name__}")
    if operand.is_neg():
        raise ValueError("the tensor is a lazily negated view, whose memory has the other sign; call resolve_neg()")
    name = type_name(operand.dtype)
    return View(operand.data_ptr(), name, tuple(operand.shape), operand.stride(), str(operand.device))


def is_torch(operand: Operand) -> bool:
    return hasattr(operand, "requires_grad")


def resolved(operand: Operand) -> Operand:
    """An input whose memory holds its values. That of a view such as `z.conj().imag` has the other sign."""
    return operand.resolve_neg() if is_torch(operand) else operand


def check_output(operand: Operand) -> None:
    if isinstance(operand, Tensor) and operand.layout != "native":
        raise ValueError("an output cannot be repacked")
    array = operand._storage if isinstance(operand, Tensor) else operand
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ValueError("the output is read-only")


def empty_like(operand: Operand, shape: Shape, f32: bool = False) -> Operand:
    """A dense operand of the same library and device, and of the same type unless `f32`."""
    if isinstance(operand, Tensor):
        return Tensor.empty(shape, "f32" if f32 else operand.dtype, operand.device)
    if isinstance(operand, np.ndarray):
        return np.empty(shape, np.float32 if f32 else operand.dtype)
    return operand.new_empty(size=shape, dtype=sys.modules["torch"].float32) if f32 else operand.new_empty(size=shape)


def allocate(shape: Shape, dtype: str, device: str, beside: Iterable[Operand]) -> Operand:
    """A dense operand from the library of others: PyTorch, or else NumPy. A Tensor if that lacks the type."""
    arrays = [operand for operand in beside if not isinstance(operand, Tensor)]
    tensor = next((array for array in arrays if not isinstance(array, np.ndarray)), None)
    size_in_bytes(dtype, shape, device)  # which refuses an impossible shape
    if tensor is not None and dtype in LIBRARY_NAMES:
        return tensor.new_empty(size=shape, dtype=getattr(sys.modules["torch"], LIBRARY_NAMES[dtype]))
    if tensor is None and arrays:
        types = NUMPY_TYPES | {type_name(array.dtype): array.dtype for array in arrays}  # ml_dtypes adds some
        if dtype in types:
            return np.empty(shape, types[dtype])
    return Tensor.empty(shape, dtype, device)


def zeros(shape: Shape, dtype: str, device: str) -> Tensor:
    """A tensor whose bytes are zero for what follows on the current stream."""
    if device == "cpu" or _allocating_torch() is not None:
        tensor = Tensor.empty(shape, dtype, device)
        tensor._storage[:] = 0
        return tensor
    return zeros(shape, dtype, "cpu").to(device)


def dense(operand: Operand) -> Operand:
    if isinstance(operand, Tensor):
        return operand.restore()
    return np.asarray(operand, order="C") if isinstance(operand, np.ndarray) else operand.resolve_neg().contiguous()


def _moved(operand: Operand, name: str) -> Tensor:
    """The bytes of a dense operand, on another device."""
    source = view_of(operand)
    if "cpu" not in (source.device, name):
        return _moved(_moved(operand, "cpu"), name)
    result = Tensor.empty(source.shape, source.type, name)
    result.layout = source.layout
    upload = source.device == "cpu"
    host, gpu = (source, view_of(result)) if upload else (view_of(result), source)
    device = find_device(gpu.device)
    _native.transfer(device.context, device.stream(), gpu.native(), host.address, result.nbytes, upload)
    return result


def _readable(operand: Operand, device: str) -> Operand:
    """The same values where, and as, a kernel on that device can read them."""
    view = view_of(operand)
    if view.layout != "native" or view.device != device or min(view.strides, default=0) < 0:
        operand = dense(operand)
    return operand if view.device == device else _moved(operand, device)


def check_combination(first: View, *others: View) -> None:
    for other in others:
        if other.shape != first.shape:
            raise ValueError(f"the shapes {first.shape} and {other.shape} differ")
        if (other.type == "i32") != (first.type == "i32"):
            raise NotImplementedError(f"{first.type} and {other.type} do not mix: only one of them holds integers")


def _write(op: str, y: Operand, **inputs: Operand) -> None:
    check_output(y)
    views = {name: view_of(operand) for name, operand in (*inputs.items(), ("y", y))}
    find_device(common_device(*views.values())).launch(op, natives(**views))


def copy(src: Operand, dst: Operand) -> None:
    """Writes the values of `src` to `dst`, which has the same shape, and any format and device."""
    convert_into("convert", src, dst)


def convert_into(problem: str, src: Operand, dst: Operand) -> None:
    if is_torch(src) or is_torch(dst):
        refuse_tracers("copy")
    src = resolved(src)
    source, target = view_of(src), view_of(dst)
    check_combination(source, target)
    if source.device == "cpu" or target.device != "cpu":
        _write(problem, dst, x=_readable(src, target.device))
        return
    # The GPU converts, since the emulator is slow.
    check_output(dst)
    converted = Tensor.empty(target.shape, target.type, source.device)
    convert_into(problem, src, converted)
    if target.is_dense():
        device = find_device(source.device)
        gpu = view_of(converted).native()
        _native.transfer(device.context, device.stream(), gpu, target.address, converted.nbytes, False)
    else:
        _write("convert", dst, x=converted.to("cpu"))


def add(a: Operand, b: Operand, out: Operand = None) -> Operand:
    """a + b, summed in f32 unless they are integers. The result has the format and device of `a`."""
    if any(map(is_torch, (a, b, out))):
        refuse_tracers("add")
    a, b = resolved(a), resolved(b)
    first = view_of(a)
    check_combination(first, view_of(b))
    if out is None:
        out = empty_like(a, first.shape)
    view_of(out).expect("out", first.type, first.shape)
    _write("add", out, x=_readable(a, first.device), addend=_readable(b, first.device))
    return out
