"""The step on which a model's `generate` decodes. It shares the model's weights, and is made anew when they move."""

import tempfile
import threading
from pathlib import Path
from typing import Any

import torch

from .. import _live_model, _specialise
from .._decoder import BATCHES, Decoder, Tokens, ask_program
from .._devices import find_device
from .._modules import HALF_TYPES
from .._progress import say
from .._step import Step
from .._tensor import view_of
from .._tuning import run_tool
from .._views import Operand
from . import likeness

MOST_BATCH = BATCHES[-1]
LEAST_CONTEXT, TUNED_CONTEXT = 1024, 256


def _power_of_two_from(least: int) -> int:
    return 1 << (least - 1).bit_length()


class SharedDecoder(Decoder):
    """A decoder that follows every write to the model's weights, and leaves its logits in a tensor of PyTorch's."""

    def __init__(self, model: Any, max_batch: int, max_context: int, extra_batches: frozenset[int]) -> None:
        self.extra_batches = extra_batches
        super().__init__(model, model.device, max_batch, max_context)

    def _batches(self) -> str:
        """The largest is for prompts."""
        sizes = {*map(int, super()._batches().split(",")), *self.extra_batches, MOST_BATCH}
        return ",".join(map(str, sorted(sizes)))

    def _pass_on(self, notes: list[str]) -> None:
        """They tell of parts such as an image encoder, whose inputs go to the model's own code."""

    def _take_weights(self, model: Any) -> None:
        shape = next(tensor.memory[2] for tensor in self._step.tensors() if tensor.name == "logits")
        with torch.inference_mode(False):
            self._logits = torch.empty(shape, dtype=torch.float32, device=model.device)
        self._step.bind("logits", view_of(self._logits).native(), self._logits)
        self._copies = _live_model.load(model, self._step, self._device)
        self._copied = self._copied_bytes()

    def _copied_bytes(self) -> Operand:
        tensors = [part.tensor.detach().flatten().view(torch.uint8) for _, part in self._copies]
        return torch.cat(tensors) if tensors else None

    def refresh(self) -> None:
        """A few small tensors cannot be shared, since the step takes them in another type or order."""
        now = self._copied_bytes()
        if now is not None and not torch.equal(now, self._copied):
            _live_model.copy_in(self._copies, self._step, self._device)
            self._copied = now

    def next_logits(self, rows: list[Tokens], is_first: bool) -> Operand:
        """After the first call, each row must be one token longer than in the last."""
        if is_first:
            self._held.clear()
        self.generate(rows, 1, stop=(), reuse_cache=True)
        return self._logits[: len(rows)].clone()

    def tune_at(self, batches: str, limits: list[str]) -> None:
        contexts = ",".join(map(str, sorted({min(TUNED_CONTEXT, self.max_context), self.max_context})))
        step = [*self._work.arguments[:2], "--step", "--batch", batches, "--context", contexts]
        run_tool(["tune", *step, "--device", self._device.runtime_name, *limits])

    def pack(self) -> Path:
        _specialise.specialise(self._device, self._work)
        return _specialise.pack_path(self._device, self._work)


class Stepper:
    def __init__(self, wanted: bool, quiet: bool) -> None:
        self.wanted, self.quiet = wanted, quiet
        self.lock, self.user = threading.Lock(), 0
        self._said: set[str] = set()
        self._tuned_batches: frozenset[int] = frozenset()
        self.forget()

    def __reduce__(self) -> Any:
        """A copy of a model makes its own step."""
        return Stepper, (self.wanted, self.quiet)

    def forget(self) -> None:
        """Lets go of the weights and the caches."""
        self._signature: list[object] | None = None
        self._refusal: str | None = None
        self._decoder: SharedDecoder | None = None

    def tell(self, reason: str) -> None:
        if self.wanted and not self.quiet and reason not in self._said:
            say(describe_fallback(reason))
        self._said.add(reason)

    def summary(self, model: Any) -> str:
        if (reason := self.why_not(model)) is None:
            return "generate decodes through our whole step"
        self._said.add(reason)
        return describe_fallback(reason)

    def _examine(self, model: Any) -> str | None:
        devices = {str(own.device) for own in (*model.parameters(), *model.buffers())}
        if len(devices) > 1 or model.device.type not in ("cpu", "cuda"):
            return f"its weights are on {' and '.join(sorted(devices))}"
        if model.dtype not in HALF_TYPES:
            return f"it runs in {model.dtype}, and a step in 16 bits"
        device = find_device(model.device)
        try:
            with tempfile.TemporaryDirectory(prefix="shapecut-") as folder:
                _live_model.describe(model, Path(folder))
                program = ask_program(folder, ["--step"], "its config")[0]
        except ValueError as error:  # an adapter's tensors end here too, and are better named by the module
            is_known = model.config.model_type in str(error)
            return (not is_known and likeness.difference(model)) or str(error).removeprefix("its config: ")
        if name := _live_model.first_copied_matrix(model, Step(device.context, program, 1, 1), device):
            return f"a step would need a second copy of {name}"
        return likeness.difference(model)

    def why_not(self, model: Any) -> str | None:
        """Why no call of `generate` can use the step, as the model now is."""
        if not self.wanted:
            return "accelerate was given step=False"
        signature = likeness.signature(model)
        if signature != self._signature:
            self.forget()
            self._signature, self._refusal = signature, self._examine(model)
        return self._refusal

    def decoder(self, model: Any, batch: int, length: int, most: int) -> SharedDecoder:
        """One for that many sequences of that length, whose context is at most `most`."""
        old = self._decoder
        if old and batch <= old.max_batch and length <= old.max_context <= most:
            old.refresh()
            return old
        self._decoder = old = None  # its caches are freed first
        context = min(most, max(LEAST_CONTEXT, _power_of_two_from(length)))
        if not self.quiet and model.device.type == "cuda":
            say(f"preparing the step for {_power_of_two_from(batch)} x {context} tokens")
        try:
            self._decoder = SharedDecoder(model, _power_of_two_from(batch), context, self._tuned_batches)
        finally:
            self._signature = likeness.signature(model)  # since weights were moved together
        return self._decoder

    def tune(self, model: Any, batches: str, limits: list[str]) -> Path:
        sizes = [int(size) for size in batches.split(",")]
        if not all(1 <= size <= MOST_BATCH for size in sizes):
            raise ValueError(f"batch={batches} must be between 1 and {MOST_BATCH}, which is the most that a step takes")
        most = model.config.get_text_config(decoder=True).max_position_embeddings
        with self.lock:
            self._tuned_batches |= set(sizes)
            self.decoder(model, max(sizes), 1, most).tune_at(batches, limits)
            self._decoder = None
            return self.decoder(model, max(sizes), 1, most).pack()


def describe_fallback(reason: str) -> str:
    return f"generate runs the model's own code, on our layers, since {reason}"
