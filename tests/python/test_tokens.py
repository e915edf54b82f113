"""`argmax` and `embedding`, against NumPy."""

import numpy as np
import pytest

import shapecut
from shapecut import Tensor

generator = np.random.default_rng(0)
IDS = np.array([[3, 0, 31], [31, 16, 3]], np.int32)


def random(*shape):
    return generator.standard_normal(shape).astype(np.float32)


def on(device, array):
    return shapecut.quantize(array, array.dtype).to(device)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_argmax_takes_the_first_of_the_largest(device, dtype):
    logits = np.full((4, 1001), -5, np.float32)
    logits[0] = -np.inf
    logits[1, 1000] = -4
    logits[2, [5, 256]] = 1
    logits[3, [2, 700, 900]] = np.inf, np.nan, np.nan
    ids = shapecut.argmax(shapecut.quantize(logits, dtype).to(device))
    assert (ids.dtype, ids.numpy().tolist()) == ("i32", [0, 1000, 5, 700])


def test_argmax_drops_the_last_dimension_of_any_array():
    cube = random(2, 3, 50)
    for logits in cube, cube[0, 0], cube[:, -1], cube[:0], cube.T, cube[:, ::-1], cube[None, :, None]:
        ids = shapecut.argmax(logits)
        assert ids.dtype == np.int32 and np.array_equal(ids, logits.argmax(-1))


@pytest.mark.parametrize("weights", ["f32", "f16", "bf16", "q4_0", "q8_0", "q4_k", "q6_k", "mxfp4"])
def test_embedding_reads_every_format_and_layout(device, weights):
    table = shapecut.quantize(random(32, 256), weights).to(device)
    wanted, plain = table.numpy()[IDS], weights in ("f32", "f16", "bf16")
    for laid_out in (table,) if plain else (table, table.repack()):
        y = shapecut.embedding(on(device, IDS), laid_out)
        assert y.dtype == (weights if plain else "f32") and np.array_equal(y.numpy(), wanted)
        y = shapecut.embedding(on(device, IDS), laid_out, dtype=np.float16, factor=1.5)
        assert np.array_equal(y.numpy(), (wanted.astype(np.float32) * 1.5).astype(np.float16))


def test_embedding_takes_the_scaling_of_fp8_from_the_shape(device):
    one, ids = 0x38, np.array([255, 1], np.int32)
    table = Tensor.frombytes(bytes([one]) * 256 * 256, "fp8", (256, 256)).to(device)
    for scales in random(1), random(256, 1), random(2, 2):
        wanted = np.kron(scales, np.ones((256 // len(scales), 256 // scales.shape[-1]), np.float32))[ids]
        assert np.array_equal(shapecut.embedding(on(device, ids), table, scales=on(device, scales)).numpy(), wanted)


def test_embedding_keeps_the_shape_of_any_ids():
    table = random(32, 48)[:, 4:41]
    for ids in IDS, IDS.T, IDS[0, 0, ...], IDS[:0], IDS[None, :, None], IDS.astype(np.int64), np.int64(7):
        assert np.array_equal(shapecut.embedding(ids, table), table[ids])


@pytest.mark.parametrize("outside", [-1, 32, 2**32 + 1, 1 - 2**32])
def test_an_id_outside_the_table_gives_zeros_and_raises_a_flag(outside):
    table, bad_id = random(32, 8), np.zeros(1, np.int32)
    shapecut.embedding(IDS, table, bad_id=bad_id)
    assert bad_id[0] == 0
    y = shapecut.embedding(np.array([1, outside]), table, bad_id=bad_id)
    assert np.array_equal(y, [table[1], np.zeros(8)]) and bad_id[0] == 1


TABLE = random(32, 8)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (ValueError, "empty row", lambda: shapecut.argmax(TABLE[:, :0])),
        (ValueError, "one dimension", lambda: shapecut.argmax(TABLE[0, 0, ...])),
        (NotImplementedError, "logits are i32", lambda: shapecut.argmax(IDS)),
        (NotImplementedError, "ids are f32", lambda: shapecut.embedding(TABLE, TABLE)),
        (NotImplementedError, "dtype is q4_0", lambda: shapecut.embedding(IDS, TABLE, dtype="q4_0")),
        (ValueError, r"\[rows, n\]", lambda: shapecut.embedding(IDS, TABLE[0])),
        (ValueError, "contiguous rows", lambda: shapecut.embedding(IDS, TABLE.T)),
        (ValueError, "no separate scales", lambda: shapecut.embedding(IDS, TABLE, scales=random(1))),
        (ValueError, "scales apart", lambda: shapecut.embedding(IDS, Tensor.empty((32, 8), "fp8"))),
        (ValueError, "factor", lambda: shapecut.embedding(IDS, TABLE, factor=np.nan)),
        (TypeError, "list", lambda: shapecut.embedding([1], TABLE)),
    ],
)
def test_bad_input_is_refused(error, words, call):
    with pytest.raises(error, match=words):
        call()
