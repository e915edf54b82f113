"""A whole model, from token ids to the next token ids."""

from __future__ import annotations

import operator
import os
import random
import shutil
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native, _specialise
from ._devices import find_device
from ._step import Step
from ._supplement import supplement
from ._tensor import is_torch
from ._tuning import ask_tool
from ._views import format_name

Tokens: TypeAlias = NDArray[np.int32]

# Up to a decoder's limits, these get kernels of their own, and so do the limits.
BATCHES, CONTEXTS = (1, 8, 16, 32, 64), (256, 4096)
LONGEST_INTERVAL = 256  # between two looks of the host at the new tokens


def _sizes(usual: tuple[int, ...], most: int) -> str:
    return ",".join(map(str, [*(size for size in usual if size < most), most]))


def _at_least(least: int, name: str, value: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{name}={value} must be at least {least}")
    return operator.index(value)


def _tokens(ids: Any, what: str) -> Tokens:
    array = np.asarray(ids.tolist() if is_torch(ids) else ids)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"{what} must be a list of token ids, and not {ids!r:.60}")
    if (outside := array[(array < 0) | (array >= 2**31)]).size:
        raise ValueError(f"{what} has the token id {outside[0]}, which no vocabulary has")
    return array.astype(np.int32)


def _common_length(first: Tokens, second: Tokens) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if differences.size else length


def _stamp(folder: str | os.PathLike[str] | None) -> str:
    """Changes when a file in the folder does."""
    files = [] if folder is None else sorted(path for path in Path(folder).resolve().rglob("*") if path.is_file())
    return repr([(path, path.stat().st_mtime_ns) for path in files])


def ask_program(path: str, options: list[str], name: str) -> tuple[str, list[str]]:
    """Messages call the model `name`."""
    try:
        program, notes = ask_tool(["shapes", path, "--program", *options])
    except ValueError as error:
        raise ValueError(str(error).replace(path, name)) from None
    return program, [note.replace(path, name) for note in notes]


