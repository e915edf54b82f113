"""Where NVIDIA's wheels, which PyTorch also installs, keep NVRTC. The build runs this file to ask the same."""

import os
import sys
import sysconfig
from pathlib import Path


def folders() -> list[str]:
    """The latest release comes first. pip hides the environment's own packages from sys.path during a build."""
    roots = dict.fromkeys([sysconfig.get_path("purelib"), *filter(None, sys.path)])
    found = [Path(root, "nvidia", wheel, "lib") for wheel in ("cu13", "cuda_nvrtc") for root in roots]
    return [str(folder) for folder in found if any(folder.glob("libnvrtc.so.*"))]


def tool_environment() -> dict[str, str]:
    """The process's environment, with those folders for the tool to search."""
    searched = [os.environ.get("SHAPECUT_NVRTC_PATH", ""), *folders()]
    return {**os.environ, "SHAPECUT_NVRTC_PATH": ":".join(filter(None, searched))}


if __name__ == "__main__":
    print(*folders(), sep=";", end="")
