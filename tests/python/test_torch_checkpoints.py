"""Quantised checkpoints: the imports against the quantisers' own packages, and whole models against their twins."""

import json
from pathlib import Path

import numpy as np
import pytest
from judge import Judge
from quantised_models import SCHEMES, change_config, change_tensors, quantise, safetensors, words
from small_models import save
from test_torch_architectures import FACTOR, PROMPT, decoder_of
from torch_support import torch

import shapecut
from shapecut._tuning import ask_tool

MAKERS = safetensors.load_file(Path(__file__).parents[1] / "fixtures/checkpoints/makers.safetensors")
SIZES = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 2}

pytestmark = pytest.mark.filterwarnings("ignore:.*the checkpoint's scales for them are left out")


def made(case, device, *names):
    return [MAKERS[f"{case}.{name}"].to(device) if f"{case}.{name}" in MAKERS else None for name in names]


@pytest.mark.parametrize(
    ("case", "packing", "group", "symmetric", "weights"),
    [
        ("gptq", "gptq", 32, False, "int4z_32"),
        ("gptq_symmetric", "gptq", 128, True, "int4"),
        ("gptq_v2", "gptq_v2", 64, False, "int4z_64"),
        ("awq", "awq", 64, None, "int4z_64"),
        ("compressed_symmetric", "compressed_tensors", 32, None, "int4b_32"),
        ("compressed", "compressed_tensors", 64, None, "int4bz_64"),
        ("compressed_rows", "compressed_tensors", -1, None, "int4z"),
    ],
)
def test_int4_has_exactly_the_values_of_its_maker(device, case, packing, group, symmetric, weights):
    compressed = packing == "compressed_tensors"
    names = ("weight_packed", "weight_scale", "weight_zero_point") if compressed else ("qweight", "scales", "qzeros")
    tensors = made(case, device, *names, "g_idx")
    matrix = shapecut.import_int4(*tensors, packing=packing, group_size=group, symmetric=symmetric)
    assert matrix.dtype == weights
    np.testing.assert_array_equal(matrix.numpy(), MAKERS[f"{case}.values"].numpy())


