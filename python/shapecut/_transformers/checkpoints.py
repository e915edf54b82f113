"""Reads safetensors files, and imports the matrices that a quantiser or we have packed."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from .._blocks import Packing, bytes_of
from .._imports import import_fp4, import_int4, import_scales
from .._product import SCALE_BLOCK
from .._progress import counted
from .._tensor import Tensor
from .._tuning import ask_tool
from .._views import Operand
from .filling import Filler, Matrix

SIDE_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq"}
# What an engine would quantise activations or caches with, and what the other tensors imply.
UNUSED = re.compile(r"(input|output|activation|q|k|v|kv|prob)_(global_)?(scale(_ub)?|zero_point)|weight_shape|inv_freq")
# The notes of `shapes` on tensors that are only of no use to a list of products.
HARMLESS_SKIPS = ("encoders take no part", "neither a matrix nor", "as empty")


def quantisation_of(folder: Path, config: dict[str, Any]) -> dict[str, Any] | None:
    if own := config.get("quantization_config") or config.get("text_config", {}).get("quantization_config"):
        return dict(own)
    for name, method in SIDE_FILES.items():
        if (folder / name).exists():
            return {"quant_method": method, **json.loads((folder / name).read_bytes())}
    return None


def refuse_unsupported(path: str) -> None:
    """The tool knows which of the quantisers' settings can be imported."""
    for note in ask_tool(["shapes", path])[1]:
        if "skipped, as " in note and not any(words in note for words in HARMLESS_SKIPS):
            raise ValueError(note.replace("skipped, as ", "cannot be loaded, as "))


def _as_torch(scales: Tensor) -> Operand:
    return torch.as_tensor(scales._storage).view(torch.float32).view(scales.shape)


