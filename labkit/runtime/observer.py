"""Lets the lab watch launches and writes, in the thread that asks."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from labkit.runtime.context import setting

if TYPE_CHECKING:
    from labkit.runtime.cuda.arrays import Array
    from labkit.runtime.program import Program
    from labkit.runtime.storage.memory import Storage


class Observer:
    """Override what you need."""

    def allocated(self, storage: "Storage") -> None:
        """A tree has got its memory."""

    def before_write(self, target: "Storage | Array") -> None:
        """A kernel or Python is about to write to a tree, or a kernel to an array argument."""

    def before_launch(
        self, program: "Program", arrays: Sequence["Storage | Array"], written: Sequence["Storage | Array"]
    ) -> None:
        """`arrays` are the array arguments, an ndarray as its tree. The kernel may change `written`."""
        for target in written:
            self.before_write(target)

    def launched(self, program: "Program", seconds: float) -> None:
        """A launch has finished without an error. `seconds` leaves out compiling and `before_write`.

        On a GPU it is the time between two device events.
        """


active: ContextVar[Observer | None] = ContextVar("labkit_observer", default=None)


def observing(observer: Observer | None) -> AbstractContextManager[None]:
    return setting(active, observer)