def test_split_mxfp4_has_exactly_the_values_of_its_maker(device):
    experts = shapecut.import_fp4(*made("mxfp4", device, "blocks", "scales"))
    assert experts.dtype == "mxfp4"
    np.testing.assert_array_equal(experts.numpy(), MAKERS["mxfp4.values"].numpy())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "names", "tolerance"),
    [
        ("modelopt_nvfp4", ("weight", "weight_scale", "weight_scale_2"), 2**-22),  # f32 products in another order
        ("compressed_nvfp4", ("weight_packed", "weight_scale", "weight_global_scale"), 2**-8),  # it gives bf16
    ],
)
def test_nvfp4_times_its_factor_has_the_values_of_its_maker(device, case, names, tolerance):
    codes, scales, whole = made(case, device, *names)
    factor = shapecut.import_scales(whole, reciprocal=case.startswith("compressed"))
    columns = shapecut.linear(torch.eye(128, device=device), shapecut.import_fp4(codes, scales), scales=factor)
    torch.testing.assert_close(columns.T.cpu(), MAKERS[f"{case}.values"].float(), rtol=tolerance, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_scales_are_widened_exactly(device, dtype):
    scales = torch.rand(3, 5).to(dtype)
    np.testing.assert_array_equal(shapecut.import_scales(scales.to(device)).numpy(), scales.float().numpy())


def test_a_last_group_may_be_short():
    codes, scales = words(torch.full((1, 160), 9)), torch.tensor([[1.0, 4.0]]).half()
    assert shapecut.import_int4(codes, scales, packing="compressed_tensors", group_size=128).numpy().sum() == 256


def test_what_an_import_cannot_hold_is_refused():
    codes, scales, zeros, g_idx = made("gptq", "cpu", "qweight", "scales", "qzeros", "g_idx")
    with pytest.raises(ValueError, match="act-order"):
        shapecut.import_int4(codes, scales, zeros, g_idx.flip(0), packing="gptq", group_size=32)
    with pytest.raises(ValueError, match="not symmetric"):
        shapecut.import_int4(codes, scales, zeros, packing="gptq", group_size=32, symmetric=True)
    with pytest.raises(ValueError, match="needs zeros"):
        shapecut.import_int4(codes, scales, packing="gptq", group_size=32)
    with pytest.raises(ValueError, match="scales"):
        shapecut.import_int4(codes, scales, zeros, packing="gptq", group_size=64)
    with pytest.raises(ValueError, match="multiples of 32"):
        shapecut.import_int4(codes, scales, zeros, packing="gptq", group_size=16)
    with pytest.raises(ValueError, match="negative"):
        shapecut.import_fp4(np.zeros((1, 32), np.uint8), np.full((1, 4), 0xB8, np.uint8))
    with pytest.raises(ValueError, match="each 8 or 16 bytes"):
        shapecut.import_fp4(np.zeros((1, 32), np.uint8), np.zeros((1, 8), np.uint8))


# ---- Whole models ----


def checkpoint(scheme, tmp_path, case="llama-biases"):
    return quantise(scheme, save(case, tmp_path / "dense", **SIZES), tmp_path / "quantised")


def shapes(path, *options):
    return ask_tool(["shapes", str(path), *options])[0]


def config_alone(folder):
    (folder / "alone.json").write_text((folder / "config.json").read_text())
    return folder / "alone.json"


@pytest.mark.slow
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_checkpoint_has_the_logits_of_its_unpacked_twin(device, scheme, tmp_path):
    folder = checkpoint(scheme, tmp_path, "phi3" if scheme == "fp8_row" else "llama-biases")
    prompt = PROMPT[:6]
    assert Judge(tmp_path / "dense").ratio(decoder_of(folder, device).logits(prompt), [prompt]) < FACTOR


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_config_alone_gives_the_shapes_of_its_tensors(scheme, tmp_path):
    folder = checkpoint(scheme, tmp_path)
    assert f",{SCHEMES[scheme][3]}," in shapes(folder)
    assert shapes(config_alone(folder)) == shapes(folder)
    assert shapes(config_alone(folder), "--step") == shapes(folder, "--step")


@pytest.mark.parametrize(
    ("scheme", "name", "settings"),
    [
        ("fp8_tensor", "hf_quant_config.json", {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}}),
        ("gptq", "quantize_config.json", {"bits": 4, "group_size": 128, "desc_act": False}),
    ],
)
def test_a_quantisers_own_file_stands_for_the_config(scheme, name, settings, tmp_path):
    folder = checkpoint(scheme, tmp_path)
    wanted = shapes(folder), shapes(folder, "--step")
    change_config(folder, quantization_config=None)
    (folder / name).write_text(json.dumps(settings))
    assert (shapes(folder), shapes(folder, "--step")) == wanted
    (folder / "model.safetensors").unlink()
    assert (shapes(folder), shapes(folder, "--step")) == wanted


@pytest.mark.parametrize(
    ("scheme", "ending", "change", "message"),
    [
        ("gptq", "g_idx", lambda tensor: tensor.flip(0), r"layers\.1\.mlp\.up_proj.*act-order"),
        ("gptq", "qzeros", lambda tensor: tensor + 1, "a zero point is not 8"),
        ("gptq", "qzeros", lambda tensor: tensor.repeat(1, 2), "qzeros is 2 x 96, but the others make it 2 x 48"),
        ("gptq", "scales", lambda tensor: tensor.float(), "scales is in f32, and not f16 or bf16"),
        ("gptq", "scales", lambda tensor: tensor.repeat(2, 1), "qzeros is 2 x 48"),
        ("gptq", "qweight", lambda tensor: tensor[:-1], "g_idx is 256, but the others make it 248"),
        ("fp8_row", "weight_scale", lambda tensor: tensor.repeat(1, 2), "scales are 384 x 2"),
    ],
)
def test_a_tensor_that_cannot_be_imported_is_named(scheme, ending, change, message, tmp_path):
    folder, name = checkpoint(scheme, tmp_path), f"model.layers.1.mlp.up_proj.{ending}"
    change_tensors(folder, lambda tensors: tensors.update({name: change(tensors[name])}))
    with pytest.raises(ValueError, match=message):
        decoder_of(folder, "cpu")
