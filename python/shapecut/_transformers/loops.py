"""Decodes a request on a step: wholly on the device if it can, and otherwise a token at a time."""

import math
from typing import Any

import numpy as np
import torch
from transformers import (
    EosTokenCriteria,
    MaxLengthCriteria,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from .._decoder import Tokens
from .._views import Operand
from .request import Request
from .stepper import SharedDecoder

# In the order in which the step applies them.
WARPERS = {TemperatureLogitsWarper: "temperature", TopKLogitsWarper: "top_k", TopPLogitsWarper: "top_p"}


def _sampling(request: Request) -> dict[str, Any] | None:
    """The options of Decoder.generate that do what the request's processors do, if there are any such."""
    kinds = [type(own) for own in request.processors]
    if kinds != [kind for kind in WARPERS if kind in kinds and request.config.do_sample]:
        return None
    for own in request.processors:
        if getattr(own, "filter_value", -math.inf) != -math.inf or getattr(own, "min_tokens_to_keep", 1) != 1:
            return None
    options = {WARPERS[type(own)]: getattr(own, WARPERS[type(own)]) for own in request.processors}
    if options.get("top_p") == 0:
        return None
    if request.config.do_sample:  # torch.manual_seed makes it repeat
        options = {"temperature": 1.0, **options, "seed": int(torch.randint(2**62, (), device="cpu"))}
    return options


def _stop_tokens(request: Request) -> list[int]:
    return [
        token
        for own in request.criteria
        if hasattr(own, "eos_token_id")
        for token in own.eos_token_id.flatten().tolist()
    ]


class Columns:
    """Gathers each sequence's new tokens, and gives a streamer those of one position at a time."""

    def __init__(self, request: Request, stop: list[int]) -> None:
        self.streamer, self.stop, self.sent = request.streamer, stop, 0
        self.padding = int(request.config._pad_token_tensor) if stop else 0
        self.rows: list[list[int]] = [[] for _ in range(len(request.ids))]

    def add(self, row: int, token: int) -> None:
        self.rows[row].append(token)
        while any(len(own) > self.sent for own in self.rows) and all(map(self._is_known, self.rows)):
            column = [own[self.sent] if len(own) > self.sent else self.padding for own in self.rows]
            self.streamer.put(torch.tensor(column, device="cpu"))
            self.sent += 1

    def _is_known(self, row: list[int]) -> bool:
        return len(row) > self.sent or (bool(row) and row[-1] in self.stop)


def _on_the_device(
    decoder: SharedDecoder, request: Request, prompts: list[Tokens], sampling: dict[str, Any]
) -> Operand:
    stop = _stop_tokens(request)
    columns = Columns(request, stop)
    on_token = None if request.streamer is None else columns.add
    known = [token for token in stop if 0 <= token < decoder.vocabulary]
    rows = decoder.generate(prompts, request.new_tokens, stop=known, on_token=on_token, **sampling)
    longest = max(map(len, rows))
    new = request.ids.new_tensor([row + [columns.padding] * (longest - len(row)) for row in rows])
    return torch.cat([request.ids, new], 1)


def _token_by_token(decoder: SharedDecoder, request: Request, prompts: list[Tokens]) -> Operand:
    ids, pads = request.ids, bool(_stop_tokens(request))
    has_ended = torch.zeros(len(ids), dtype=torch.bool, device=ids.device)
    for count in range(request.new_tokens):
        scores = request.processors(ids, decoder.next_logits(prompts, count == 0).to(ids.device))
        tokens = scores.softmax(-1).multinomial(1)[:, 0] if request.config.do_sample else scores.argmax(-1)
        if pads:
            tokens = torch.where(has_ended, request.config._pad_token_tensor.to(ids.device), tokens)
        ids, column = torch.cat([ids, tokens[:, None]], 1), tokens.cpu()
        if request.streamer is not None:
            request.streamer.put(column)
        has_ended |= request.criteria(ids, None)
        if has_ended.all():
            break
        prompts = [np.append(prompt, token) for prompt, token in zip(prompts, column.int().numpy(), strict=True)]
    return ids


def decode(decoder: SharedDecoder, request: Request, prompts: list[Tokens]) -> Operand:
    stops_plainly = all(type(own) in (MaxLengthCriteria, EosTokenCriteria) for own in request.criteria)
    sampling = _sampling(request) if stops_plainly else None
    if sampling is None:
        ids = _token_by_token(decoder, request, prompts)
    else:
        ids = _on_the_device(decoder, request, prompts, sampling)
    if request.streamer is not None:
        request.streamer.end()
    return ids
