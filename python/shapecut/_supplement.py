"""The general kernels that the library has not built in, which the tool makes when they are first needed."""

import re
import tempfile
from pathlib import Path

from ._devices import Device, load_pack
from ._tuning import ask_tool

# A product gets the kernels of all its fusions at once. Otherwise a slower one that takes them all would hide the need.
ALL_FUSIONS = ["--set", "norm=none,rms", "--set", "glu=none,silu", "--set", "rounding=once,stepwise"]


def supplement(device: Device, arguments: list[str]) -> bool:
    """Adds to the device what the library lacks for these problems, and says whether that was anything new."""
    with tempfile.TemporaryDirectory(prefix="shapecut-") as folder:
        pack = Path(folder, "supplement.pack")
        only_lacking = ["--supplement"] if device.has_builtin_kernels else []
        ask_tool(["build", *arguments, *only_lacking, "--device", device.runtime_name, "-o", str(pack)])
        if not pack.exists() or any(pack.read_bytes() == each.contents for each in device.packs):
            return False
        load_pack(pack, device.name)
    return True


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
