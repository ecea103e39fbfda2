"""Takes the checksums of a tape's launches as late as possible, and compares them before the gradients run.

A launch needs none until a write may reach a cell that its gradient will read. In a simulation whose steps
write new cells, that never happens.
"""

from collections.abc import Callable, Collection, Sequence

from labkit.base.errors import TaichiAssertionError, describe
from labkit.base.locks import new_lock
from labkit.base.scalars import Number
from labkit.compiler.autodiff.checks.audit import OVERWRITE_HINT, Checksum
from labkit.compiler.ir.places import base_name
from labkit.lang.ad.keys import Key, keys_of
from labkit.lang.ad.usage import ModeLaunch

Entry = ModeLaunch | Callable[[], object]
"""What a tape reverses: a launch, or a function to call."""

lock = new_lock()
"""Held while checksums are taken, which another thread does before it writes."""


class Checksums:
    """`taken` has the checksums of those `entries` that have any, and `random_keys` their keys, by time."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self.taken: dict[int, tuple[Number, ...]] = {}
        self.random_keys: dict[int, int] = {}

    def params_of(self, launch: ModeLaunch) -> Sequence[Number]:
        derivative, call, time = launch
        return (*call.params, self.random_keys[time]) if derivative.draws else call.params

    def take(self, start: int, keys: Collection[Key] | None = None) -> int:
        """Take those that the launches from this entry on lack, if they read these fields, or with None any.

        Returns the position after the last entry.
        """
        with lock:
            entries = self._entries[start:]
            for entry in entries:
                if isinstance(entry, tuple) and entry[2] not in self.taken:
                    derivative, call, time = entry
                    if derivative.sums and (keys is None or not derivative.audited.isdisjoint(keys)):
                        params = (*self.params_of(entry), 0, 0)
                        self.taken[time] = derivative.checking.launch(params, call.arrays)
        return start + len(entries)

    def compare(self, launch: ModeLaunch, position: int) -> None:
        """Raise if a cell that the launch's gradient needs has changed."""
        derivative, call, time = launch
        most_trips, *earlier = self.taken[time]
        _, *found = derivative.checking.launch((*self.params_of(launch), 0, most_trips), call.arrays)
        for covered, then, now in zip(derivative.sums, earlier, found, strict=True):
            if then != now:
                raise TaichiAssertionError(self._overwrite_message(launch, position, covered))

    def _overwrite_message(self, launch: ModeLaunch, position: int, covered: Checksum) -> str:
        derivative, call, _ = launch
        name, start = base_name(covered.places[0]), f"the gradient of `{derivative.name}` needs"
        if not covered.of_values:
            problem = f"{start} the cells of `{name}` that were active here, but they have changed"
            return describe(problem, covered.span, "activate the cells before this kernel runs")
        read = map(derivative.primal.keys.get, covered.places)
        keys = {key for each in read for key in keys_of(each, call.given)}
        writers = dict.fromkeys(
            write.where
            for later in self._entries[position:]
            if isinstance(later, tuple)
            for write in later[0].writes
            if write.span and not keys.isdisjoint(keys_of(write.key, later[1].given))
        )
        problem = f"{start} the values that this line read from `{name}`, but they were overwritten"
        return describe(
            f"{problem} (see {', '.join(writers)})" if writers else problem, covered.span, OVERWRITE_HINT
        )
