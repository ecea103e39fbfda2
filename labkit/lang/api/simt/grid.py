"""`ti.simt.grid`: all the threads of a loop."""

from labkit.lang.api.simt import _emit


def memfence() -> None:
    """All blocks see this thread's earlier writes before its later ones. It waits for no thread."""
    _emit.fence("grid.memfence", "grid")
