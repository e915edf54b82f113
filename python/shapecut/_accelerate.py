"""What `accelerate` does to a model, in order."""

import sys
from typing import Any, NamedTuple

import torch

from ._mixes import Formats
from ._report import bytes_of, report
from ._surgery import Surgery

LEAST_TRANSFORMERS = 5


class Options(NamedTuple):
    weights: str | None
    skip: list[str]
    max_batch: int
    step: bool
    quiet: bool


def _adapt_transformers(model: Any, surgery: Surgery, options: Options) -> list[str]:
    """Returns the report's notes on it."""
    transformers = sys.modules.get("transformers")
    if transformers is None or not any(isinstance(each, transformers.PreTrainedModel) for each in model.modules()):
        return []
    if int(transformers.__version__.partition(".")[0]) < LEAST_TRANSFORMERS:
        return [f"generate and attention run the model's own code, as they need Transformers {LEAST_TRANSFORMERS}"]
    from ._transformers.generating import take_over

    return take_over(model, surgery.skipped, options.step, options.quiet)


def change_model(model: Any, options: Options) -> None:
    """Every refusal comes before the first change."""
    bytes_before, formats = bytes_of(model), None if options.weights is None else Formats(options.weights, model)
    surgery = Surgery(model, formats, options.skip)
    surgery.run(options.max_batch, options.quiet)
    notes = _adapt_transformers(model, surgery, options)  # while the GPU still quantises
    surgery.settle()
    if formats and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    report(model, surgery.reasons, notes, bytes_before, formats is not None, options.quiet)
