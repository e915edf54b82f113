"""What the package refuses, and the names that programs may rely on."""

import inspect

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import shapecut
from shapecut import Graph, Tensor

# As first released. A later version may add names, and parameters with defaults.
SIGNATURES = {
    "accelerate": "model weights * skip max_batch",
    "add": "a b out",
    "copy": "src dst",
    "explain": "problem device",
    "geglu": "t approximate gate",
    "linear": "x weight bias out launch",
    "load_gguf": "path",
    "load_pack": "path device",
    "override": "overrides",
    "quantize": "array dtype",
    "swiglu": "t gate",
    "tune": "model_or_shapes * batch budget trials device",
    "Graph": "device",
    "Graph.add": "self a b out",
    "Graph.copy": "self src dst",
    "Graph.geglu": "self t approximate gate",
    "Graph.linear": "self x weight bias out",
    "Graph.run": "self",
    "Graph.swiglu": "self t gate",
    "Tensor.data_ptr": "self",
    "Tensor.empty": "shape dtype device",
    "Tensor.frombytes": "data dtype shape * layout",
    "Tensor.numpy": "self",
    "Tensor.repack": "self",
    "Tensor.restore": "self",
    "Tensor.to": "self device",
    "Tensor.tobytes": "self",
}


def test_the_first_release_s_calls_still_bind():
    for name, parameters in SIGNATURES.items():
        owner, _, last = name.rpartition(".")
        signature = inspect.signature(getattr(getattr(shapecut, owner) if owner else shapecut, last))
        positional, _, keywords = (part.split() for part in parameters.partition("*"))
        bound = signature.bind(*positional, **{word: word for word in keywords})
        assert bound.arguments == {word: word for word in (*positional, *keywords)}, name
    assert set(shapecut.__all__) >= {name.partition(".")[0] for name in SIGNATURES}


@pytest.mark.parametrize("spelling", ["f16", "F16", "fp16", "half", "float16", "torch.float16", np.float16])
def test_a_format_has_one_name_however_it_is_spelt(spelling):
    tensor = shapecut.quantize(np.ones((2, 8), np.float32), spelling)
    assert (tensor.dtype, tensor.numpy().dtype) == ("f16", np.float16)
    assert shapecut.linear(np.ones(8, np.float16), tensor).tolist() == [8, 8]


def square():
    return np.ones((4, 4), np.float32)


def overlapping_calls(ops):
    """Each takes the operand that is to meet the output, and the output."""
    gated = dict(glu="silu", weight_up=square(), bias_up=square()[0])
    return {
        "x": lambda a, out: ops.linear(a, square(), out=out),
        "weight": lambda a, out: ops.linear(square(), a, out=out),
        "bias": lambda a, out: ops.linear(square(), square(), a[1], out),
        "norm_weight": lambda a, out: ops.linear(square(), square(), out=out, norm="rms", norm_weight=a[1]),
        "weight_up": lambda a, out: ops.linear(square(), square(), square()[0], out, **{**gated, "weight_up": a}),
        "bias_up": lambda a, out: ops.linear(square(), square(), square()[0], out, **{**gated, "bias_up": a[1]}),
        "scales": lambda a, out: ops.linear(square(), Tensor.frombytes(bytes(16), "fp8", (4, 4)), out=out, scales=a[1]),
        "residual": lambda a, out: ops.linear(square(), square(), out=out, residual=a),
        "src": ops.copy,
        "a": lambda a, out: ops.add(a, square(), out),
        "b": lambda a, out: ops.add(square(), a, out),
    }


@pytest.mark.parametrize("recorded", [False, True])
def test_an_output_overlaps_nothing_unless_it_is_in_place(recorded):
    for name, call in overlapping_calls(Graph("cpu") if recorded else shapecut).items():
        buffer = np.ones(32, np.float32)
        first = buffer[:16].reshape(4, 4)
        call(first, buffer[16:].reshape(4, 4))
        with pytest.raises(ValueError, match="overlaps"):
            call(first, buffer[1:17].reshape(4, 4))
        with pytest.raises(ValueError, match=r"even distances|one place"):
            call(first, as_strided(buffer[16:], (4, 4), (4, 4)))
        if name in ("residual", "src", "a", "b"):
            call(first, first)
        else:
            with pytest.raises(ValueError, match="overlaps"):
                call(first, first)
        if name in ("x", "weight", "src", "a", "b"):
            with pytest.raises(TypeError, match="NoneType"):
                call(None, first)


def vast(*shape):
    return as_strided(square(), shape, (0,) * len(shape))


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("negative", lambda: Tensor.empty((4, -1), "f32")),
        ("negative", lambda: Tensor.frombytes(b"", "f32", (-2, -2))),
        ("too large", lambda: Tensor.empty(2**70, "f32")),
        ("too large", lambda: Tensor.empty((2**32, 2**32), "q4_0")),
        ("too large", lambda: Tensor.empty((2**40, 0, 2**40), "f32")),
        ("too large", lambda: shapecut.quantize(vast(2**30, 2**30), "f16")),
        (r"2\^30", lambda: shapecut.copy(vast(2**31), vast(2**31))),
        ("between 0 and", lambda: shapecut.linear(vast(2**31, 1), square()[:, :1])),
        ("epsilon", lambda: shapecut.linear(square(), square(), norm="rms", norm_weight=square()[0], epsilon=-1)),
        ("no repacked layout", lambda: Tensor.frombytes(bytes(64), "f32", (4, 4), layout="repacked")),
        ("multiple of 16", lambda: Tensor.frombytes(bytes(18), "q4_0", (1, 32), layout="repacked")),
    ],
)
def test_impossible_sizes_are_refused(words, call):
    with pytest.raises(ValueError, match=words):
        call()
