"""One call of `generate`, as Transformers hands it to its loop for greedy and sampled decoding."""

from typing import Any, NamedTuple

import numpy as np
import torch

from .._decoder import Tokens
from .._modules import autocast_type
from .._views import Operand
from .stepper import MOST_BATCH

CACHE_NAMES = ("cache", "past_key_values", "cache_params")
# What generate itself adds to the model's inputs.
OWN_INPUTS = (*CACHE_NAMES, "attention_mask", "position_ids", "cache_position", "use_cache", "logits_to_keep")
PLAIN_CACHES = (None, "dynamic", "static", "hybrid", "sliding_window")
USERS_CACHE = "_shapecut_is_users"


class Request(NamedTuple):
    ids: Operand
    processors: Any
    criteria: Any
    config: Any
    streamer: Any
    inputs: dict[str, Any]

    @property
    def new_tokens(self) -> int:
        return int(self.criteria.max_length - self.ids.shape[1])

    def _mask(self) -> Operand:
        mask = self.inputs.get("attention_mask")
        return torch.ones(self.ids.shape, dtype=torch.bool, device="cpu") if mask is None else mask.cpu() != 0

    def prompts(self) -> list[Tokens]:
        """Without their padding."""
        return [
            row[seen] for row, seen in zip(self.ids.cpu().numpy().astype(np.int32), self._mask().numpy(), strict=True)
        ]

    def _why_not_its_inputs(self) -> str | None:
        for name, value in self.inputs.items():
            is_text = name.endswith("token_type_ids") and value is not None and not value.any()
            if value is not None and value is not False and not is_text and name not in OWN_INPUTS:
                return f"it was given {name}"
            if getattr(value, USERS_CACHE, False):
                return "it was given a cache to fill"
        mask, positions = self._mask(), self.inputs.get("position_ids")
        if (
            mask.shape != self.ids.shape
            or not mask.numel()
            or not mask[:, -1].all()
            or (mask[:, :-1] > mask[:, 1:]).any()
        ):
            return "its prompts are not padded on the left alone"
        if positions is not None and ((positions.cpu() != mask.cumsum(1) - 1) & mask).any():
            return "it was given position_ids"
        return None

    def why_not(self) -> str | None:
        """Why a step cannot serve this call."""
        if self.config.return_dict_in_generate:
            return "return_dict_in_generate asks for its cache"
        if self.config.cache_implementation not in PLAIN_CACHES:
            return f"its cache is to be {self.config.cache_implementation}"
        if self.ids.shape[0] > MOST_BATCH:
            return f"a step takes at most {MOST_BATCH} sequences"
        if autocast_type(self.ids) is not None:
            return "autocast is on"
        return self._why_not_its_inputs()

    def context_limit(self, config: Any, prompts: list[Tokens]) -> int | str:
        """The longest context with which a step gives the same as the model, or why there is none."""
        lengths, most = [len(prompt) for prompt in prompts], int(config.max_position_embeddings)
        rope = getattr(config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            original = int(rope.get("original_max_position_embeddings") or most)
            if max(lengths) <= original < most:
                is_short = max(lengths) + self.new_tokens <= original
                return original if is_short else f"LongRoPE changes its factors after {original} tokens"
        return most if max(lengths) + self.new_tokens <= most else f"the model was made for at most {most} tokens"
