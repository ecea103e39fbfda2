"""Shows that something long is going on."""

import io
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float | None], None]
"""Takes what is being done, and the share of it that is done, if that is known."""

_SILENT_SECONDS = 3.0
_SECONDS_BETWEEN_LOG_LINES = 30.0


@contextmanager
def console_progress(silent_seconds: float | None = None) -> Iterator[Progress]:
    """One line on what is now standard error, once the work has taken a while. It is wiped at the end.

    A file or a pipe cannot wipe. It gets a line for each step, and seldom one for a new figure.
    """
    stream, widest, shown = sys.stderr, 0, ""
    start = next_line = time.monotonic() + (_SILENT_SECONDS if silent_seconds is None else silent_seconds)

    def show(text: str, _share: float | None) -> None:
        nonlocal widest, shown
        if text != shown and time.monotonic() > start:
            widest, shown = max(widest, len(text)), text
            print(f"\r{text:{widest}}", end="", file=stream, flush=True)

    def log(text: str, _share: float | None) -> None:
        nonlocal shown, next_line
        step, now = re.sub(r"[\d,.]+", "", text), time.monotonic()
        if now > (next_line if step == shown else start):
            shown, next_line = step, now + _SECONDS_BETWEEN_LOG_LINES
            print(text, file=stream, flush=True)

    try:
        # A notebook's stream is no terminal either, but it is not a file, and it can wipe.
        yield log if isinstance(stream, io.TextIOWrapper) and not stream.isatty() else show
    finally:
        if widest:
            print(f"\r{'':{widest}}\r", end="", file=stream, flush=True)
