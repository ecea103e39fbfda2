"""Shows that something long is going on."""

import io
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from labkit.base.ipython import running_shell

Progress = Callable[[str, float | None], None]
"""Takes what is being done, and the share of it that is done, if that is known."""

_SILENT_SECONDS = 3.0
_SECONDS_BETWEEN_LOG_LINES = 30.0


@contextmanager
def console_progress(silent_seconds: float | None = None) -> Iterator[Progress]:
    """One line on what is now standard error, once the work has taken a while. It is wiped at the end.

    A file or a pipe cannot wipe. It gets a line for each step, and seldom one for a new figure.
    A notebook would save wiped text too, so it gets an output that is replaced, and at the end emptied.
    """
    stream, widest, shown = sys.stderr, 0, ""
    start = next_line = time.monotonic() + (_SILENT_SECONDS if silent_seconds is None else silent_seconds)

    def overwrite(text: str) -> None:
        print(f"\r{text:{widest}}", end="" if text else "\r", file=stream, flush=True)

    draw = _notebook_line() if type(stream).__module__.startswith("ipykernel") else overwrite

    def show(text: str, _share: float | None) -> None:
        nonlocal widest, shown
        if text != shown and time.monotonic() > start:
            widest, shown = max(widest, len(text)), text
            draw(text)

    def log(text: str, _share: float | None) -> None:
        nonlocal shown, next_line
        step, now = re.sub(r"[\d,.]+", "", text), time.monotonic()
        if now > (next_line if step == shown else start):
            shown, next_line = step, now + _SECONDS_BETWEEN_LOG_LINES
            print(text, file=stream, flush=True)

    try:
        yield log if isinstance(stream, io.TextIOWrapper) and not stream.isatty() else show
    finally:
        if widest:
            draw("")


def _notebook_line() -> Callable[[str], None]:
    # Taken now, because the work may capture what it displays.
    publisher, name, is_shown = running_shell().display_pub, os.urandom(16).hex(), False

    def draw(text: str) -> None:
        nonlocal is_shown
        publisher.publish(
            {"text/plain": text} if text else {}, transient={"display_id": name}, update=is_shown
        )
        is_shown = True

    return draw
