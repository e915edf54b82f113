"""`shapecut.run` and `Graph.op`, which take any op."""

import numpy as np
import pytest

import shapecut
from shapecut import Graph, Tensor

generator = np.random.default_rng(0)


def random(*shape):
    return generator.standard_normal(shape).astype(np.float32)


def on(device, array):
    return shapecut.quantize(array, array.dtype).to(device)


def recorded(device):
    def run(problem, **operands):
        graph = Graph(device, specialise=False)
        results = graph.op(problem, **operands)
        graph.run()
        for result in results if isinstance(results, tuple) else (results,):
            result.tobytes()  # which waits, so that the graph outlives its launches
        return results

    return run


@pytest.fixture(params=["eager", "recorded"])
def run(request, device):
    return shapecut.run if request.param == "eager" else recorded(device)


def test_outputs_are_allocated_and_come_in_the_schema_s_order(device, run):
    value, gate, y_grad = random(3, 2, 3, 10)
    operands = dict(value=on(device, value), gate=on(device, gate), y_grad=on(device, y_grad))
    sigmoid = 1 / (1 + np.exp(-gate))
    given = Tensor.empty(gate.shape, "f32", device)
    value_grad, gate_grad = run("glu_backward act=silu", gate_grad=given, **operands)
    assert gate_grad is given
    np.testing.assert_allclose(value_grad.numpy(), y_grad * gate * sigmoid, 1e-5, 1e-6)
    np.testing.assert_allclose(gate_grad.numpy(), y_grad * value * sigmoid * (1 + gate * (1 - sigmoid)), 1e-5, 1e-6)


def test_scalars_are_numbers_and_none_leaves_an_operand_out(device, run):
    x, w, gains = random(2, 32), random(8, 32), random(32)
    operands = dict(x=on(device, x), w=on(device, w), norm_weight=on(device, gains), bias=None)
    for epsilon in np.float32(0.5), 2:
        y = run("linear n=8 norm=rms", epsilon=epsilon, **operands)
        wanted = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gains @ w.T
        np.testing.assert_allclose(y.numpy(), wanted, 1e-5, 1e-5)


def test_keywords_can_be_passed_and_layouts_follow_the_tensors(device, run):
    x, q = random(2, 256), shapecut.quantize(random(16, 256), "q4_0").to(device)
    repacked = run("repack", from_=q)
    assert (repacked.layout, repacked.tobytes()) == ("repacked", q.repack().tobytes())
    restored = run("repack", **{"from": repacked}, inverse=1)
    assert (restored.layout, restored.tobytes()) == ("native", q.tobytes())
    np.testing.assert_allclose(run("linear n=16", x=on(device, x), w=repacked).numpy(), x @ q.numpy().T, 1e-4, 1e-4)


def test_an_output_is_an_array_if_numpy_has_its_type():
    x = random(2, 32)
    half, blocks = (shapecut.run(f"convert out={dtype}", x=x) for dtype in ("f16", "q8_0"))
    assert half.dtype == np.float16 and np.array_equal(half, x.astype(np.float16))
    assert blocks.tobytes() == shapecut.quantize(x, "q8_0").tobytes()


def test_an_override_reaches_a_call_that_was_planned_before():
    x = random(2, 32)
    wanted = shapecut.run("linear n=2", x=x, w=x)
    with shapecut.override("linear: mma"), pytest.raises((ValueError, NotImplementedError), match="mma"):
        shapecut.run("linear n=2", x=x, w=x)
    assert np.array_equal(shapecut.run("linear n=2", x=x, w=x), wanted)


X = random(2, 256)
Q = Tensor.frombytes(bytes(16 * 144), "q4_0", (16, 256))
REPACKED = Tensor.frombytes(bytes(16 * 144), "q4_0", (16, 256), layout="repacked")


@pytest.mark.parametrize("recording", [False, True])
@pytest.mark.parametrize(
    ("error", "words", "problem", "operands"),
    [
        (ValueError, "argmin", "argmin", dict(logits=X)),
        (ValueError, "no operand 'logit'; it has logits, ids", "argmax", dict(logit=X)),
        (ValueError, "no scalar 'factor'", "argmax", dict(logits=X, factor=2)),
        (ValueError, "act", "glu", dict(value=X, gate=X)),
        (ValueError, "needs the operand gate", "glu act=silu", dict(value=X)),
        (ValueError, r"gate has the shape \[1, 256\]", "glu act=silu", dict(value=X, gate=X[:1])),
        (ValueError, "logits is f32, but must be f16", "argmax dtype=f16", dict(logits=X)),
        (ValueError, "logits must have contiguous rows", "argmax", dict(logits=X[:, ::2])),
        (ValueError, "at most 4 dimensions", "argmax", dict(logits=X[None, None, None])),
        (ValueError, "read-only", "argmax", dict(logits=X, ids=np.frombuffer(bytes(8), np.int32))),
        (ValueError, "overlaps", "argmax", dict(logits=X, ids=X[0, :2].view(np.int32))),
        (ValueError, "from is given twice", "repack", {"from": Q, "from_": Q}),
        (ValueError, "from is native", "repack", dict(from_=Q, inverse=1)),
        (ValueError, "from is repacked", "repack", dict(from_=REPACKED)),
        (ValueError, "layout", "convert out=f32", dict(x=REPACKED)),
        (ValueError, "w is repacked", "linear n=16 layout=native", dict(x=X, w=REPACKED)),
        (ValueError, "no operand is repacked", "linear n=16 layout=repacked", dict(x=X, w=Q)),
        (ValueError, "w_up is not", "linear glu=silu", dict(x=X, w=REPACKED, w_up=Q)),
        (TypeError, "logits: .* not list", "argmax", dict(logits=[1.0])),
        (TypeError, "string", X, {}),
        (NotImplementedError, "logits: float64", "argmax", dict(logits=X.astype(float))),
    ],
)
def test_a_bad_call_is_refused(recording, error, words, problem, operands):
    with pytest.raises(error, match=words):
        (Graph("cpu").op if recording else shapecut.run)(problem, **operands)
