"""Kernels for the exact problems of a graph: made by the tool, cached, and kept in a context of their own.

A graph's kernels may have been chosen by the time of its whole cycle. In the device's shared context they would also
serve single calls, and other graphs, for which they are not the best.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path

from . import _native
from ._devices import Device
from ._tuning import TOOL, limit_arguments, run_tool

TEMPLATES = TOOL.parent.parent / "share" / "shapecut" / "templates"
MOST_PROBLEMS = 256  # of a sequence, for the tool
MOST_LAUNCHES = 4096  # that fit on a command line

# Contexts stay open, since a CUDA graph that captured their kernels may outlive our graph.
_contexts: dict[tuple[object, ...], _native.Context] = {}
_without_compiler: set[str] = set()


def is_wanted(device: Device, choice: bool | None) -> bool:
    if choice is not None:
        return choice
    return device.index >= 0 and os.environ.get("SHAPECUT_SPECIALISE") != "0"


def _has_templates(problem: str) -> bool:
    """False for a plug-in's op or format, which Python knows only from a pack."""
    formats = re.findall(r" (?:dtype|weights|out)=(\w+)", problem)
    modules = [f"ops/{problem.split()[0]}.lua", *(f"formats/{name}.lua" for name in formats)]
    return all((TEMPLATES / module).exists() for module in modules)


def _is_a_sequence(launches: Sequence[str]) -> bool:
    return len(launches) <= MOST_LAUNCHES and len(set(launches)) <= MOST_PROBLEMS


def _pack_path(device: Device, launches: Sequence[str]) -> Path:
    folder = device.pack_folder() / "graphs"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{hashlib.sha256(repr(list(launches)).encode()).hexdigest()[:16]}.pack"


def _database() -> Path:
    """Where the tool keeps the user's tunings."""
    root = os.environ.get("XDG_DATA_HOME", "")
    return Path(root if os.path.isabs(root) else os.path.expanduser("~/.local/share"), "shapecut", "tunings.db")


def _is_current(pack: Path) -> bool:
    sources = [path for path in (TOOL, _database()) if path.exists()]
    return pack.exists() and all(path.stat().st_mtime_ns <= pack.stat().st_mtime_ns for path in sources)


def _build(device: Device, launches: Sequence[str], pack: Path) -> None:
    """The tool writes a pack by renaming, so no other process loads half of one."""
    problems = [*launches, "--sequence"] if _is_a_sequence(launches) else sorted(set(launches))
    tunings = ["--db", str(_database())] if _database().exists() else []
    command = [
        str(TOOL),
        "build",
        *problems,
        *tunings,
        "--device",
        device.runtime_name,
        "--no-general",
        "-o",
        str(pack),
    ]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise RuntimeError(result.stderr.strip().removeprefix("shapecut: "))


def _context_with(device: Device, pack: Path, takes_precedence: bool) -> _native.Context:
    """Among equal kernels the later pack wins, so the order says whether the user's own packs come first."""
    about = pack.stat()
    key = (device.name, pack, about.st_ino, about.st_mtime_ns, takes_precedence, len(device.packs))
    if key not in _contexts:
        first = [each for each in device.packs if takes_precedence or each.is_cached]
        last = [each for each in device.packs if each not in first]
        context = _native.open(device.runtime_name)
        for contents in [*(each.contents for each in first), pack.read_bytes(), *(each.contents for each in last)]:
            _native.add_pack_bytes(context, contents)
        _contexts[key] = context
    return _contexts[key]


def _specialised_context(device: Device, launches: Sequence[str]) -> _native.Context:
    pack = _pack_path(device, launches)
    if _is_current(pack):
        try:
            return _context_with(device, pack, takes_precedence=False)
        except RuntimeError:
            pass  # it is damaged, and is made again
    _build(device, launches, pack)
    return _context_with(device, pack, takes_precedence=False)


def specialise(device: Device, launches: Sequence[str]) -> _native.Context | None:
    """A context with tuned, borrowed or default kernels for these problems; None, with a warning, if that fails."""
    launches = [problem for problem in launches if _has_templates(problem)]
    if not launches or device.name in _without_compiler:
        return None
    try:
        return _specialised_context(device, launches)
    except (RuntimeError, OSError) as error:
        if "there is no compiler" in str(error):
            _without_compiler.add(device.name)
        advice = "SHAPECUT_SPECIALISE=0 turns this off"
        message = f"a graph's kernels could not be specialised, so it may run slower ({advice}): {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return None


def tune(device: Device, launches: Sequence[str], budget: float | None, trials: int | None) -> _native.Context:
    """Tunes the problems in sequence, and gives a context with the winners."""
    known = [problem for problem in launches if _has_templates(problem)]
    if not known:
        raise ValueError("the graph has no op that the tool can tune")
    if not _is_a_sequence(known):
        raise ValueError(f"a graph to tune has at most {MOST_LAUNCHES} launches of {MOST_PROBLEMS} distinct problems")
    if unknown := sorted(set(launches) - set(known)):
        message = f"the graph is tuned without these, whose templates are a plug-in's: {'; '.join(unknown)}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    pack = _pack_path(device, known)
    options = ["--sequence", "--device", device.runtime_name, "--no-general", "-o", str(pack)]
    run_tool(["tune", *known, *options, *limit_arguments(budget, trials)])
    return _context_with(device, pack, takes_precedence=True)
