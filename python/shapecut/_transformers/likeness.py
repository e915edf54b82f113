"""Whether a model still is what its config says. A step computes that, and would pass over any other change."""

import inspect
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from .._packed import Stack
from .._swapping import original_class
from .skeleton import skeleton

SIMPLE_TYPES = (bool, int, float, str, type(None))
USUAL_ATTENTION = ("eager", "sdpa", "flex_attention", "shapecut")
# Transformers leaves these behind once it was asked for hidden states. They do nothing at other times.
IDLE_HOOKS = "transformers.utils.output_capturing"


def _has_hooks(hooked: Any, prefix: str = "") -> bool:
    before, after = getattr(hooked, f"_{prefix}forward_pre_hooks"), getattr(hooked, f"_{prefix}forward_hooks")
    return bool(before) or any(getattr(hook, "__module__", None) != IDLE_HOOKS for hook in after.values())


def _settings(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if type(value) in SIMPLE_TYPES and name[0] != "_"}


def _replaced_methods(module: nn.Module) -> list[str]:
    kind = type(module)
    replaced = ((name, own) for name, own in vars(module).items() if callable(own) and name != "generate")
    return [
        name
        for name, own in replaced
        if inspect.isfunction(usual := getattr(kind, name, None)) and getattr(own, "__func__", None) is not usual
    ]


def _constants(module: nn.Module) -> dict[str, Any]:
    """The buffers that no checkpoint holds, and that a step works out for itself."""
    return {name: module._buffers[name] for name in module._non_persistent_buffers_set if name in module._buffers}


def signature(model: Any) -> list[object]:
    """Changes whenever `difference` might, and whenever a weight moves."""
    state: list[object] = [model.config.to_dict(), model.config._attn_implementation]
    state.append(_has_hooks(nn.modules.module, "global_"))
    for module in model.modules():
        tensors = (own for own in (*module._parameters.values(), *module._buffers.values()) if own is not None)
        state += [type(module), original_class(module).forward, _has_hooks(module), _settings(module)]
        state += [_replaced_methods(module), [(id(own), own.data_ptr(), own.dtype, own.shape) for own in tensors]]
        state += [own._version for own in _constants(module).values() if own is not None and not own.is_inference()]
    return state


def _is_rounding_of(own: Any, usual: Any) -> bool:
    """A model that was cast to 16 bits has its constants rounded."""
    if own is None or usual is None or own.shape != usual.shape:
        return own is usual
    return bool(torch.allclose(own.cpu().float(), usual.float(), rtol=1e-2, atol=1e-7))


def _difference_of(module: nn.Module, usual: nn.Module | None) -> str | None:
    if usual is None or original_class(module) is not type(usual):
        return f"is a {type(module).__name__}, which its config does not call for"
    if _has_hooks(module):
        return "has a hook"
    if replaced := _replaced_methods(module):
        return f"has its {replaced[0]} replaced"
    if not inspect.unwrap(usual.__class__.forward).__module__.startswith(("transformers.", "torch.")):
        return "has a forward that is not Transformers' own"
    if module.training and (getattr(module, "attention_dropout", 0) or (isinstance(module, nn.Dropout) and module.p)):
        return "is in training mode, with dropout"
    own, constants = _settings(module), _constants(module)
    for name, value in {} if isinstance(module, PreTrainedModel) else _settings(usual).items():
        if name != "training" and own.get(name) != value:
            return f"has {name}={own.get(name)!r}, where its config gives {value!r}"
    for name, value in _constants(usual).items():
        is_switched = name == "inv_freq" and own.get("rope_type") == "longrope"  # by the length of the last input
        if not is_switched and not _is_rounding_of(constants.get(name), value):
            return f"has another {name} than its config gives"
    return None


def difference(model: Any) -> str | None:
    """The first way in which it differs from a new model of its config, beyond its weights and what is ours."""
    attention = model.config.get_text_config(decoder=True)._attn_implementation or "eager"
    if attention not in USUAL_ATTENTION and "flash" not in attention:
        return f"its attention is {attention!r}"
    if _has_hooks(nn.modules.module, "global_"):
        return "a hook watches all modules"
    usual = dict(skeleton(original_class(model), model.config).named_modules())
    for name, module in model.named_modules():
        if not isinstance(module, Stack) and (found := _difference_of(module, usual.get(name))):
            return f"{name or 'the model'} {found}"
    missing = next(iter(usual.keys() - dict(model.named_modules()).keys()), None)
    return missing and f"{missing} is missing"
