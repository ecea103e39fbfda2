"""Saves mutable objects, and later puts their contents back in place."""

import collections
import contextlib
import operator
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.profiling.sandbox.chunks import Budget, Copy
from labkit.profiling.sandbox.pages import Span, occupied
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import Array, DeviceArray, byte_range, download
from labkit.runtime.storage.memory import Storage, require

ABSENT = object()
CONTAINERS = (list, set, collections.deque)


class Part:
    """A piece of state inside `owner`. Parts with equal keys are the same piece."""

    def __init__(self, owner: Any, name: str = "") -> None:
        self.owner, self.name = owner, name

    @property
    def key(self) -> object:
        return type(self), id(self.owner), self.name

    def read(self) -> Any:
        raise NotImplementedError

    def save(self, budget: Budget) -> Any:
        """As `read`.

        If the contents exceed the budget, it may return checksums, which only `holds` can use.
        """
        return self.read()

    def can_write(self, saved: Any) -> bool:
        return True

    def write(self, saved: Any) -> None:
        raise NotImplementedError

    def holds(self, saved: Any) -> bool:
        return self.read() is saved


class Binding(Part):
    """What one name of a namespace is bound to, if anything."""

    def read(self) -> Any:
        return self.owner.get(self.name, ABSENT)

    def write(self, saved: Any) -> None:
        if saved is ABSENT:
            self.owner.pop(self.name, None)
        else:
            self.owner[self.name] = saved


class Attribute(Part):
    def read(self) -> Any:
        with contextlib.suppress(ValueError):  # An empty closure cell.
            return getattr(self.owner, self.name, ABSENT)
        return ABSENT

    def write(self, saved: Any) -> None:
        if self.holds(saved):
            return
        if saved is ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, saved)


class Entries(Part):
    """The keys and values of a dict."""

    def read(self) -> Any:
        return dict(self.owner)

    def write(self, saved: Any) -> None:
        # No `clear` here: the dict may be a namespace that other code is reading.
        for key in self.owner.keys() - saved.keys():
            del self.owner[key]
        for key, value in saved.items():
            self.owner[key] = value
        if not are_identical(self.owner, saved):
            for key in saved:
                self.owner[key] = self.owner.pop(key)

    def holds(self, saved: Any) -> bool:
        return are_identical(self.owner, saved) and are_identical(self.owner.values(), saved.values())


