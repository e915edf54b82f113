"""What the runtime needs to know of an operand, whichever library it comes from."""

import math
from typing import Any, NamedTuple, TypeAlias

Shape: TypeAlias = tuple[int, ...]
# A NumPy array, a PyTorch tensor or a Tensor. PyTorch is optional, so its type cannot be named.
Operand: TypeAlias = Any
# An address, a type, a shape and strides: an operand as the extension takes it.
Native: TypeAlias = tuple[int, str, Shape, Shape]
# The operands and scalars of an op, by name.
Arguments: TypeAlias = dict[str, Native | float]

# By the names that NumPy, ml_dtypes and PyTorch share.
TYPES = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "int32": "i32",
    "uint8": "u8",
    "float8_e4m3fn": "fp8",
}
OTHER_NAMES = {"fp32": "f32", "float": "f32", "fp16": "f16", "half": "f16", "e4m3": "fp8", "f8_e4m3": "fp8"}
FLOAT_BYTES = {"f32": 4, "f16": 2, "bf16": 2}
MOST_DIMENSIONS = 4


def type_name(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in TYPES:
        raise NotImplementedError(f"{name} is not supported; the types of arrays are {', '.join(TYPES)}")
    return TYPES[name]


def format_name(dtype: object) -> str:
    """Our one name for a format, from a string, a NumPy type or a PyTorch one."""
    name = str(getattr(dtype, "__name__", dtype)).lower().removeprefix("torch.")
    return TYPES.get(name) or OTHER_NAMES.get(name, name)


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


class View(NamedTuple):
    address: int
    type: str
    shape: Shape
    strides: Shape  # in elements
    device: str
    layout: str = "native"

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    def row_stride(self) -> int | None:
        """The distance between rows, or None unless they are contiguous and evenly spaced."""
        length = self.shape[-1] if self.shape else 1
        if 0 in self.shape:
            return length
        if length > 1 and self.strides[-1] != 1:
            return None
        outer = [axis for axis in zip(self.shape[:-1], self.strides[:-1], strict=True) if axis[0] > 1]
        step = reach = outer[-1][1] if outer else length
        for extent, stride in reversed(outer):
            if stride != reach:
                return None
            reach *= extent
        return step if step >= length else None

    def need_rows(self, name: str) -> int:
        stride = self.row_stride()
        if stride is None:
            raise ValueError(f"{name} must have contiguous rows at even distances; copy it first")
        return stride

    def is_dense(self) -> bool:
        return not self.shape or self.row_stride() == self.shape[-1]

    def expect(self, name: str, type: str, shape: Shape) -> None:
        if self.shape != shape:
            raise ValueError(f"{name} has the shape {self.shape}, but must have {shape}")
        if self.type != type:
            raise NotImplementedError(f"{name} is {self.type}, but must be {type}")

    def native(self, flat: bool = False) -> Native:
        """As the extension takes it. `flat` joins all dimensions but the last."""
        if not self.shape:
            return self.address, self.type, (1,), (1,)
        if flat or len(self.shape) > MOST_DIMENSIONS:
            stride = self.need_rows(f"an operand of the shape {self.shape}")
            return self.address, self.type, (self.rows, self.shape[-1]), (stride, 1)
        return self.address, self.type, self.shape, self.strides


def natives(**views: View) -> Arguments:
    return {name: view.native() for name, view in views.items()}


def common_device(*views: View | None) -> str:
    devices = sorted({view.device for view in views if view})
    if len(devices) > 1:
        raise ValueError(f"the operands must be on one device, but are on {' and '.join(devices)}")
    return devices[0]
