import math
import threading

import numpy as np
import pytest

import shapecut
from shapecut import Tensor

FORMATS = {
    "q4_0": 0.12,
    "q5_0": 0.06,
    "q5_1": 0.06,
    "q8_0": 0.01,
    "q4_k": 0.1,
    "q5_k": 0.05,
    "q6_k": 0.03,
    "mxfp4": 0.2,
}
generator = np.random.default_rng(0)


def random(*shape, dtype=np.float32):
    return generator.standard_normal(shape).astype(dtype)


def assert_close(got, wanted, tolerance=1e-5):
    assert got.shape == wanted.shape
    assert np.linalg.norm(got - wanted.astype(float)) <= tolerance * np.linalg.norm(wanted.astype(float))


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize("lead", [(), (1,), (3,), (2, 3), (1, 2, 1, 2), (0,)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_linear_keeps_the_rank_and_type(lead, dtype, tolerance):
    x, w, b = random(*lead, 37, dtype=dtype), random(11, 37, dtype=dtype), random(11, dtype=dtype)
    y = shapecut.linear(x, w, b)
    assert y.dtype == dtype
    assert_close(y, x.astype(float) @ w.T + b, tolerance)


def test_linear_follows_strides():
    w, wide = random(8, 40)[:, :32], np.zeros((3, 20), np.float32)
    for x in random(3, 32), random(3, 64)[:, 5:37], random(32, 3).T, random(3, 32)[::-1], random(3, 64)[:, ::2]:
        out = wide[:, 4:12]
        assert shapecut.linear(x, w, out=out) is out
        assert_close(out, x @ w.T)
    assert not wide[:, :4].any() and not wide[:, 12:].any()
    assert_close(shapecut.linear(np.broadcast_to(x[0].copy(), (3, 32)), w)[2], w @ x[0])


def test_fused_options():
    x, gains, w, b, residual = random(2, 64), random(64), random(16, 64), random(16), random(2, 8)
    sums = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * gains @ w.T + b
    wanted = silu(sums[:, :8]) * sums[:, 8:] + residual
    options = dict(norm="rms", norm_weight=gains, epsilon=0.5, glu="silu", residual=residual)
    assert_close(shapecut.linear(x, w, b, **options), wanted)
    shapecut.linear(x, w[:8], b[:8], residual, "chained", weight_up=w[8:], bias_up=b[8:], **options)
    assert_close(residual, wanted)
    x, w = x.astype(np.float16), w.astype(np.float16)
    assert_close(shapecut.linear(x, w, out_dtype="f32"), x.astype(float) @ w.T)


def test_fp8_takes_its_scaling_from_the_shape():
    one, x = 0x38, random(128)
    w = Tensor.frombytes(bytes([one]) * 512, "fp8", (4, 128))
    for scales in random(1), random(4):
        assert_close(shapecut.linear(x, w, scales=scales), np.full(4, x.sum()) * scales, 1e-4)


X, W = random(2, 32), random(4, 32)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, r"\(2, 31\)", lambda: shapecut.linear(X[:, 1:], W)),
        (ValueError, "bias", lambda: shapecut.linear(X, W, random(5))),
        (ValueError, "contiguous", lambda: shapecut.linear(X, W, random(8)[::2])),
        (ValueError, "contiguous", lambda: shapecut.linear(X, random(32, 4).T)),
        (ValueError, "out", lambda: shapecut.linear(X, W, out=random(4, 2))),
        (ValueError, "overlap", lambda: shapecut.linear(X, W, out=X[:, :4])),
        (ValueError, "read-only", lambda: shapecut.linear(X[0], W, out=np.frombuffer(bytes(16), np.float32))),
        (ValueError, "launch", lambda: shapecut.linear(X, W, launch="fast")),
        (ValueError, "norm_weight", lambda: shapecut.linear(X, W, norm="rms")),
        (ValueError, "even", lambda: shapecut.geglu(random(3))),
        (ValueError, "256", lambda: shapecut.quantize(W, "q4_k")),
        (ValueError, "bytes", lambda: Tensor.frombytes(bytes(17), "q4_0", (32,))),
        (ValueError, "differ", lambda: shapecut.copy(X, W)),
        (ValueError, "differ", lambda: shapecut.add(X, W)),
        (TypeError, "list", lambda: shapecut.linear([1.0], W)),
        (TypeError, "bais", lambda: shapecut.linear(X, W, bais=None)),
        (NotImplementedError, "float64", lambda: shapecut.linear(X.astype(float), W)),
        (NotImplementedError, "f4", lambda: shapecut.linear(X.astype(">f4"), W)),
        (NotImplementedError, "f16", lambda: shapecut.linear(X.astype(np.float16), W)),
        (NotImplementedError, "iq1_s", lambda: shapecut.quantize(W, "iq1_s")),
        (NotImplementedError, "integers", lambda: shapecut.copy(X, X.astype(np.int32))),
    ],
)
def test_bad_input_is_refused(error, words, call):
    with pytest.raises(error, match=words):
        call()


