"""Compares logits with Transformers' f32 run, beside the error of its own 16-bit run.

A router's choice jumps where two experts tie. So the 16-bit run is given the experts of the f32 run, and a tie that is
closer than 16-bit rounding moves the router's logits may go either way.
"""

from unittest import mock

import numpy as np
from small_models import load
from torch_support import torch


def _run(model, prompt, swaps=(), given=None):
    """The logits, and each layer's router logits and experts. At a swap, the runner-up is taken instead."""
    chosen, merits = [], []

    def topk(scores, k, dim):
        merits.append(scores.float() if scores.min() < 0 else scores.float().log())  # most routers rank probabilities
        ranked = scores.argsort(dim=dim, descending=True, stable=True)
        for position in (position for position, layer in swaps if layer == len(chosen)):
            ranked[position, k - 1] = ranked[position, k]
        chosen.append(given[len(chosen)] if given else ranked[:, :k])
        return scores.gather(dim, chosen[-1]), chosen[-1]

    with torch.no_grad(), mock.patch("torch.topk", topk):
        output = model(torch.tensor([prompt]))
    return output.logits[0].float().numpy(), merits and torch.stack(merits), chosen


class Judge:
    def __init__(self, folder, dtype=torch.bfloat16):
        self.exact, self.rounded = load(folder, torch.float32), load(folder, dtype)

    def _nearest_exact(self, logits, prompt, positions):
        swaps, best = [], _run(self.exact, prompt)
        if not best[2]:
            return best
        rounded = _run(self.rounded, prompt, given=best[2])
        rounding, k = (rounded[1] - best[1]).abs().max(), best[2][0].shape[1]
        enough = np.linalg.norm((rounded[0] - best[0])[positions])
        for position, layer in np.ndindex(len(prompt), len(best[2])):
            if np.linalg.norm(best[0][positions] - logits) < enough:
                break
            last, next_best = best[1][layer, position].sort(descending=True).values[k - 1 : k + 1]
            if last - next_best < rounding:
                other = _run(self.exact, prompt, [*swaps, (position, layer)])
                if np.linalg.norm(other[0][positions] - logits) < np.linalg.norm(best[0][positions] - logits):
                    swaps, best = [*swaps, (position, layer)], other
        return best

    def ratio(self, logits, prompts, positions=slice(None)):
        """The error of `logits`, which are for those positions of each prompt, over that of Transformers."""
        ours, theirs = [], []
        counts = [len(prompt[positions]) for prompt in prompts]
        assert logits.shape == (sum(counts), self.exact.config.vocab_size)
        for own, prompt in zip(np.split(logits, np.cumsum(counts)[:-1]), prompts, strict=True):
            exact, _, chosen = self._nearest_exact(own, prompt, positions)
            ours.append(own - exact[positions])
            theirs.append(_run(self.rounded, prompt, given=chosen)[0][positions] - exact[positions])
        return np.linalg.norm(np.concatenate(ours)) / np.linalg.norm(np.concatenate(theirs))
