"""`route` and `experts`, against NumPy in float64."""

import numpy as np
import pytest

import shapecut

RANDOM = np.random.default_rng(0)


def on(device, array, dtype=None):
    return shapecut.quantize(array, dtype or {"int32": "i32"}.get(str(array.dtype), "f32")).to(device)


def routed(device, logits, *arguments, bias=None, **options):
    bias = None if bias is None else on(device, np.array(bias, "f"))
    outputs = shapecut.route(on(device, np.array(logits, "f")), *arguments, bias=bias, **options)
    return [each.numpy() for each in outputs]


def test_ties_go_to_the_lowest_id_and_nans_give_distinct_ones(device):
    ids, weights = routed(device, [[1, 3, 3, 3], [np.nan] * 4], 2)
    assert ids.tolist() == [[1, 2], [0, 1]] and weights[0].tolist() == [0.5, 0.5]


def test_a_dropped_group_cannot_win_over_negative_merits(device):
    options = dict(bias=[-1, -1.25, -2, -2], groups=2, top_groups=1, scale=3)
    ids, weights = routed(device, [0, 0, 0, 0], 2, "sigmoid", False, **options)
    assert ids.tolist() == [0, 1] and weights.tolist() == [1.5, 1.5]


def reference(x, gate_up, down, ids, weights, act, up_bias=0, down_bias=0):
    both = np.einsum("tsih,th->tsi", gate_up[ids], x) + (up_bias[ids] if np.ndim(up_bias) else 0)
    h = act(*np.split(both, 2, -1))
    each = np.einsum("tshi,tsi->tsh", down[ids], h) + (down_bias[ids] if np.ndim(down_bias) else 0)
    return np.einsum("ts,tsh->th", weights, each)


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def clamped(gate, up):
    gate = np.minimum(gate, 1)
    return gate / (1 + np.exp(-1.702 * gate)) * (np.clip(up, -1, 1) + 1)


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def normal(*shape):
    return (RANDOM.standard_normal(shape) / np.sqrt(shape[-1])).astype("f")


@pytest.mark.parametrize(("weights", "layout"), [("bf16", "native"), ("q4_k", "repacked")])
@pytest.mark.parametrize("rows", [1, 9, 70])
def test_a_routed_layer(weights, layout, rows, device):
    stacks = [on(device, normal(5, *shape), weights) for shape in ((512, 256), (256, 256))]
    x, residual = (on(device, 16 * normal(rows, 256), "bf16") for _ in range(2))
    ids, routing = shapecut.route(on(device, normal(rows, 5)), 2)
    laid_out = [each.repack() for each in stacks] if layout == "repacked" else stacks
    y = shapecut.experts(x, *laid_out, ids, routing, residual=residual)
    values = [each.numpy().astype("d") for each in (x, *stacks)]
    assert error(y.numpy(), reference(*values, ids.numpy(), routing.numpy(), swiglu) + residual.numpy()) < 3e-3
    assert shapecut.experts(x, *laid_out, ids, routing, residual=residual).tobytes() == y.tobytes()


def test_biases_and_the_clamped_activation_on_numpy_s_own_arrays():
    x, gate_up, down = 8 * normal(2, 3, 40), normal(4, 48, 40), normal(4, 40, 24)
    biases = dict(gate_up_bias=normal(4, 48), down_bias=normal(4, 40))
    ids, weights = RANDOM.integers(4, size=(2, 3, 2)), RANDOM.random((2, 3, 2))
    y = shapecut.experts(x, gate_up, down, ids, weights, "clamped", limit=1, **biases)
    wanted = reference(
        x.reshape(6, 40), gate_up, down, ids.reshape(6, 2), weights.reshape(6, 2), clamped, *biases.values()
    )
    assert y.shape == x.shape and error(y.reshape(6, 40), wanted) < 1e-5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(down=normal(4, 24, 40)), r"down \[E, H, I\]"),
        (dict(x=normal(3, 41)), "take 40 inputs"),
        (dict(weights=normal(3, 3)), "must both be"),
        (dict(down_bias=normal(40)), "down_bias has the shape"),
        (dict(glu="relu"), "relu"),
    ],
)
def test_what_does_not_fit_is_named(changes, message):
    given = dict(x=normal(3, 40), gate_up=normal(4, 48, 40), down=normal(4, 40, 24), weights=normal(3, 2))
    with pytest.raises(ValueError, match=message):
        shapecut.experts(ids=np.zeros((3, 2), "i"), **given | changes)