def test_gated_activations():
    t = random(2, 3, 10)
    a, b = t[..., :5].astype(float), t[..., 5:].astype(float)
    assert_close(shapecut.geglu(t), a * gelu(b))
    assert_close(shapecut.geglu(t, "tanh"), a * b * (1 + np.tanh(math.sqrt(2 / math.pi) * (b + 0.044715 * b**3))) / 2)
    assert_close(shapecut.swiglu(t, gate="first"), silu(a) * b)
    assert_close(shapecut.swiglu(t[:, ::2]), (a * silu(b))[:, ::2])


@pytest.mark.parametrize("dtype", FORMATS)
def test_quantised_weights(device, dtype):
    w, x = random(16, 256), random(2, 256)
    q = shapecut.quantize(w, dtype).to(device)
    assert_close(q.numpy(), w, FORMATS[dtype])
    assert np.array_equal(Tensor.frombytes(q.tobytes(), dtype, w.shape).numpy(), q.numpy())
    repacked = q.repack()
    assert repacked.tobytes() != q.tobytes() == repacked.restore().tobytes()
    for weight in q, repacked:
        assert_close(shapecut.linear(shapecut.quantize(x, "f32").to(device), weight).numpy(), x @ weight.numpy().T)


def test_copy_and_add(device):
    a, b, half = random(4, 32), random(4, 32), Tensor.empty((4, 32), "f16", device)
    shapecut.copy(a[::-1], half)
    assert np.array_equal(half.numpy(), a[::-1].astype(np.float16))
    transposed = np.zeros((32, 4), np.float32).T
    shapecut.copy(half, transposed)
    assert np.array_equal(transposed, half.numpy())
    assert np.array_equal(shapecut.add(half, b).numpy(), (transposed + b).astype(np.float16))
    assert np.array_equal(shapecut.add(b, half), transposed + b)
    big = np.arange(5, dtype=np.int32) + 2**30
    assert np.array_equal(shapecut.add(shapecut.quantize(big, "i32").to(device), -big[::-1]).numpy(), big - big[::-1])


def test_a_graph_runs_again_on_new_values(device):
    w, down = random(16, 32), random(32, 8)
    x, result, graph = (
        Tensor.empty((2, 32), "f32", device),
        Tensor.empty((2, 32), "f32", device),
        shapecut.Graph(device),
    )
    inner = graph.swiglu(graph.linear(x, shapecut.quantize(w, "f32").to(device)))
    graph.copy(graph.add(graph.linear(inner, shapecut.quantize(down, "f32").to(device), residual=x), x), result)
    for values in random(2, 2, 32):
        shapecut.copy(values, x)
        graph.run()
        sums = values @ w.T
        assert_close(result.numpy(), sums[:, :8] * silu(sums[:, 8:]) @ down.T + 2 * values)
    assert "launch=chained" in str(graph)
    with pytest.raises(ValueError, match="finished"):
        graph.add(x, x)


def test_an_override_holds_for_its_block_and_thread():
    wanted, elsewhere = shapecut.linear(X, W), []
    with shapecut.override("linear: mma"):  # which has no f32 kernels
        with pytest.raises((ValueError, NotImplementedError), match="mma"):
            shapecut.linear(X, W)
        thread = threading.Thread(target=lambda: elsewhere.append(shapecut.linear(X, W)))
        thread.start()
        thread.join()
    assert np.array_equal(elsewhere[0], wanted) and np.array_equal(shapecut.linear(X, W), wanted)
    assert "dot" in shapecut.explain("linear n=4 k=32 batch=2 dtype=f32", "cpu")
