"""Shows that something long is going on."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float | None], None]
"""Takes what is being done, and the share of it that is done, if that is known."""

_SILENT_SECONDS = 3.0


@contextmanager
def console_progress(silent_seconds: float | None = None) -> Iterator[Progress]:
    """One line on what is now standard error, once the work has taken a while. It is wiped at the end."""
    stream, widest, shown = sys.stderr, 0, ""
    start = time.monotonic() + (_SILENT_SECONDS if silent_seconds is None else silent_seconds)

    def show(text: str, _share: float | None) -> None:
        nonlocal widest, shown
        if text != shown and time.monotonic() > start:
            widest, shown = max(widest, len(text)), text
            print(f"\r{text:{widest}}", end="", file=stream, flush=True)

    try:
        yield show
    finally:
        if widest:
            print(f"\r{'':{widest}}\r", end="", file=stream, flush=True)