class Items(Part):
    """The items of one of `CONTAINERS`."""

    def read(self) -> Any:
        return list(self.owner)

    def write(self, saved: Any) -> None:
        if isinstance(self.owner, list):
            self.owner[:] = saved
        else:
            self.owner.clear()
            (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(saved)

    def holds(self, saved: Any) -> bool:
        return are_identical(self.owner, saved)


class Bytes(Part):
    """The contents of a `bytearray` or an `array.array`, which may change their length."""

    def read(self) -> Any:
        return self.owner[:]

    def write(self, saved: Any) -> None:
        self.owner[:] = saved

    def holds(self, saved: Any) -> bool:
        return bytes(self.owner) == bytes(saved)


class Buffer(Part):
    """The bytes of any other object that lends them out for writing, such as a `ctypes` array."""

    def read(self) -> Any:
        with memoryview(self.owner) as view:
            return Elements(np.frombuffer(view, np.uint8)).read()

    def write(self, saved: Any) -> None:
        with contextlib.suppress(ValueError), memoryview(self.owner) as view:  # It may have been closed.
            Elements(np.frombuffer(view, np.uint8)).write(saved)

    def holds(self, saved: Any) -> bool:
        with contextlib.suppress(ValueError), memoryview(self.owner) as view:
            return Elements(np.frombuffer(view, np.uint8)).holds(saved)
        return True


class Stream(Part):
    """The contents and the position of an `io.StringIO` or an `io.BytesIO`."""

    def read(self) -> Any:
        return None if self.owner.closed else (self.owner.getvalue(), self.owner.tell())

    def write(self, saved: Any) -> None:
        if saved and not self.holds(saved):
            self.owner.seek(0)
            self.owner.truncate()
            self.owner.write(saved[0])
            self.owner.seek(saved[1])

    def holds(self, saved: Any) -> bool:
        return self.read() in (saved, None)


class Elements(Part):
    """The elements of a NumPy array."""

    def _view(self) -> NDArray[Any]:
        """The array with its axes in memory order."""
        array = np.atleast_1d(self.owner.view(np.ndarray))
        return array.transpose(np.argsort([-abs(step) for step in array.strides], kind="stable"))

    def read(self) -> Any:
        return self.save(Budget())

    def save(self, budget: Budget) -> Any:
        return self._view().copy() if self.owner.dtype.hasobject else Copy(self._view(), budget)

    def can_write(self, saved: Any) -> bool:
        return not isinstance(saved, Copy) or saved.whole

    def write(self, saved: Any) -> None:
        # Writing the same bytes to a mapped file would still make the system store them.
        if self.owner.flags.writeable and not (isinstance(self.owner, np.memmap) and self.holds(saved)):
            view = self._view()
            for box, values in saved.pieces() if isinstance(saved, Copy) else [(..., saved)]:
                view[box] = values

    def holds(self, saved: Any) -> bool:
        if isinstance(saved, Copy):
            return saved.equals(self._view())
        return are_identical(self._view().flat, saved.flat)


class DeviceElements(Part):
    """The elements of a `DeviceArray`."""

    @property
    def key(self) -> object:
        return type(self), byte_range(self.owner)

    def read(self) -> Any:
        require(len(byte_range(self.owner)), "the lab's copy of an array")
        return download(stream.current(), self.owner)

    def write(self, saved: Any) -> None:
        stream.current().write(byte_range(self.owner).start, saved)

    def holds(self, saved: Any) -> bool:
        return np.array_equal(self.read(), saved)


class Table(Part):
    """The contents of a pandas frame or series."""

    def read(self) -> Any:
        require(int(np.sum(self.owner.memory_usage())), "the lab's copy of a table")
        return self.owner.copy()

    def write(self, saved: Any) -> None:
        if not self.holds(saved):
            self.owner.__setstate__(saved.copy().__getstate__())

    def holds(self, saved: Any) -> bool:
        return bool(self.owner.equals(saved))


class Tree(Part):
    """The memory of an SNode tree, unless the tree has been destroyed. Untouched pages stay untouched."""

    def _views(self) -> dict[Span, NDArray[Any]]:
        """The occupied ranges. They are 32-bit words where possible, to share chunks with equal arrays."""
        memory = self.owner.for_reading()
        return {
            (start, stop): memory[start:stop].view(np.uint8 if (stop - start) % 4 else np.uint32)
            for start, stop in occupied(self.owner)
        }

    def read(self) -> Any:
        return self.save(Budget())

    def save(self, budget: Budget) -> Any:
        return (
            {span: Copy(view, budget) for span, view in self._views().items()} if self.owner.alive else None
        )

    def can_write(self, saved: Any) -> bool:
        return all(each.whole for each in (saved or {}).values())

    def write(self, saved: Any) -> None:
        if not self.owner.alive:
            return
        for start, stop in occupied(self.owner, ever=True):
            if (start, stop) not in saved:
                self.owner.copies.write(slice(start, stop), np.zeros(stop - start, np.uint8))
        for (start, _), contents in saved.items():
            for (within,), values in contents.pieces():
                first = start + within.start * values.itemsize
                self.owner.copies.write(slice(first, first + values.nbytes), values.view(np.uint8))

    def holds(self, saved: Any) -> bool:
        if not self.owner.alive:
            return True
        views = self._views()
        return views.keys() == saved.keys() and all(saved[at].equals(views[at]) for at in saved)


class RandomState(Part):
    """The state of a generator whose `get_state` and `set_state`, or `getstate` and `setstate`, give it."""

    def read(self) -> Any:
        return getattr(self.owner, f"get{self.name}")()

    def write(self, saved: Any) -> None:
        getattr(self.owner, f"set{self.name}")(saved)

    def holds(self, saved: Any) -> bool:
        return pickle.dumps(self.read()) == pickle.dumps(saved)


def part_for(target: Storage | Array | pd.DataFrame | pd.Series) -> Part:
    if isinstance(target, Storage):
        return Tree(target)
    if isinstance(target, DeviceArray):
        return DeviceElements(target)
    return Elements(target) if isinstance(target, np.ndarray) else Table(target)


class Snapshot:
    """Parts, each with the contents it had when it was added.

    Beyond its `budget`, it can still tell whether a large part has changed, but not restore it.
    """

    def __init__(self, parts: Iterable[Part] = (), budget: Budget | None = None) -> None:
        self._saved: dict[object, tuple[Part, Any]] = {}
        self._budget = budget or Budget()
        self.add(parts)

    def __iter__(self) -> Iterator[Part]:
        return (part for part, _ in self._saved.values())

    def items(self) -> Iterable[tuple[Part, Any]]:
        """Each part with its saved contents."""
        return self._saved.values()

    def lost(self) -> list[Part]:
        """The parts that it cannot restore."""
        return [part for part, saved in self._saved.values() if not part.can_write(saved)]

    def add(self, parts: Iterable[Part]) -> None:
        """Parts that are already here keep their older contents."""
        for part in parts:
            if part.key not in self._saved:
                self._saved[part.key] = part, part.save(self._budget)

    def discard(self, is_unwanted: Callable[[Part], bool]) -> None:
        self._saved = {key: entry for key, entry in self._saved.items() if not is_unwanted(entry[0])}

    def retake(self, parts: Iterable[Part]) -> None:
        """Saves the present contents of those parts that the snapshot already has."""
        self._saved |= {part.key: (part, part.read()) for part in parts if part.key in self._saved}

    def again(self, budget: Budget | None = None) -> "Snapshot":
        """The same parts as they are now. What has not changed is shared, not copied."""
        snapshot = Snapshot((), budget)
        for key, (part, saved) in self._saved.items():
            snapshot._saved[key] = part, saved if part.holds(saved) else part.save(snapshot._budget)
        return snapshot

    def holds(self, part: Part) -> bool:
        """Whether the part is here, and has not changed."""
        return part.key in self._saved and part.holds(self._saved[part.key][1])

    def changed(self) -> "Snapshot":
        """The saved contents of the parts that no longer hold them."""
        snapshot = Snapshot()
        snapshot._saved = {key: entry for key, entry in self._saved.items() if not self.holds(entry[0])}
        return snapshot

    def restore(self, *, trees: bool = True) -> None:
        """An interrupt is held back until everything is restored."""
        try:
            # Backwards, so that where two arrays overlap the older contents win.
            for part, saved in reversed(self._saved.values()):
                if (trees or not isinstance(part, Tree)) and part.can_write(saved):
                    part.write(saved)
        except KeyboardInterrupt:
            self.restore(trees=trees)
            raise


def are_identical(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))
