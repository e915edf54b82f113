"""Kernels for the exact problems of a graph or a step: made by the tool, cached, and kept in their own context.

A graph's kernels may have been chosen by the time of its whole cycle. In the device's shared context they would also
serve single calls, and other graphs, for which they are not the best.
"""

from __future__ import annotations

import hashlib
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from . import _native
from ._devices import Device
from ._tuning import TOOL, ask_tool, limit_arguments, run_tool

TEMPLATES = TOOL.parent.parent / "share" / "shapecut" / "templates"
MOST_PROBLEMS = 256  # of a sequence, for the tool
MOST_LAUNCHES = 4096  # that fit on a command line

# Contexts stay open, since a CUDA graph that captured their kernels may outlive our graph.
_contexts: dict[tuple[object, ...], _native.Context] = {}
_without_compiler: set[str] = set()


class Work(NamedTuple):
    """What one pack is made for."""

    kind: str  # "graph" or "step"
    identity: str  # works with the same one may share a pack
    arguments: list[str]  # that name its problems for the tool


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


def pack_path(device: Device, work: Work) -> Path:
    folder = device.pack_folder() / f"{work.kind}s"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{hashlib.sha256(work.identity.encode()).hexdigest()[:16]}.pack"


def _pack_options(device: Device, pack: Path) -> list[str]:
    return ["--device", device.runtime_name, "--no-general", "-o", str(pack)]


def _database() -> Path:
    """Where the tool keeps the user's tunings."""
    root = os.environ.get("XDG_DATA_HOME", "")
    return Path(root if os.path.isabs(root) else os.path.expanduser("~/.local/share"), "shapecut", "tunings.db")


def is_current(pack: Path) -> bool:
    sources = [path for path in (TOOL, _database()) if path.exists()]
    return pack.exists() and all(path.stat().st_mtime_ns <= pack.stat().st_mtime_ns for path in sources)


def _build(device: Device, work: Work, pack: Path) -> None:
    """The tool writes a pack by renaming, so no other process loads half of one."""
    tunings = ["--db", str(_database())] if _database().exists() else []
    ask_tool(["build", *work.arguments, *tunings, *_pack_options(device, pack)])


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


def _specialised_context(device: Device, work: Work) -> _native.Context:
    pack = pack_path(device, work)
    if is_current(pack):
        try:
            return _context_with(device, pack, takes_precedence=False)
        except RuntimeError:
            pass  # it is damaged, and is made again
    _build(device, work, pack)
    return _context_with(device, pack, takes_precedence=False)


def specialise(device: Device, work: Work) -> _native.Context | None:
    """A context with tuned, borrowed or default kernels for the work; None, with a warning, if that fails."""
    if not work.arguments or device.name in _without_compiler:
        return None
    try:
        return _specialised_context(device, work)
    except (RuntimeError, ValueError, OSError) as error:
        if "there is no compiler" in str(error):
            _without_compiler.add(device.name)
        advice = "SHAPECUT_SPECIALISE=0 turns this off"
        message = f"a {work.kind}'s kernels could not be specialised, so it may run slower ({advice}): {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        return None


def tune(device: Device, work: Work, budget: float | None, trials: int | None) -> _native.Context:
    """Gives a context with the winners."""
    pack = pack_path(device, work)
    run_tool(["tune", *work.arguments, *_pack_options(device, pack), *limit_arguments(budget, trials)])
    return _context_with(device, pack, takes_precedence=True)


def graph_work(launches: Sequence[str]) -> Work:
    known = [problem for problem in launches if _has_templates(problem)]
    return Work("graph", repr(known), [*known, "--sequence"] if known and _is_a_sequence(known) else sorted(set(known)))


def check_tunable(launches: Sequence[str]) -> None:
    known = [problem for problem in launches if _has_templates(problem)]
    if not known:
        raise ValueError("the graph has no op that the tool can tune")
    if not _is_a_sequence(known):
        raise ValueError(f"a graph to tune has at most {MOST_LAUNCHES} launches of {MOST_PROBLEMS} distinct problems")
    if unknown := sorted(set(launches) - set(known)):
        message = f"the graph is tuned without these, whose templates are a plug-in's: {'; '.join(unknown)}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
