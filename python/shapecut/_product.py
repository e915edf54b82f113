"""Checks and launches `linear`. The checks run once for each combination of shapes, strides and types."""

from typing import NamedTuple

from . import _native
from ._devices import Device, find_device, remember, remembered, selection
from ._tensor import address, check_output, dense, empty_like, signature, view_of
from ._views import FLOAT_BYTES, Operand, Shape, View, common_device

SCALE_BLOCK = 128
MOST_ROWS = 1 << 30


class Fused(NamedTuple):
    """The keywords of `linear`. The operands come first, in the extension's order."""

    scales: Operand = None
    norm_weight: Operand = None
    weight_up: Operand = None
    bias_up: Operand = None
    scales_up: Operand = None
    residual: Operand = None
    norm: str | None = None
    glu: str | None = None
    out_dtype: str | None = None
    epsilon: float = 1e-6
    rounding: str = "once"

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self[:6]


class Product(NamedTuple):
    """A call that has been checked."""

    device: Device
    plan: "_native.Plan"
    shape: Shape
    sizes: tuple[int, int, int, int]  # the batch, and the strides of x, the weight and y
    residual_stride: int
    problem: str  # without its launch mode, which a graph chooses
    f32: bool
    copies_x: bool


def scaling_of(scales: View, n: int, k: int) -> str:
    blocks = (-(-n // SCALE_BLOCK), -(-k // SCALE_BLOCK))
    for name, shapes in (("tensor", ((), (1,), (1, 1))), ("row", ((n,), (n, 1))), ("block", (blocks,))):
        if scales.shape in shapes:
            return name
    raise ValueError(f"scales has the shape {scales.shape}, but must have (1,), ({n},) or {blocks}")


def _check_options(launch: str, fused: Fused) -> None:
    for name, value, choices in (
        ("launch", launch, ("plain", "chained")),
        ("norm", fused.norm, (None, "rms", "rms1p")),
        ("glu", fused.glu, (None, "gelu", "gelu_tanh", "silu")),
        ("rounding", fused.rounding, ("once", "stepwise")),
        ("out_dtype", fused.out_dtype, (None, *FLOAT_BYTES)),
    ):
        if value not in choices:
            raise ValueError(f"{name} is one of {choices}, not {value!r}")
    if (fused.norm is None) != (fused.norm_weight is None):
        raise ValueError("norm and norm_weight go together")


def _check_vector(name: str, view: View | None, type: str, shape: Shape) -> None:
    if view:
        view.expect(name, type, shape)
        if not view.is_dense():
            raise ValueError(f"{name} must be contiguous; copy it first")


def check(x: Operand, weight: Operand, bias: Operand, out: Operand, launch: str, fused: Fused) -> Product:
    _check_options(launch, fused)
    rows, w = view_of(x), view_of(weight)
    others = [None if operand is None else view_of(operand) for operand in (bias, out, *fused.operands)]
    b, y, scales, gains, w_up, b_up, scales_up, residual = others
    device = find_device(common_device(rows, w, *others))
    if rows.type not in FLOAT_BYTES:
        raise NotImplementedError(f"x is {rows.type}, but must be bf16, f16 or f32")
    if w.type == "i32" or (w.type in FLOAT_BYTES and w.type != rows.type):
        raise NotImplementedError(f"the weight is {w.type} and x is {rows.type}; convert one to the other")
    if len(w.shape) != 2 or rows.shape[-1:] != w.shape[1:]:
        raise ValueError(f"x must be [..., k] and the weight [n, k], but they are {rows.shape} and {w.shape}")
    if rows.rows > MOST_ROWS:  # before x is copied, or an output allocated
        raise ValueError(f"x has {rows.rows} rows, and the batch must be between 0 and 2^30")
    height, k = w.shape
    n, odd = divmod(height, 2 if fused.glu and not w_up else 1)
    if odd:
        raise ValueError(f"with glu and no weight_up, the weight must have an even number of rows, not {height}")
    shape, w_stride = (*rows.shape[:-1], n), w.need_rows("the weight")
    out_type = fused.out_dtype or (y.type if y else rows.type)
    if out_type not in (rows.type, "f32"):
        raise NotImplementedError(f"the output is {out_type}, but must be f32 or the type of x, {rows.type}")
    for name, view in (("out", y), ("residual", residual)):
        if view:
            view.expect(name, out_type, shape)
    if w_up:
        w_up.expect("weight_up", w.type, w.shape)
        if (w_up.need_rows("weight_up"), w_up.layout) != (w_stride, w.layout):
            raise ValueError("the weight and weight_up must have the same strides and layout")
    _check_vector("bias", b, rows.type, (height,))
    _check_vector("bias_up", b_up, rows.type, (height,))
    _check_vector("norm_weight", gains, rows.type, (k,))
    scaling = None
    if scales:
        scaling = scaling_of(scales, height, k)
        _check_vector("scales", scales, "f32", scales.shape)
        _check_vector("scales_up", scales_up, "f32", scales.shape)

    problem = f"linear n={n} k={k} dtype={rows.type} weights={w.type} out={out_type} layout={w.layout}"
    keys = {"bias": b and 1, "residual": residual and 1, "scales": scaling, "norm": fused.norm, "glu": fused.glu}
    problem += "".join(f" {key}={value}" for key, value in keys.items() if value) + f" rounding={fused.rounding}"
    plan = device.plan(f"{problem} launch={launch}")
    x_stride = rows.row_stride()
    sizes = (rows.rows, x_stride or k, w_stride, y.need_rows("out") if y else n)
    residual_stride = residual.need_rows("residual") if residual else 0
    return Product(device, plan, shape, sizes, residual_stride, problem, out_type != rows.type, x_stride is None)


def run(x: Operand, weight: Operand, bias: Operand, out: Operand, launch: str, fused: Fused | None) -> Operand:
    options = fused and (*map(signature, fused.operands), fused.norm, fused.glu, fused.out_dtype, fused.rounding)
    key = (selection.overrides, launch, signature(x), signature(weight), signature(bias), signature(out), options)
    product: Product = remembered.get(key) or remember(key, check(x, weight, bias, out, launch, fused or Fused()))
    if product.copies_x:
        x = dense(x)
    if out is None:
        out = empty_like(x, product.shape, product.f32)
    else:
        check_output(out)
    rest = (*map(address, fused.operands), product.residual_stride, fused.epsilon) if fused else ()
    addresses = address(x), address(weight), address(bias), address(out)
    _native.linear(product.plan, product.device.stream(), *product.sizes, *addresses, *rest)
    return out
