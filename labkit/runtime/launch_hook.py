"""The one way to watch, time or replace launches: a hook in the current thread's workspace."""

from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from typing import Any, Literal

from labkit.base.scalars import Number
from labkit.runtime import workspace
from labkit.runtime.program import Launch, Memory, Program
from labkit.runtime.storage.memory import Storage

LaunchRunner = Callable[[Launch], tuple[Number, ...]]
"""Runs a launch on the host in its own way, as a counter does, and returns its results."""


class LaunchHook:
    """Override what you need. The kernels behind Python's own accesses to fields do not count as launches."""

    ignored: Container[Program] = frozenset()
    """Launches of these programs bypass the hook, and so cost no more than without it."""
    plans_for: Literal["cpu", "cuda", None] = None
    """In a `ti.fused` block, a hook gets each launch at once, or the calls planned for this back end."""

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        """Takes the place of each launch, and returns its results."""
        for target in launch.written:
            self.before_write(target)
        results = launch.run()
        self.launched(launch.program, launch.seconds)
        return results

    def launched(self, program: Program, seconds: float) -> None:
        """A launch has finished without an error."""

    def entered_fused_block(self, block: Any) -> None:
        """A `ti.fused` block has begun."""

    def allocated(self, storage: Storage) -> None:
        """A tree has got its memory."""

    def before_write(self, target: Memory) -> None:
        """A kernel or Python is about to write to a tree, or a kernel to an array argument."""


def observing(hook: LaunchHook | None) -> AbstractContextManager[None]:
    """Make this the calling thread's hook, inside the block."""
    return workspace.using(hook=hook)
