"""The class that `accelerate` puts in front of a Transformers model that generates."""

import threading
from typing import Any

from transformers import PreTrainedModel

from .._packed import Packed
from .._swapping import Swapped, become, combined
from .._views import Operand
from . import attention, loops, saving
from .request import CACHE_NAMES, USERS_CACHE, Request
from .stepper import Stepper


class Accelerated(Swapped):
    # For a new model of this class, which `accelerate` has not seen.
    _shapecut_stepper = Stepper(wanted=False, quiet=True)

    def _own(self) -> Any:
        return super()

    def generate(self, *arguments: Any, **keywords: Any) -> Any:
        for cache in (keywords[name] for name in CACHE_NAMES if hasattr(keywords.get(name), "__dict__")):
            setattr(cache, USERS_CACHE, True)
        return self._own().generate(*arguments, **keywords)

    def _decode(self: Any, request: Request) -> Operand | str:
        """The sequences, or why the step cannot make them."""
        stepper = self._shapecut_stepper
        if reason := stepper.why_not(self) or request.why_not():
            return reason
        prompts = request.prompts()
        most = request.context_limit(self.config.get_text_config(decoder=True), prompts)
        if isinstance(most, str):
            return most
        try:
            decoder = stepper.decoder(self, len(prompts), max(map(len, prompts)) + request.new_tokens, most)
        except (MemoryError, NotImplementedError, ValueError, RuntimeError) as error:
            return f"its step could not be made: {error}"
        return loops.decode(decoder, request, prompts)

    def _sample(
        self,
        input_ids: Operand,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **inputs: Any,
    ) -> Any:
        """Transformers' loop for greedy and sampled decoding. Threads take turns at the step."""
        stepper, arguments = self._shapecut_stepper, (input_ids, logits_processor, stopping_criteria, generation_config)
        result: Operand | str
        if synced_gpus or not stepper.wanted:
            result = "synced_gpus is set" if synced_gpus else "no step is wanted"
        elif stepper.user == threading.get_ident():
            result = "it was called from within itself"
        else:
            with stepper.lock:
                stepper.user = threading.get_ident()
                try:
                    result = self._decode(Request(*arguments, streamer, inputs))
                finally:
                    stepper.user = 0
        if not isinstance(result, str):
            return result
        stepper.tell(result)
        return self._own()._sample(*arguments, synced_gpus=synced_gpus, streamer=streamer, **inputs)

    def _beam_search(self, *arguments: Any, **keywords: Any) -> Any:
        self._shapecut_stepper.tell("a step has no beam search")
        return self._own()._beam_search(*arguments, **keywords)

    def _assisted_decoding(self, *arguments: Any, **keywords: Any) -> Any:
        self._shapecut_stepper.tell("a step has no assisted decoding")
        return self._own()._assisted_decoding(*arguments, **keywords)

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        self._shapecut_stepper.forget()  # or a model that is moved away would leave its weights behind
        return self._own()._apply(*arguments, **keywords)

    def tie_weights(self: Any, *arguments: Any, **keywords: Any) -> Any:
        table = self.get_input_embeddings() if self.get_output_embeddings() is not None else None
        if isinstance(table, Packed) and table.twin is not None:
            return None
        return self._own().tie_weights(*arguments, **keywords)

    def save_pretrained(self, save_directory: Any, *arguments: Any, packed: bool = True, **keywords: Any) -> Any:
        """Quantised weights stay so, for shapecut.from_pretrained. packed=False unpacks them for any loader."""
        if packed and saving.has_packed(self):
            return saving.save_packed(self, self._own().save_pretrained, save_directory, arguments, keywords)
        return self._own().save_pretrained(save_directory, *arguments, **keywords)


def take_over(model: Any, skipped: set[Any], step: bool, quiet: bool) -> list[str]:
    """Returns the report's notes."""
    attention.take_over(model, skipped)
    outermost = next((own for own in model.modules() if isinstance(own, PreTrainedModel) and own.can_generate()), None)
    if outermost is None:
        return []
    if not isinstance(outermost, Accelerated):
        become(outermost, combined(Accelerated, outermost.__class__))
    outermost._shapecut_stepper = Stepper(step, quiet)
    return [] if quiet else [outermost._shapecut_stepper.summary(outermost)]
