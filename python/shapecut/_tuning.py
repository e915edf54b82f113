"""Tunes with the tool, and keeps the pack where every later process of this user looks."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ._devices import find_device, load_pack
from ._nvrtc import tool_environment

TOOL = Path(__file__).resolve().parent / "bin" / "shapecut"
BAD_INPUT = 2
WHOLE = ["--shard", "1/1"]  # or in a Slurm job array, the tool would tune only its part


def _problem_arguments(source: Any) -> list[str]:
    if hasattr(source, "named_modules"):
        from ._problems import problems_of

        return problems_of(source)
    if isinstance(source, str) and source.startswith("linear "):
        return [source]
    if isinstance(source, str | os.PathLike):
        path = os.path.abspath(source)
        return ["--shapes" if path.lower().endswith((".csv", ".tsv")) else "--model", path]
    return [shape if isinstance(shape, str) else _spell(*shape) for shape in source]


def _spell(n: int, k: int) -> str:
    return f"linear n={n} k={k} dtype=bf16"


def limit_arguments(budget: float | None, trials: int | None) -> list[str]:
    arguments = [] if budget is None else ["--budget", f"{budget}s"]
    return arguments if trials is None else [*arguments, "--trials", str(trials)]


def tune(
    model_or_shapes: Any,
    /,
    *,
    batch: int | str | Iterable[int] | None = None,
    budget: float | None = None,
    trials: int | None = None,
    device: object = "cuda",
    **keys: object,
) -> Path:
    """Finds the fastest kernels, for this process and for the user's later ones. Returns the path of their pack.

    It takes a PyTorch model, the path of a model or of a shape list, a problem, or a list of problems or of (n, k).
    Of a model whose `generate` runs our step it tunes that step, unless there are `keys`.
    `budget` is in seconds, and `trials` is for each problem. `keys` change every problem: dtype="f16".
    """
    batches = [batch] if isinstance(batch, str) or not isinstance(batch, Iterable) else list(batch)
    sizes = None if batch is None else ",".join(map(str, batches))
    stepper = getattr(model_or_shapes, "_shapecut_stepper", None)
    if stepper is not None and not keys and stepper.why_not(model_or_shapes) is None:
        return Path(stepper.tune(model_or_shapes, sizes or "1", limit_arguments(budget, trials)))
    arguments = _problem_arguments(model_or_shapes)
    if not arguments:
        raise ValueError("there is no product to tune")
    if sizes is not None:
        keys["batch"] = sizes
    for key, value in sorted(keys.items()):
        arguments += ["--set", f"{key}={value}"]
    target = find_device(device)
    pack = target.pack_folder() / f"{hashlib.sha256(repr(arguments).encode()).hexdigest()[:16]}.pack"
    arguments += limit_arguments(budget, trials)
    pack.parent.mkdir(parents=True, exist_ok=True)
    # The pack appears by rename, so that no other process loads half of it.
    with tempfile.TemporaryDirectory(dir=pack.parent) as folder:
        made = Path(folder, pack.name)
        run_tool(["tune", *arguments, *WHOLE, "--device", target.runtime_name, "-o", str(made)])
        made.replace(pack)
    load_pack(pack, target.name)
    return pack


def run_tool(arguments: list[str]) -> None:
    """Passes on what the tool says as it goes, and raises with its last lines if it fails."""
    lines = []
    with subprocess.Popen(
        [TOOL, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=tool_environment()
    ) as tool:
        for line in tool.stdout or ():
            sys.stderr.write(line)
            lines.append(line)
    if tool.returncode:
        raise _error(tool.returncode, "".join(lines[-10:]))


def ask_tool(arguments: list[str]) -> tuple[str, list[str]]:
    """Runs the tool in silence, and gives its output and its notes."""
    result = subprocess.run(
        [TOOL, *arguments], capture_output=True, text=True, errors="replace", env=tool_environment()
    )
    notes = [line.removeprefix("shapecut: ") for line in result.stderr.splitlines()]
    if result.returncode:
        raise _error(result.returncode, "\n".join(notes))
    return result.stdout, notes


def _error(status: int, message: str) -> Exception:
    return (ValueError if status == BAD_INPUT else RuntimeError)(message.strip())
