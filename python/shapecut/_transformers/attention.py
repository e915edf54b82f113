"""Our attention for one query a row, through Transformers' interfaces. Everything else goes to its `sdpa`."""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .. import _any_op, _native, _torch
from .._devices import find_device, is_capturing, remember, remembered, selection
from .._modules import HALF_TYPES, autocast_type
from .._views import Operand, type_name

NAME = "shapecut"
MOST_HEAD_SIZE, MOST_POSITIONS = 512, 1 << 30
# Keywords that change what attention computes.
OTHER_OPTIONS = ("softcap", "s_aux", "position_bias", "head_mask", "output_attentions")


def _takes(q: Operand, k: Operand, v: Operand, mask: Operand) -> bool:
    _, _, queries, size = q.shape
    if (
        queries != 1
        or q.dtype not in HALF_TYPES
        or size % 8
        or size > MOST_HEAD_SIZE
        or q.device.type not in ("cpu", "cuda")
    ):
        return False
    if k.shape != v.shape or not (k.dtype == v.dtype == q.dtype and k.is_contiguous() and v.is_contiguous()):
        return False
    if k.shape[0] != q.shape[0] or not 0 < k.numel() // size < MOST_POSITIONS:
        return False
    if mask is not None and (mask.dtype != torch.bool or mask.shape[1:] != (1, 1, k.shape[2])):
        return False
    return not _torch.needs_gradient(q, k, v) and autocast_type(q) in (None, q.dtype)


def _visible(mask: Operand, k: Operand) -> tuple[Operand, Operand]:
    """Each row's length and pages, where a page is one position. So any positions may be masked."""
    rows, heads, capacity, _ = k.shape
    seen = mask[:, 0, 0].expand(rows, capacity)
    first_pages = torch.arange(rows, device=k.device)[:, None] * (heads * capacity)
    return seen.sum(1, dtype=torch.int32), ((~seen).byte().argsort(dim=1, stable=True) + first_pages).int()


def _remembered_visible(module: Any, mask: Operand, k: Operand) -> tuple[Operand, Operand]:
    """The layers of one pass share their mask. When one comes again a new pass has begun, and it may have changed."""
    if torch.compiler.is_compiling() or is_capturing(find_device(k.device)):
        return _visible(mask, k)
    key, kept = (k.shape, None if mask.is_inference() else mask._version), mask.__dict__
    if kept.get("_shapecut_key") != key or id(module) in kept["_shapecut_readers"]:
        kept.update(_shapecut_key=key, _shapecut_visible=_visible(mask, k), _shapecut_readers=set())
    kept["_shapecut_readers"].add(id(module))
    visible: tuple[Operand, Operand] = kept["_shapecut_visible"]
    return visible


def _run(q: Operand, k: Operand, v: Operand, lengths: Operand, pages: Operand, scale: float) -> Operand:
    """The op shapecut::attention. A cache grows with each token, so only what does not depend on it is remembered."""
    q, y, device = q.contiguous(), q.new_empty(q.shape), find_device(q.device)
    if pages is not None:
        rows, heads, capacity, size = k.shape
        shape, strides = ((rows * heads - heads + 1) * capacity, heads, 1, size), (size, capacity * size, size, 1)
        k, v = k.as_strided(shape, strides), v.as_strided(shape, strides)
    given = {"q": q, "k": k, "v": v, "lengths": lengths, "pages": pages, "y": y}
    key = (NAME, selection.overrides, device.name, device.stream(), q.shape, q.dtype, k.shape[1], pages is None)
    if is_capturing(device):  # the graph may later run beside this stream, so it needs a workspace of its own
        _any_op.run("attention", given | {"scale": scale})
    elif (kept := remembered.get(key)) is None:
        call = _any_op.run("attention", given | {"scale": scale})
        workspaces = {name: call.arguments[name] for name, *_ in call.workspaces}
        remember(key, (call.plan, workspaces, [call.operands[name] for name in workspaces]))
    else:
        plan, workspaces, _ = kept
        natives = {
            name: (own.data_ptr(), type_name(own.dtype), tuple(own.shape), own.stride())
            for name, own in given.items()
            if own is not None
        }
        _native.run(plan, device.stream(), natives | workspaces | {"scale": scale})
    return y


_torch.define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor lengths, Tensor? pages, float scale) -> Tensor",
    _run,
    lambda q, *_: q.new_empty(q.shape),
)


def attend(
    module: Any,
    query: Operand,
    key: Operand,
    value: Operand,
    attention_mask: Operand,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Operand, None]:
    is_plain = (
        not dropout
        and scaling != 0
        and all(options.get(name) is None or options[name] is False for name in OTHER_OPTIONS)
    )
    if not is_plain or not _takes(query, key, value, attention_mask):
        arguments = (module, query, key, value, attention_mask, dropout, scaling)
        result: tuple[Operand, None] = sdpa_attention_forward(*arguments, **options)
        return result
    if attention_mask is None:
        lengths, pages = torch.full(key.shape[:1], key.shape[2], dtype=torch.int32, device=key.device), None
    else:
        lengths, pages = _remembered_visible(module, attention_mask, key)
    run = _torch.ops.attention if _torch.needs_dispatcher(query) else _run
    return run(query[:, :, 0], key, value, lengths, pages, float(scaling or 0))[:, None], None


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, sdpa_mask)


def take_over(model: Any, skipped: set[Any]) -> None:
    """Only from `sdpa`, which is the default, and in the models that promise to work with any implementation."""
    for module in model.modules():
        if not isinstance(module, PreTrainedModel) or not module.can_generate() or module.config.is_encoder_decoder:
            continue
        config = module.config.get_text_config(decoder=True)
        is_skipped = any(own in skipped for name, own in module.named_modules() if name.endswith("attn"))
        if module._supports_attention_backend and config._attn_implementation == "sdpa" and not is_skipped:
            config._attn_implementation_internal = NAME
