"""Turns a small model into a quantised checkpoint, as each quantiser stores one, and into its unpacked twin."""

import json
import shutil

import pytest
from torch_support import torch

safetensors = pytest.importorskip("safetensors.torch")

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def words(codes, order=range(8)):
    """Eight codes to a word, along the last dimension."""
    codes = codes.long().unflatten(-1, (-1, 8))[..., list(order)]
    return (codes << 4 * torch.arange(8)).sum(-1).int()


def fit_int4(weight, group, symmetric, dtype):
    groups = weight.unflatten(1, (-1, group))
    scales = (groups.abs().amax(-1) / 7).to(dtype)
    zeros = torch.full(scales.shape, 8) if symmetric else torch.randint(6, 11, scales.shape)
    codes = (groups / scales[..., None] + zeros[..., None]).round().clamp(0, 15)
    return codes.flatten(1), scales, zeros, ((codes - zeros[..., None]) * scales[..., None].float()).flatten(1)


def gptq(group, symmetric, version=1):
    def pack(weight):
        codes, scales, zeros, values = fit_int4(weight, group, symmetric, torch.float16)
        g_idx = torch.arange(weight.shape[1], dtype=torch.int32) // group
        stored_zeros = words(zeros.T - int(version == 1))
        return {"qweight": words(codes).T, "qzeros": stored_zeros, "scales": scales.T, "g_idx": g_idx}, values

    return pack


def awq(weight):
    codes, scales, zeros, values = fit_int4(weight, 128, False, torch.float16)
    return {"qweight": words(codes.T, AWQ_ORDER), "qzeros": words(zeros.T, AWQ_ORDER), "scales": scales.T}, values


def compressed_rows(weight):
    codes, scales, zeros, values = fit_int4(weight, weight.shape[1], False, torch.bfloat16)
    shape = torch.tensor(weight.shape)
    stored = {"packed": words(codes), "scale": scales, "zero_point": words(zeros.T).T, "shape": shape}
    return {f"weight_{name}": tensor for name, tensor in stored.items()}, values


def nvfp4(maker):
    def pack(weight):
        groups, whole = weight.unflatten(1, (-1, 16)), weight.abs().max() / (6 * 448) * (1 + torch.rand(()))
        scales = (groups.abs().amax(-1, keepdim=True) / 6 / whole).to(torch.float8_e4m3fn)
        codes = ((groups / scales.float() / whole)[..., None] - E2M1).abs().argmin(-1)
        values, codes = (E2M1[codes] * scales.float() * whole).flatten(1), codes.flatten(1).byte()
        packed, stored = codes[:, ::2] | codes[:, 1::2] << 4, {"weight_scale": scales[..., 0]}
        if maker == "modelopt":
            return {**stored, "weight": packed, "weight_scale_2": whole, "input_scale": torch.ones(())}, values
        return {**stored, "weight_packed": packed, "weight_global_scale": 1 / whole[None]}, values

    return pack


def fp8(scaling, dtype, name="weight_scale"):
    def pack(weight):
        n, k = weight.shape
        rows, columns = {"tensor": (n, k), "row": (1, k), "block": (128, 128)}[scaling]
        scales = (weight.abs().max() / 400 * (1 + 3 * torch.rand(-(-n // rows), k // columns))).to(dtype)
        spread = scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:n]
        codes = (weight / spread).to(torch.float8_e4m3fn)
        return {"weight": codes, name: scales.reshape(()) if scaling == "tensor" else scales}, codes.float() * spread

    return pack


def compressed(ignore, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore}


# How a matrix is packed, the quantization_config, the parts of the names of those that stay dense, and the format.
SCHEMES = {
    "gptq": (gptq(128, True), {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}, ["lm_head"], "int4"),
    "gptq_v2": (
        gptq(128, False, version=2),
        {"quant_method": "gptq", "bits": 4, "sym": False, "checkpoint_format": "gptq_v2", "lm_head": True},
        [],
        "int4z",
    ),
    "awq": (awq, {"quant_method": "awq", "modules_to_not_convert": ["k_proj"]}, ["lm_head", "k_proj"], "int4z"),
    "compressed": (
        compressed_rows,
        compressed(["lm_head", r"re:.*\.(gate|o)_proj$"], num_bits=4, strategy="channel", symmetric=False),
        ["lm_head", "gate_proj", "o_proj"],
        "int4bz",
    ),
    "compressed_nvfp4": (
        nvfp4("compressed"),
        compressed(["lm_head"], num_bits=4, type="float", strategy="tensor_group", group_size=16),
        ["lm_head"],
        "nvfp4",
    ),
    "modelopt_nvfp4": (
        nvfp4("modelopt"),
        {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head", "model.layers.0.self_attn*"]},
        ["lm_head", "layers.0.self_attn"],
        "nvfp4",
    ),
    "fp8_block": (fp8("block", torch.float32, "weight_scale_inv"), {"quant_method": "fp8"}, ["lm_head"], "fp8"),
    "fp8_row": (
        fp8("row", torch.bfloat16),
        compressed(["lm_head"], num_bits=8, type="float", strategy="channel"),
        ["lm_head"],
        "fp8",
    ),
    "fp8_tensor": (fp8("tensor", torch.float16), {"quant_algo": "FP8"}, ["lm_head"], "fp8"),
}


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def change_tensors(folder, change):
    tensors = {name: own.clone() for name, own in safetensors.load_file(folder / "model.safetensors").items()}
    change(tensors)
    safetensors.save_file({name: own.contiguous() for name, own in tensors.items()}, folder / "model.safetensors")


def quantise(scheme, dense, folder):
    """Writes the checkpoint to `folder`, and leaves its unpacked values in `dense`."""
    pack, settings, spared, _ = SCHEMES[scheme]
    unpacked = {}

    def pack_all(tensors):
        for name in [name for name in tensors if name.endswith(("_proj.weight", "lm_head.weight"))]:
            if not any(part in name for part in spared):
                stored, unpacked[name] = pack(tensors.pop(name).float())
                tensors.update({name.removesuffix("weight") + ending: own for ending, own in stored.items()})

    shutil.copytree(dense, folder)
    change_tensors(folder, pack_all)
    change_config(folder, quantization_config=settings)
    change_tensors(dense, lambda tensors: tensors.update(unpacked))
    return folder
