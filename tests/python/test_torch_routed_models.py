"""The ways in which files store experts. test_torch_architectures.py has each architecture's plain case."""

import json

import numpy as np
import pytest
from judge import Judge
from small_gguf import gguf, save_unpacked, write_gguf
from small_models import load, save
from test_torch_architectures import FACTOR, PROMPT, decoder_of
from torch_support import torch

import shapecut

safetensors = pytest.importorskip("safetensors.torch")

SHORT = PROMPT[:20]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def rewrite(folder, tensors, quantization=None):
    safetensors.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | ({"quantization_config": quantization} if quantization else {}))
    )


def twins(case, folder):
    """Two copies of a model, and its tensors."""
    first, second = (save(case, folder / name) for name in ("stored", "unpacked"))
    return first, second, safetensors.load_file(first / "model.safetensors")


@pytest.mark.parametrize("case", ["mixtral", "gpt-oss", "gemma4-moe", "qwen3.5-moe"])
def test_a_model_in_memory_has_the_logits_of_its_file_and_still_works(case, device, tmp_path):
    model = load(save(case, tmp_path), torch.bfloat16).to(device)
    before = {name: parameter.clone() for name, parameter in model.named_parameters()}
    assert np.array_equal(decoder_of(model, device).logits(SHORT), decoder_of(tmp_path, device).logits(SHORT))
    assert all(torch.equal(parameter, before[name]) for name, parameter in model.named_parameters())


def test_a_tensor_for_each_expert_or_one_for_all(device, tmp_path):
    folder = save("mixtral", tmp_path)
    joined, split = write_gguf(folder, tmp_path / "a.gguf"), write_gguf(folder, tmp_path / "b.gguf", split_experts=True)
    assert "blk.1.ffn_down.3.weight" in {tensor.name for tensor in gguf.GGUFReader(split).tensors}
    assert np.array_equal(decoder_of(joined, device).logits(SHORT), decoder_of(split, device).logits(SHORT))

    load(folder, torch.bfloat16).save_pretrained(tmp_path / "stacked", save_original_format=False)
    assert "model.layers.0.mlp.experts.down_proj" in safetensors.load_file(tmp_path / "stacked" / "model.safetensors")
    assert np.array_equal(
        decoder_of(tmp_path / "stacked", device).logits(SHORT), decoder_of(folder, device).logits(SHORT)
    )


def test_gpt_oss_in_mxfp4(device, tmp_path):
    stored, unpacked, plain = twins("gpt-oss", tmp_path)
    tensors = dict(plain)
    for name in [name for name in plain if ".experts." in name and name.endswith("_proj")]:
        count, k, n = tensors.pop(name).shape
        blocks = torch.randint(256, (count, n, k // 32, 16), dtype=torch.uint8)
        scales = torch.randint(121, 124, (count, n, k // 32), dtype=torch.uint8)
        codes = torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2).long()
        plain[name] = (E2M1[codes] * 2.0 ** (scales[..., None] - 127.0)).flatten(2).mT.contiguous().bfloat16()
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    rewrite(stored, tensors, {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]})
    rewrite(unpacked, plain)
    decoder = decoder_of(stored, device)
    assert "weights=mxfp4" in decoder.explain()
    assert Judge(unpacked).ratio(decoder.logits(PROMPT), [PROMPT]) <= FACTOR
    model = shapecut.from_pretrained(stored, device)
    assert (shapecut.Decoder(model, device).logits(PROMPT) == decoder.logits(PROMPT)).all()

    tensors["model.layers.1.mlp.experts.down_proj_scales"][5, 7, 1] = 255
    rewrite(stored, tensors)
    with pytest.raises(ValueError, match=r"down_proj_scales: a block's scale is negative or not a number"):
        decoder_of(stored, device)


def test_gpt_oss_in_mxfp4_from_gguf(device, tmp_path):
    folder = save("gpt-oss", tmp_path)
    path = write_gguf(folder, tmp_path / "model.gguf", lambda name: "MXFP4" if "_exps" in name else "Q8_0")
    save_unpacked(path, folder)
    assert Judge(folder).ratio(decoder_of(path, device).logits(PROMPT), [PROMPT]) <= FACTOR


def test_experts_in_fp8_each_with_its_own_scale(device, tmp_path):
    stored, unpacked, plain = twins("qwen3-moe", tmp_path)
    tensors = dict(plain)
    for i, name in enumerate(name for name in list(plain) if ".experts." in name):
        scale = torch.tensor([[2.0 ** -(5 + i % 4)]])
        tensors |= {name: (plain[name] / scale).to(torch.float8_e4m3fn), f"{name}_scale_inv": scale}
        plain[name] = (tensors[name].float() * scale).bfloat16()
    rewrite(stored, tensors, {"quant_method": "fp8", "weight_block_size": [128, 128]})
    rewrite(unpacked, plain)
    assert Judge(unpacked).ratio(decoder_of(stored, device).logits(PROMPT), [PROMPT]) <= FACTOR

    odd = "model.layers.1.mlp.experts.4.up_proj.weight"
    del tensors[f"{odd}_scale_inv"]
    rewrite(stored, tensors | {odd: plain[odd]})
    with pytest.raises(ValueError, match=r"layer 1, the up of expert 0 and that of expert 4 .* \(fp8 and bf16\)"):
        decoder_of(stored, device)


def test_gates_and_ups_in_two_formats_are_refused_unless_a_mix_joins_them(tmp_path):
    formats = {"blk.0.ffn_up_exps.weight": "Q8_0"}
    path = write_gguf(save("qwen3-moe", tmp_path), tmp_path / "model.gguf", lambda name: formats.get(name, "BF16"))
    with pytest.raises(ValueError, match=r"layer 0, the experts' gates and ups .* \(bf16 and q8_0\)"):
        decoder_of(path, "cpu")
    save_unpacked(path, tmp_path)
    assert Judge(tmp_path).ratio(decoder_of(path, "cpu", weights="bf16").logits(PROMPT), [PROMPT]) <= FACTOR
