"""The state that a program's fields and kernels share, apart from its settings (see `config`).

All threads start in one default workspace. A client such as the lab derives its own from that with `using`,
so that what it runs neither sees nor disturbs more than it should.
"""

import operator
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar, Token
from dataclasses import dataclass, field, fields
from typing import Any

from labkit.runtime.context import setting
from labkit.runtime.launch_log import LaunchLog
from labkit.runtime.random_stream import RandomStream


class Registry:
    """A set that does not keep its members alive. What is added to a subset is added to the whole too."""

    def __init__(self, whole: "Registry | None" = None) -> None:
        self._whole, self._members = whole, weakref.WeakSet[Any]()

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._members))

    def add(self, member: Any) -> None:
        self._members.add(member)
        if self._whole is not None:
            self._whole.add(member)

    def subset(self, is_kept: Callable[[Any], bool]) -> "Registry":
        subset = Registry(self)
        subset._members.update(filter(is_kept, self))
        return subset


@dataclass(slots=True)
class Workspace:
    """It never changes once it is current. The members typed `Any` hold objects of higher layers."""

    sparse_trees: Registry = field(default_factory=Registry)
    """The `Tree`s that `ti.deactivate_all_snodes` clears."""
    gradients: Registry = field(default_factory=Registry)
    """The scalar fields that are a `grad` or a `dual`, which a tape or a forward mode clears."""
    random: RandomStream = field(default_factory=RandomStream)
    launch_log: LaunchLog = field(default_factory=LaunchLog)
    hook: Any = None
    """The `LaunchHook`, if there is one."""
    fused_block: Any = None
    """The `FusedBlock` that records this thread's launches, if there is one."""
    arrangement: Any = None
    """The `Arrangement` that chooses the trees of new fields, if they are not to be as written."""
    quantize: bool = True
    """If False, a new field of a quantized type of more than one bit gets its compute type instead."""


_DEFAULT = Workspace()
_current = ContextVar("labkit_workspace", default=_DEFAULT)
current, leave = _current.get, _current.reset
_members = operator.attrgetter(*(each.name for each in fields(Workspace)))


def _changed(changes: dict[str, Any]) -> Workspace:
    """`dataclasses.replace` would take longer than a launch."""
    space = Workspace(*_members(current()))
    for name, value in changes.items():
        setattr(space, name, value)
    return space


def enter(**changes: Any) -> Token[Workspace]:
    """As `using`, until the result is given to `leave`."""
    return _current.set(_changed(changes))


def using(**changes: Any) -> AbstractContextManager[None]:
    """Give this thread a workspace that has these members of its own, and shares the rest."""
    return setting(_current, _changed(changes))