def _spread(scales: Operand, n: int, k: int, reciprocal: bool = False) -> Operand:
    """In f32, for each row or else for each block."""
    values = _as_torch(import_scales(scales, reciprocal=reciprocal))
    if values.numel() == 1 or values.squeeze().shape == (n,) == values.shape[:1]:
        return values.flatten().expand(n).clone()
    return values.view(-(-n // SCALE_BLOCK), -(-k // SCALE_BLOCK))


def _as_matrix(matrix: Tensor, scales: Operand = None) -> Matrix:
    return Matrix(bytes_of(matrix), matrix.dtype, matrix.shape[-1], scales)


def _group_size(settings: dict[str, Any], k: int, groups: int) -> int:
    """A row's last group may be short."""
    stated = settings.get("group_size")
    return stated if isinstance(stated, int) and stated > 0 and -(-k // stated) == groups else k // groups


def _import_gptq_or_awq(own: dict[str, Operand], settings: dict[str, Any]) -> Matrix:
    codes, scales, is_awq = own.pop("qweight"), own.pop("scales"), settings["quant_method"].lower() == "awq"
    packing = "awq" if is_awq else (settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()
    symmetric = not is_awq and settings.get("sym", True) and not settings.get("dynamic")
    group = _group_size(settings, len(codes) * (1 if is_awq else 8), len(scales))
    operands = (codes, scales, own.pop("qzeros"), own.pop("g_idx", None))
    return _as_matrix(import_int4(*operands, packing=packing, group_size=group, symmetric=bool(symmetric)))


def _import_compressed_int4(own: dict[str, Operand]) -> Matrix:
    codes, scales = own.pop("weight_packed"), own.pop("weight_scale")
    operands = (codes, scales, own.pop("weight_zero_point", None), own.pop("weight_g_idx", None))
    group = 8 * codes.shape[1] // scales.shape[1]
    return _as_matrix(import_int4(*operands, packing="compressed_tensors", group_size=group))


def _import_fp4(own: dict[str, Operand], name: str) -> Matrix:
    """ModelOpt stores the factor of the whole matrix, and compressed-tensors its reciprocal."""
    matrix, divides = import_fp4(own.pop(name), own.pop("weight_scale")), "weight_global_scale" in own
    whole = own.pop("weight_global_scale" if divides else "weight_scale_2", None)
    return _as_matrix(matrix, None if whole is None else _spread(whole, matrix.shape[0], matrix.shape[1], divides))


def _import_fp8(own: dict[str, Operand]) -> Matrix:
    codes, scales = own.pop("weight"), own.pop("weight_scale_inv" if "weight_scale_inv" in own else "weight_scale")
    return Matrix(codes.view(torch.uint8), "fp8", codes.shape[1], _spread(scales, *codes.shape))


def _import(own: dict[str, Operand], settings: dict[str, Any]) -> Matrix | None:
    """Takes a module's matrix out of its tensors, if that is quantised."""
    dtypes = {name: tensor.dtype for name, tensor in own.items()}
    if "qweight" in own:
        return _import_gptq_or_awq(own, settings)
    if "weight_packed" in own:
        is_fp4 = dtypes["weight_packed"] == torch.uint8
        return _import_fp4(own, "weight_packed") if is_fp4 else _import_compressed_int4(own)
    if dtypes.get("weight") == torch.uint8:
        return _import_fp4(own, "weight")
    return _import_fp8(own) if dtypes.get("weight") == torch.float8_e4m3fn else None


def _put_gpt_oss_experts(filler: Filler, module: str, own: dict[str, Operand]) -> None:
    for part in [name.removesuffix("_blocks") for name in own if name.endswith("_proj_blocks")]:
        stack = import_fp4(own.pop(f"{part}_blocks"), own.pop(f"{part}_scales"))
        matrix = _as_matrix(stack)
        if part == "gate_up_proj":  # whose rows take turns
            rows = matrix.blocks.view(stack.shape[0], stack.shape[1] // 2, 2, -1)
            matrix = matrix._replace(blocks=rows.transpose(1, 2).flatten(0, 2))
        filler.put(f"{module}.{part}", matrix)


def _put_ours(filler: Filler, module: str, own: dict[str, Operand], weights: str | None) -> None:
    name = module if filler.has(module) else f"{module}.weight"
    if "_extra_state" in own:
        packing = Packing.from_label(own.pop("_extra_state"))
    elif weights is None:
        raise ValueError('an earlier shapecut saved it without naming its format; name that, as in weights="q4_k"')
    else:
        packing = Packing.choose(weights, *filler.shape_of(name))
    blocks, scales = own.pop("blocks"), own.pop("scales", None)
    if blocks.nbytes != Tensor(None, packing.weights, packing[2:], "cpu").nbytes or len(blocks) != packing.n:
        raise ValueError(f"its bytes of the shape {tuple(blocks.shape)} are not {packing}")
    filler.put(name, Matrix(blocks, packing.weights, packing.k, scales, packing.layout))


def _put_module(
    filler: Filler, module: str, own: dict[str, Operand], settings: dict[str, Any], weights: str | None
) -> None:
    if "blocks" in own:
        _put_ours(filler, module, own, weights)
    elif matrix := _import(own, settings):
        filler.put(f"{module}.weight", matrix)
    _put_gpt_oss_experts(filler, module, own)
    for name, tensor in own.items():
        filler.put(f"{module}.{name}".lstrip("."), tensor)


def _by_numbers(name: str) -> list[str]:
    """So that each layer's experts come together."""
    return [part.zfill(8) for part in name.split(".")]


def fill(filler: Filler, files: Iterable[str], settings: dict[str, Any], weights: str | None, quiet: bool) -> None:
    modules: dict[str, dict[str, Any]] = defaultdict(dict)
    left_out = set()
    for file in (safe_open(path, "pt") for path in files):
        for name in file.keys():  # noqa: SIM118, as it is no dict
            module, _, own = name.rpartition(".")
            if part := filler.lacking_part(name):
                left_out.add(part)
            elif filler.has(name) or not UNUSED.fullmatch(own):
                modules[module][own] = file
            elif "scale" in own:
                left_out.add("the scales of activations and caches")
    for module in counted(sorted(modules, key=_by_numbers), "loaded {} of {} modules", quiet):
        own = {name: file.get_tensor(f"{module}.{name}".lstrip(".")) for name, file in modules[module].items()}
        try:
            _put_module(
                filler,
                module,
                {name: tensor.to(filler.device, copy=True) for name, tensor in own.items()},
                settings,
                weights,
            )
        except KeyError as error:
            raise ValueError(f"{module}: its tensor {error.args[0]} is missing") from None
        except ValueError as error:
            raise ValueError(str(error) if module in str(error) else f"{module}: {error}") from None
    if left_out:
        warnings.warn(f"left out, since the model has no use for them: {', '.join(sorted(left_out))}", stacklevel=4)
