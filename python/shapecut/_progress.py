"""Shows on stderr that long work goes on."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")
SECONDS_APART = 3.0


def say(text: str) -> None:
    print(f"shapecut: {text}", file=sys.stderr, flush=True)


def counted(items: Collection[Item], text: str, quiet: bool) -> Iterator[Item]:
    """`text` has a place for how many are done, and one for their number. Short work says nothing."""
    last = time.monotonic()
    for done, item in enumerate(items):
        if not quiet and time.monotonic() - last >= SECONDS_APART:
            say(text.format(done, len(items)))
            last = time.monotonic()
        yield item
