"""Finds the layers of a PyTorch model that our kernels serve, and swaps them."""

import operator
from collections import Counter
from fnmatch import fnmatchcase

import torch
from torch import nn

from ._blocks import Packing
from ._devices import find_device
from ._mlps import fuse
from ._modules import KERNEL_TYPES, GatedMLP, Layer, Linear, QuantizedLinear, become, own_forward, was_written
from ._tensor import size_in_bytes
from ._torch import PLAIN_TYPES
from ._views import FLOAT_BYTES, format_name, type_name


def _skipped(model: nn.Module, skip: list[str]) -> set[nn.Module]:
    skipped = set()
    for pattern in skip:
        forms = [form.format(pattern) for form in ("{}", "{}.*", "*.{}", "*.{}.*")]
        modules = model.named_modules(remove_duplicate=False)
        matched = {module for name, module in modules if any(fnmatchcase(name, form) for form in forms)}
        if not matched:
            raise ValueError(f"skip has {pattern!r}, which matches no module of the model")
        skipped |= matched
    return skipped


def _why_not_swapped(layer: nn.Module) -> str | None:
    if type(layer) not in (nn.Linear, Linear, QuantizedLinear):
        return f"{type(layer).__name__} is a subclass of nn.Linear, and may compute anything"
    if "forward" in vars(layer) and not own_forward(layer):
        return "its forward was replaced"
    if isinstance(layer, QuantizedLinear):
        return None
    if type(layer.weight) not in PLAIN_TYPES:
        return f"its weight is a {type(layer.weight).__name__}"
    if layer.weight.dtype not in KERNEL_TYPES:
        return f"its weight is {layer.weight.dtype}"
    if layer.weight.device.type not in ("cpu", "cuda", "meta"):
        return f"its weight is on {layer.weight.device}"
    return None


def _is_router(model: nn.Module, name: str) -> bool:
    path, _, own = name.rpartition(".")
    parent = model.get_submodule(path)
    if own in ("gate", "wg") and hasattr(parent, "experts"):
        return True
    return any(word in f"{name} {type(parent).__name__}".lower() for word in ("router", "topkgat"))


def _why_not_quantised(model: nn.Module, name: str, weights: str, owners: Counter[int]) -> str | None:
    layer = model.get_submodule(name)
    if layer.weight.is_meta:
        return "its weight is offloaded, or not loaded"
    if owners[id(layer.weight)] == 0:
        return "its weight is computed from others"
    if owners[id(layer.weight)] > 1:
        return "its weight is tied to another, so quantising would make a second copy"
    if _is_router(model, name):
        return "it is a router, whose rounding would send tokens to other experts"
    if any(part.startswith("lora_") for part in name.split(".")):
        return "it is an adapter"
    if not layer.weight.numel():
        return "its weight is empty"
    try:
        size_in_bytes(weights, (layer.in_features,), str(layer.weight.device))
    except ValueError:
        return f"k={layer.in_features} is not a whole number of {weights} blocks"
    return None


def _check_format(weights: str, layers: dict[str, nn.Module]) -> None:
    if weights in (*FLOAT_BYTES, "i32", "fp8"):
        raise NotImplementedError(f"weights must be a GGUF format such as q4_k, not {weights}")
    for name, layer in layers.items():
        if isinstance(layer, QuantizedLinear) and layer.weights != weights:
            raise ValueError(
                f"{name or 'the layer'} is already in {layer.weights}, and quantising it again to {weights} would add "
                "the errors of both; load the model anew, or skip that layer"
            )
    for device in {str(layer.weight.device) for layer in layers.values()} - {"meta"} or {"cpu"}:
        size_in_bytes(weights, (0,), device)
        find_device(device).plan(f"convert n=0 dtype=f32 out={weights}")  # which a format without a quantiser fails


def _quantize(layer: nn.Module, weights: str) -> None:
    packing = Packing.choose(weights, *layer.weight.shape)
    blocks = packing.pack(layer.weight)
    layer.activations, layer.layout = layer.weight.dtype, packing.layout
    del layer.weight
    layer.register_buffer("blocks", blocks)
    become(layer, QuantizedLinear)


def swap_layers(model: nn.Module, weights: str | None, skip: list[str], max_batch: int) -> dict[str, str]:
    """Returns why each linear layer was left alone, or left dense. Every refusal comes before the first change."""
    skipped, max_batch = _skipped(model, skip), operator.index(max_batch)
    layers, reasons = {}, {}
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear):
            if reason := "it matches skip" if module in skipped else _why_not_swapped(module):
                reasons[name] = f"left alone: {reason}"
            else:
                layers[name] = module
    if weights is not None:
        weights = format_name(weights)
        _check_format(weights, layers)
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))
    for name, layer in layers.items():
        layer.max_batch = max_batch
        if isinstance(layer, QuantizedLinear):
            continue
        become(layer, Linear)
        if weights is not None:
            layer.weights = weights
            if reason := _why_not_quantised(model, name, weights, owners):
                reasons[name] = f"left dense: {reason}"
            else:
                _quantize(layer, weights)
        elif layer.weight.dtype == torch.float32:
            reasons[name] = "left to PyTorch: its weight is f32"
    for module in model.modules():
        if module not in skipped:
            fuse(module)
    _settle([layer.blocks if isinstance(layer, QuantizedLinear) else layer.weight for layer in layers.values()])
    return reasons


def _settle(weights: list[torch.Tensor]) -> None:
    """Lets whatever writes the weights end, so that even the first launches can be chained."""
    for device in {weight.device for weight in weights if weight.is_cuda}:
        torch.cuda.synchronize(device)
    for weight in weights:
        was_written(weight)


def _problem(layer: nn.Module) -> str:
    text = f"linear n={layer.out_features} k={layer.in_features} bias={int(layer.bias is not None)}"
    text += f" dtype={type_name(layer.weight.dtype)}"
    if isinstance(layer, QuantizedLinear):
        text += f" weights={layer.weights} layout={layer.layout}"
    return text + (" launch=chained" if isinstance(layer, Layer) else "")


def problems_of(model: nn.Module) -> list[str]:
    """The distinct products that a model's layers launch, as they are now."""
    gated = [module for module in model.modules() if isinstance(module, GatedMLP) and module.is_fusable()]
    gated = [module for module in gated if _problem(module.gate_proj) == _problem(module.up_proj)]
    fused = {layer for module in gated for layer in (module.gate_proj, module.up_proj)}
    layers = [module for module in model.modules() if isinstance(module, nn.Linear) and module not in fused]
    return sorted({*map(_problem, layers), *(f"{_problem(module.gate_proj)} glu={module.glu}" for module in gated)})