class Decoder:
    """Runs a language model as one graph of chained kernels, which feeds each token back on the device.

    The model is a Transformers model, or the path of a GGUF file or of safetensors files with their config.json.
    The caches hold `max_batch` sequences of `max_context` tokens: by default 4096, or the model's limit if that is
    lower. `weights` quantises the matrices to a format such as "q8_0", or to a mix such as "q4_k_m"; "bf16_packed"
    shrinks them without loss. `specialise` is that of `Graph`. `templates` is a folder with an architecture of your
    own.
    """

    def __init__(
        self,
        model_or_path: Any,
        device: object = "cuda",
        max_batch: int = 1,
        max_context: int | None = None,
        weights: object = None,
        *,
        specialise: bool | None = None,
        templates: str | os.PathLike[str] | None = None,
    ) -> None:
        self._device = find_device(device)
        self._lock, self._user = threading.Lock(), 0
        self.max_batch = _at_least(1, "max_batch", max_batch)
        is_live = hasattr(model_or_path, "state_dict") and hasattr(model_or_path, "config")
        path = self._describe(model_or_path) if is_live else os.path.abspath(os.fsdecode(model_or_path))
        options = ["--step", "--batch", self._batches()]
        options += [] if weights is None else ["--mix", format_name(weights)]
        options += [] if templates is None else ["--templates", os.path.abspath(templates)]
        name = type(model_or_path).__name__ if is_live else path
        if max_context is None:
            max_context = Step(self._device.context, ask_program(path, options, name)[0], 1, 0).positions
        self.max_context = _at_least(1, "max_context", max_context)
        options += ["--context", _sizes(CONTEXTS, self.max_context)]
        program, notes = ask_program(path, options, name)
        self._pass_on(notes)
        self._work = _specialise.Work("step", program + _stamp(templates), ["--model", path, *options])
        supplement(self._device, self._work.arguments, self._work.identity)
        specialises = _specialise.is_wanted(self._device, specialise)
        context = _specialise.specialise(self._device, self._work) if specialises else None
        self._step = Step(context or self._device.context, program, self.max_batch, self.max_context)
        self.vocabulary = self._step.vocabulary
        self._held: dict[int, Tokens] = {}  # what each sequence's cache has
        planned = self._step.types()
        if is_live:
            self._take_weights(model_or_path)
        else:
            _native.step_load_files(self._step.handle, os.fsencode(path))
        changed = {name: own for name, own in self._step.types().items() if own != planned[name]}
        self._pass_on([f"{name} does not fit in {planned[name]}, and stays in {own}" for name, own in changed.items()])

    def _batches(self) -> str:
        return _sizes(BATCHES, self.max_batch)

    def _pass_on(self, notes: list[str]) -> None:
        for note in notes:
            warnings.warn(note, stacklevel=3)

    def _take_weights(self, model: Any) -> None:
        from . import _live_model

        _live_model.load(model, self._step, self._device)

    def _describe(self, model: Any) -> str:
        from . import _live_model

        folder = tempfile.mkdtemp(prefix="shapecut-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        _live_model.describe(model, Path(folder))
        return folder

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Threads take turns, since a step has one set of activations."""
        if self._user == threading.get_ident():
            raise RuntimeError("on_token must not use the decoder that calls it")
        with self._lock:
            self._user = threading.get_ident()
            try:
                yield
            finally:
                self._user = 0

    def generate(
        self,
        prompts: Iterable[Any],
        max_new_tokens: int = 16,
        *,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
        on_token: Callable[[int, int], object] | None = None,
        reuse_cache: bool = False,
    ) -> list[list[int]]:
        """Continues each list of token ids, and gives the new ids. It is greedy unless `temperature` is above 0.

        Prompt i is sampled with `seed + i`. A sequence ends after one of `stop`, which are by default the model's stop
        tokens, or when `on_token(i, token)` returns True. `reuse_cache` skips the tokens with which the last call's
        sequence i began too, as the earlier turns of a chat.
        """
        rows = [_tokens(prompt, f"prompt {i}") for i, prompt in enumerate(prompts)]
        if len(rows) > self.max_batch:
            raise ValueError(f"there are {len(rows)} prompts, but the decoder has max_batch={self.max_batch}")
        if not 0 < top_p <= 1:
            raise ValueError(f"top_p={top_p} must be above 0 and at most 1")
        most = _at_least(0, "max_new_tokens", max_new_tokens)
        new = np.full((len(rows), min(most, self.max_context)), -1, np.int32)  # the step refuses more
        first_seed = random.SystemRandom().getrandbits(64) if seed is None else operator.index(seed)
        stops = self._step.stop if stop is None else _tokens(list(stop), "stop").tobytes()
        interval = 0 if stops or on_token or self._device.index < 0 else LONGEST_INTERVAL
        if self._step.is_recurrent and reuse_cache:
            interval = 1  # a step past a stop token could not be taken back
        with self._alone():
            sequences = []
            for i, (row, room) in enumerate(zip(rows, new, strict=True)):
                held = self._held.pop(i, row[:0])
                cached = _common_length(held, row) if reuse_cache else 0
                cached = 0 if self._step.is_recurrent and not len(held) == cached < len(row) else cached
                sampling = (temperature, top_k, top_p, first_seed + i)
                sequences.append((row.ctypes.data, len(row), room.ctypes.data, most, *sampling, cached))
            _native.step_generate(self._step.handle, self._device.stream(), sequences, stops, on_token, interval)
            made = [room[room >= 0] for room in new]
            if interval == 1 or not self._step.is_recurrent:
                self._held |= {i: np.concatenate([row, made[i][:-1]]) for i, row in enumerate(rows)}
        return [tokens.tolist() for tokens in made]

    def logits(self, tokens: Any) -> NDArray[np.float32]:
        """The logits after each token of one prompt, from an empty cache: [len(tokens), vocabulary]."""
        prompt = _tokens(tokens, "the prompt")
        logits = np.empty((min(len(prompt), self.max_context), self.vocabulary), np.float32)  # the step refuses more
        with self._alone():
            self._held.pop(0, None)
            stream = self._device.stream()
            _native.step_logits(self._step.handle, stream, prompt.ctypes.data, len(prompt), logits.ctypes.data)
        return logits

    def tune(self, budget: float | None = None, *, trials: int | None = None) -> None:
        """Finds the kernels that make the whole step the fastest, for this process and the user's later ones.

        `budget` is in seconds, and `trials` is for each problem.
        """
        with self._alone():
            self._step = self._step.with_kernels_of(_specialise.tune(self._device, self._work, budget, trials))

    def explain(self) -> str:
        """Says which kernel serves each of the step's problems, as `shapecut.explain` does for a single call."""
        rows = ask_tool(["shapes", *self._work.arguments[1:]])[0].splitlines()[1:]
        return "\n".join(_native.explain(self._step.context, row.split(",")[1]) for row in rows)
