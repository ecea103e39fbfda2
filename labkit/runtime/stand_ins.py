"""Lets a counter run the launches of a step in its own way, while an observer is watching."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.runtime.context import setting

if TYPE_CHECKING:
    from labkit.runtime.program import Program


class Launch(NamedTuple):
    """`addresses` has the trees' addresses, and then those of `arrays`."""

    program: "Program"
    params: Sequence[Number]
    addresses: Sequence[int]
    arrays: Sequence[NDArray[Any]]


StandIn = Callable[[Launch], tuple[Number, ...]]
"""Has the effects of the launch, and gives its results."""

active: ContextVar[StandIn | None] = ContextVar("labkit_stand_in", default=None)


def standing_in(stand_in: StandIn) -> AbstractContextManager[None]:
    return setting(active, stand_in)
