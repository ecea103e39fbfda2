"""What the widgets need from the Jupyter kernel, whatever the front end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.getipython import get_ipython


def _kernel() -> Any:
    return getattr(get_ipython(), "kernel", None)


def running_cell_id() -> str | None:
    """The id of the cell that is running, if the front end has sent one."""
    metadata = kernel.get_parent().get("metadata", {}) if (kernel := _kernel()) else {}
    return metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")  # type: ignore[no-any-return]


@contextmanager
def interruptible() -> Iterator[None]:
    """Lets the interrupt button work on the kernel's event loop. Between cells the kernel ignores it."""
    ignore = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, ignore)


def on_main_thread(callback: Callable[..., None], *args: object) -> None:
    """Calls back on the thread that runs cells: at once if this is it, and otherwise when it is free.

    A front end may send widget messages to a subshell, which is another thread. A measurement there would
    share the cores with a cell, swallow that cell's output, and be deaf to interrupts.
    """
    kernel = _kernel()
    if kernel is None or threading.current_thread() is threading.main_thread():
        callback(*args)
    else:
        kernel.io_loop.add_callback(interruptible()(callback), *args)
