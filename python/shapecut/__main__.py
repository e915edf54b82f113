"""The `shapecut` command."""

import os
import signal
import sys

from ._nvrtc import tool_environment
from ._tuning import TOOL


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the tool would inherit that
    os.execve(TOOL, ["shapecut", *sys.argv[1:]], tool_environment())


if __name__ == "__main__":
    main()
