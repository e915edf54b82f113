"""GGUF files, and the formats whose kernels are built on request, against the `gguf` package."""

import struct
from pathlib import Path

import numpy as np
import pytest

import shapecut
from shapecut import Tensor

gguf = pytest.importorskip("gguf")
KINDS = gguf.GGMLQuantizationType
REVERSER = Path(__file__).parents[2] / "examples" / "reverser"
W = np.random.default_rng(0).standard_normal((16, 512)).astype(np.float32)


def error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def unpacked_by_gguf(tensor):
    blocks = np.frombuffer(tensor.tobytes(), np.uint8).reshape(tensor.shape[0], -1)
    return gguf.dequantize(blocks, KINDS[tensor.dtype.upper()])


def write(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("weights", ["iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "nvfp4"])
def test_every_entry_of_a_codebook_and_every_scale(weights, device):
    """Each of 1024 entries is drawn 32 times on average."""
    elements, size = gguf.GGML_QUANT_SIZES[KINDS[weights.upper()]]
    blocks = np.random.default_rng(1).integers(0, 256, (1024, size), np.uint8)
    blocks[:, 1] &= 0xBF  # an f16 there stays finite
    tensor = Tensor.frombytes(blocks.tobytes(), weights, (1024, elements))
    assert np.array_equal(tensor.to(device).numpy(), unpacked_by_gguf(tensor))


@pytest.mark.parametrize(("weights", "limit"), [("q2_k", 0.3), ("q3_k", 0.152), ("iq4_nl", 0.077), ("iq4_xs", 0.078)])
def test_both_fits(weights, limit, device):
    values = shapecut.quantize(W, "f32").to(device)
    plain, search = (unpacked_by_gguf(shapecut.quantize(values, weights, fit=fit)) for fit in ("plain", "search"))
    assert error(search, W) < limit < error(plain, W) < 1.25 * limit


@pytest.mark.parametrize(("weights", "limit"), [("q4_1", 0.085), ("nvfp4", 0.1)])
def test_the_formats_with_only_a_plain_fit(weights, limit):
    assert error(unpacked_by_gguf(shapecut.quantize(W, weights)), W) < limit
    with pytest.raises(NotImplementedError, match=f"{weights} has no search"):
        shapecut.quantize(W, weights, fit="search")


def test_what_cannot_be_quantised_is_named():
    with pytest.raises(NotImplementedError, match="iq2_s, which has no quantiser"):
        shapecut.quantize(W, "iq2_s")
    with pytest.raises(ValueError, match="fit='best'"):
        shapecut.quantize(W, "q4_k", fit="best")


def test_a_product_builds_its_kernels(device):
    packed = shapecut.quantize(W, "q3_k")
    y = shapecut.linear(shapecut.quantize(W[:3], "f32").to(device), packed.to(device).repack())
    assert error(y.numpy(), W[:3] @ unpacked_by_gguf(packed).T) < 1e-5


def test_a_decoder_builds_its_kernels(device):
    prompt = [3, 1, 4, 10]
    wanted = shapecut.Decoder(REVERSER, device, specialise=False).generate([prompt], 4)
    assert shapecut.Decoder(REVERSER, device, weights="iq4_nl", specialise=False).generate([prompt], 4) == wanted


def test_load_gguf(tmp_path):
    path, blocks = tmp_path / "model.gguf", gguf.quantize(W, KINDS.Q4_0)
    other = np.zeros((1, 50), np.uint8)
    write(path, {"dense": (W, None), "other": (other, KINDS.IQ1_S), "packed": (blocks, KINDS.Q4_0)})
    with pytest.warns(UserWarning, match=r"other \(iq1_s\)"):
        tensors = shapecut.load_gguf(path)
    assert list(tensors) == ["dense", "packed"]
    assert np.array_equal(tensors["dense"].numpy(), W)
    assert error(shapecut.linear(W, tensors["packed"]), W @ gguf.dequantize(blocks, KINDS.Q4_0).T) < 1e-5
    with pytest.raises(ValueError, match="read-only"):
        shapecut.copy(W, tensors["dense"])
    for length in (40, 1000):
        (tmp_path / "cut.gguf").write_bytes(path.read_bytes()[:length])
        with pytest.raises(ValueError, match=r"cut\.gguf"):
            shapecut.load_gguf(tmp_path / "cut.gguf")
    with pytest.raises(ValueError, match="not a GGUF file"):
        shapecut.load_gguf(REVERSER)


@pytest.mark.parametrize("number", [42, 156])
def test_a_type_of_the_future_is_left_out(number, tmp_path):
    path = tmp_path / "model.gguf"
    write(path, {"future": (W, None), "known": (W, None)})
    entry = b"future" + struct.pack("<IQQ", 2, 512, 16)
    path.write_bytes(path.read_bytes().replace(entry + struct.pack("<I", 0), entry + struct.pack("<I", number)))
    with pytest.warns(UserWarning, match=f"future \\(gguf_type_{number}\\)"):
        tensors = shapecut.load_gguf(path)
    assert list(tensors) == ["known"] and np.array_equal(tensors["known"].numpy(), W)


def test_one_part_of_a_split_file_gives_all(tmp_path):
    write(tmp_path / "model.gguf", {"first": (W, None), "second": (-W, None)}, split_max_tensors=1)
    tensors = shapecut.load_gguf(tmp_path / "model-00002-of-00002.gguf")
    assert np.array_equal(tensors["first"].numpy(), W) and np.array_equal(tensors["second"].numpy(), -W)
