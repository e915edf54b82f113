"""Prints the host time of an eager shapecut.linear beside that of PyTorch's F.linear, on a GPU."""

import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

import shapecut

ROUNDS, CALLS = 20, 200


def microseconds(call: Callable[[torch.Tensor, torch.Tensor], object], x: torch.Tensor, w: torch.Tensor) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call(x, w)
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    x, w = (torch.randn(rows, 256, dtype=torch.bfloat16, device="cuda") for rows in (1, 256))
    for name, call in (("shapecut.linear", shapecut.linear), ("F.linear", F.linear)):
        print(f"{name}: {min(microseconds(call, x, w) for _ in range(ROUNDS)):.1f} us")


if __name__ == "__main__":
    main()
