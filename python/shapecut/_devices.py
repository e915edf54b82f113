"""A context for each device, and what steers its choice of kernels."""

from __future__ import annotations

import os
import re
import sys
import threading
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from . import _native
from ._views import Arguments

MOST_REMEMBERED = 8192
NO_BUILTIN_KERNELS = (
    "shapecut was built with no kernels for {}, so each is compiled when it is first needed. That takes NVRTC "
    "(pip install nvidia-cuda-nvrtc-cu12), or clang for an AMD GPU. Install shapecut again after it to build them in."
)


class Selection(threading.local):
    overrides: tuple[str, ...] = ()


selection = Selection()
# Plans, and checked calls that hold plans. Every key has the overrides under which its value was made.
remembered: dict[Hashable, Any] = {}
_devices: dict[str, Device] = {}
_opening = threading.Lock()
os.register_at_fork(before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release)


def remember(key: Hashable, value: Any) -> Any:
    if len(remembered) >= MOST_REMEMBERED:
        remembered.clear()
    remembered[key] = value
    return value


class Pack(NamedTuple):
    contents: bytes  # kept, since the file may be gone when a graph's own context needs it
    is_cached: bool  # `tune` made it, as opposed to one that the user chose


def _gpu_driver() -> str:
    """ROCm's PyTorch calls AMD's GPUs "cuda" too, and the machine may have both vendors'."""
    version = getattr(sys.modules.get("torch"), "version", None)
    return "hip" if getattr(version, "hip", None) else "cuda" if getattr(version, "cuda", None) else "gpu"


class Device:
    def __init__(self, name: str) -> None:
        self.name = name
        self.index = -1 if name == "cpu" else int(name.partition(":")[2])
        self.runtime_name = name.replace("cuda", _gpu_driver())
        self.context = _native.open(self.runtime_name)
        self.has_builtin_kernels = "No kernel at all" not in _native.explain(self.context, "argmax n=8 dtype=f32")
        if not self.has_builtin_kernels:
            warnings.warn(NO_BUILTIN_KERNELS.format(_native.device_name(self.context)), RuntimeWarning, stacklevel=2)
        self.packs: list[Pack] = []
        for pack in sorted(self.pack_folder().glob("*.pack"), key=lambda path: path.lstat().st_mtime):
            try:
                self.add_pack(pack)
            except (RuntimeError, OSError) as error:
                warnings.warn(f"{error}; delete that file, or tune again", RuntimeWarning, stacklevel=2)

    def add_pack(self, path: Path) -> None:
        _native.add_pack(self.context, bytes(path))
        self.packs.append(Pack(path.read_bytes(), path.parent == self.pack_folder()))

    def add_contents(self, contents: bytes) -> None:
        _native.add_pack_bytes(self.context, contents)
        self.packs.append(Pack(contents, is_cached=False))
        remembered.clear()

    def pack_folder(self) -> Path:
        """Where `tune` keeps its packs for this model of device."""
        root = os.environ.get("SHAPECUT_CACHE") or Path(
            os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "shapecut"
        )
        return Path(root, "packs", _native.version, re.sub(r"\W+", "-", _native.device_name(self.context)))

    def plan(self, problem: str, arguments: Arguments | None = None) -> _native.Plan:
        """Keys that the problem leaves out are taken from the types and shapes of the operands."""
        arguments = arguments or {}
        forms = [(name, value[1:3]) for name, value in arguments.items() if isinstance(value, tuple)]
        key = (selection.overrides, self.name, problem, *forms)
        plan: _native.Plan = remembered.get(key) or remember(key, self._new_plan(problem, arguments))
        return plan

    def _new_plan(self, problem: str, arguments: Arguments) -> _native.Plan:
        try:
            return _native.plan(self.context, problem, arguments)
        except NotImplementedError as error:
            from ._supplement import supplement_after

            if not supplement_after(self, error):
                raise
        return _native.plan(self.context, problem, arguments)

    def launch(self, problem: str, arguments: Arguments) -> None:
        """Runs any op on the current stream."""
        _native.run(self.plan(problem, arguments), self.stream(), arguments)

    def stream(self) -> int:
        """PyTorch's current stream, or the default one in a process without PyTorch."""
        if self.index < 0 or (torch := gpu_torch()) is None:
            return 0
        stream: int = torch._C._cuda_getCurrentRawStream(self.index)
        return stream


def gpu_torch() -> Any:
    """PyTorch, if the process uses it on a GPU."""
    torch = sys.modules.get("torch")
    return torch if torch is not None and torch.cuda.is_initialized() else None


def is_capturing(device: Device) -> bool:
    torch = gpu_torch() if device.index >= 0 else None
    return torch is not None and bool(torch.cuda.is_current_stream_capturing())


def find_device(device: object) -> Device:
    name = str(device)
    if name in _devices:
        return _devices[name]
    if name == "cuda":
        torch = gpu_torch()
        return find_device(f"cuda:{torch.cuda.current_device() if torch else 0}")
    if not re.fullmatch(r"cpu|cuda:(0|[1-9]\d*)", name):
        raise NotImplementedError(f"the device is '{name}', but shapecut runs on cpu, cuda and cuda:N")
    with _opening:
        if name not in _devices:
            _devices[name] = Device(name)
    return _devices[name]


def explain(problem: str, device: object = "cuda") -> str:
    """Says which kernel serves a problem such as "linear n=4096 k=4096 batch=1 dtype=bf16", and why no other does."""
    return _native.explain(find_device(device).context, problem)


@contextmanager
def override(overrides: str) -> Iterator[None]:
    """Forces kernels on this thread's calls: `with override("linear: dot"): ...`."""
    outer = selection.overrides
    _native.push_overrides(overrides)
    selection.overrides = (*outer, overrides)
    try:
        yield
    finally:
        selection.overrides = outer
        _native.pop_overrides()


@contextmanager
def only_overrides(overrides: tuple[str, ...]) -> Iterator[None]:
    """Puts an earlier value of `selection.overrides` in place of the present one."""

    def replace(new: tuple[str, ...]) -> None:
        for _ in selection.overrides:
            _native.pop_overrides()
        for each in new:
            _native.push_overrides(each)
        selection.overrides = new

    present = selection.overrides
    replace(overrides)
    try:
        yield
    finally:
        replace(present)


def load_pack(path: str | os.PathLike[str], device: object = "cuda") -> None:
    """Adds the kernels of a pack for the calls from now on. A pack is executable code."""
    find_device(device).add_pack(Path(os.fsdecode(path)))
    remembered.clear()
