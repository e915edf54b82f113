"""The general kernels that the library has not built in, which the tool makes when they are first needed."""

import contextlib
import re
import tempfile
from pathlib import Path

from ._devices import Device
from ._specialise import Work, is_current, pack_path
from ._tuning import ask_tool

# A product gets the kernels of all its fusions at once. Otherwise a slower one that takes them all would hide the need.
ALL_FUSIONS = ["--set", "norm=none,rms", "--set", "glu=none,silu", "--set", "rounding=once,stepwise"]


def _build(device: Device, arguments: list[str]) -> bytes:
    """The pack, or nothing if the library lacks nothing."""
    with tempfile.TemporaryDirectory(prefix="shapecut-") as folder:
        pack = Path(folder, "supplement.pack")
        only_lacking = ["--supplement"] if device.has_builtin_kernels else []
        ask_tool(["build", *arguments, *only_lacking, "--device", device.runtime_name, "-o", str(pack)])
        return pack.read_bytes() if pack.exists() else b""


def _add(device: Device, contents: bytes) -> bool:
    if not contents or any(contents == each.contents for each in device.packs):
        return False
    device.add_contents(contents)
    return True


def supplement(device: Device, arguments: list[str], identity: str | None = None) -> bool:
    """Adds to the device what the library lacks for these problems, and says whether that was anything new.

    The answer is kept for later processes, under `identity` if the arguments name a temporary folder.
    """
    work = Work("supplement", identity or repr(arguments), arguments)
    with contextlib.suppress(OSError, RuntimeError):  # a file that is damaged is made again
        if is_current(kept := pack_path(device, work)):
            return _add(device, kept.read_bytes())
    contents = _build(device, arguments)
    with contextlib.suppress(OSError):  # it only saves time
        kept = pack_path(device, work)
        with tempfile.NamedTemporaryFile(dir=kept.parent, delete=False) as file:
            file.write(contents)
        Path(file.name).replace(kept)
    return _add(device, contents)


def supplement_after(device: Device, error: NotImplementedError) -> bool:
    """The runtime's error spells out the problem for which it has no kernel."""
    found = re.search(r"make one with 'shapecut build .*\"(.*)\"'", str(error))
    if not found:
        return False
    problem = found[1]
    products = [re.sub(r" out=\w+", "", problem), *ALL_FUSIONS]
    try:
        return supplement(device, products if problem.startswith("linear ") else [problem])
    except ValueError as refusal:
        error.args = (f"{error}; the tool says: {refusal}",)
        return False
