"""Saves mutable objects, and later puts their contents back in place."""

import collections
import contextlib
import operator
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.profiling.pages import occupied
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import Array, DeviceArray, byte_range, download
from labkit.runtime.memory import Storage

_ABSENT = object()
CONTAINERS = (list, set, bytearray, collections.deque)


class Part:
    """A piece of state inside `owner`. Parts with equal keys are the same piece."""

    def __init__(self, owner: Any, name: str = "") -> None:
        self.owner, self.name = owner, name

    @property
    def key(self) -> object:
        return type(self), id(self.owner), self.name

    def read(self) -> Any:
        raise NotImplementedError

    def write(self, saved: Any) -> None:
        raise NotImplementedError

    def holds(self, saved: Any) -> bool:
        return self.read() is saved


class Binding(Part):
    """What one name of a namespace is bound to, if anything."""

    def read(self) -> Any:
        return self.owner.get(self.name, _ABSENT)

    def write(self, saved: Any) -> None:
        if saved is _ABSENT:
            self.owner.pop(self.name, None)
        else:
            self.owner[self.name] = saved


class Attribute(Part):
    def read(self) -> Any:
        with contextlib.suppress(ValueError):  # An empty closure cell.
            return getattr(self.owner, self.name, _ABSENT)
        return _ABSENT

    def write(self, saved: Any) -> None:
        if self.holds(saved):
            return
        if saved is _ABSENT:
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
        if not _identical(self.owner, saved):
            for key in saved:
                self.owner[key] = self.owner.pop(key)

    def holds(self, saved: Any) -> bool:
        return _identical(self.owner, saved) and _identical(self.owner.values(), saved.values())


class Items(Part):
    """The items of one of `CONTAINERS`."""

    def read(self) -> Any:
        return list(self.owner)

    def write(self, saved: Any) -> None:
        if isinstance(self.owner, list | bytearray):
            self.owner[:] = saved
        else:
            self.owner.clear()
            (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(saved)

    def holds(self, saved: Any) -> bool:
        return _identical(self.owner, saved)


class Elements(Part):
    """The elements of a NumPy array."""

    def read(self) -> Any:
        return self.owner.copy(order="K")

    def write(self, saved: Any) -> None:
        if self.owner.flags.writeable:
            self.owner[...] = saved

    def holds(self, saved: Any) -> bool:
        if self.owner.dtype.hasobject:
            return _identical(self.owner.flat, saved.flat)
        return np.array_equal(_bits(self.owner), _bits(saved))


class DeviceElements(Part):
    """The elements of a `DeviceArray`."""

    @property
    def key(self) -> object:
        return type(self), byte_range(self.owner)

    def read(self) -> Any:
        return download(stream.current(), self.owner)

    def write(self, saved: Any) -> None:
        stream.current().write(byte_range(self.owner).start, saved)

    def holds(self, saved: Any) -> bool:
        return np.array_equal(self.read(), saved)


class Table(Part):
    """The contents of a pandas frame or series."""

    def read(self) -> Any:
        return self.owner.copy()

    def write(self, saved: Any) -> None:
        if not self.holds(saved):
            self.owner.__setstate__(saved.copy().__getstate__())

    def holds(self, saved: Any) -> bool:
        return bool(self.owner.equals(saved))


class Tree(Part):
    """The memory of an SNode tree, unless the tree has been destroyed. Untouched pages stay untouched."""

    def _views(self) -> dict[tuple[int, int], NDArray[np.uint8]]:
        memory = self.owner.for_reading()
        return {span: memory[slice(*span)] for span in occupied(self.owner)}

    def read(self) -> Any:
        return {span: view.copy() for span, view in self._views().items()} if self.owner.alive else None

    def write(self, saved: Any) -> None:
        if self.owner.alive:
            for start, stop in occupied(self.owner, ever=True):
                if (start, stop) not in saved:
                    self.owner.copies.write(slice(start, stop), np.zeros(stop - start, np.uint8))
            for span, contents in saved.items():
                self.owner.copies.write(slice(*span), contents)

    def holds(self, saved: Any) -> bool:
        if not self.owner.alive:
            return True
        views = self._views()
        return views.keys() == saved.keys() and all(np.array_equal(views[at], saved[at]) for at in saved)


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
    """Parts, each with the contents it had when it was added."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self._saved: dict[object, tuple[Part, Any]] = {}
        self.add(parts)

    def __iter__(self) -> Iterator[Part]:
        return (part for part, _ in self._saved.values())

    def add(self, parts: Iterable[Part]) -> None:
        """Parts that are already here keep their older contents."""
        for part in parts:
            if part.key not in self._saved:
                self._saved[part.key] = part, part.read()

    def retake(self, parts: Iterable[Part]) -> None:
        """Those of the parts that are here get their present contents."""
        self._saved |= {part.key: (part, part.read()) for part in parts if part.key in self._saved}

    def again(self) -> "Snapshot":
        """The same parts as they are now. What has not changed is shared, not copied."""
        return self._of(
            (part, saved if part.holds(saved) else part.read()) for part, saved in self._saved.values()
        )

    def changed(self) -> "Snapshot":
        """The saved contents of the parts that no longer hold them."""
        return self._of((part, saved) for part, saved in self._saved.values() if not part.holds(saved))

    def restore(self, *, trees: bool = True) -> None:
        """An interrupt is held back until everything is restored."""
        try:
            # Backwards, so that where two arrays overlap the older contents win.
            for part, saved in reversed(self._saved.values()):
                if trees or not isinstance(part, Tree):
                    part.write(saved)
        except KeyboardInterrupt:
            self.restore(trees=trees)
            raise

    @staticmethod
    def _of(entries: Iterable[tuple[Part, Any]]) -> "Snapshot":
        snapshot = Snapshot()
        snapshot._saved = {part.key: (part, saved) for part, saved in entries}
        return snapshot


def _identical(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    """A view in which a NaN equals itself."""
    return array.view(f"u{array.itemsize}") if array.dtype.kind == "f" and array.itemsize <= 8 else array
