"""Records which call in the user's code declared or placed each field, so that the tuner can edit it."""

import itertools
import os
import sys
import weakref
from types import CodeType
from typing import Any, NamedTuple

from labkit.lang.fields.component import Component, components_in
from labkit.lang.fields.shapes import is_sequence
from labkit.lang.fields.trees import Draft

LANGUAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class CallSite(NamedTuple):
    """One instruction of a code object, which makes a call."""

    code: CodeType
    offset: int

    @classmethod
    def of_user(cls) -> "CallSite":
        """The innermost running call from outside the language."""
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(LANGUAGE_FOLDER):
            frame = frame.f_back
        return cls(frame.f_code, frame.f_lasti)

    @property
    def end(self) -> tuple[str, int | None, int | None]:
        """The file, and the line and the byte at which the call ends. No two calls end at the same place."""
        _, line, _, column = next(itertools.islice(self.code.co_positions(), self.offset // 2, None))
        return self.code.co_filename, line, column


class Declared(NamedTuple):
    """A call of `ti.field` or its kin. `shape_is_sequence` is None if it had no shape."""

    site: CallSite
    shape_is_sequence: bool | None


class Placed(NamedTuple):
    """One argument of a call of `place`, which had so many `components`.

    `path` has the axes and the `Draft.listed_axes` of each node, from the root down.
    """

    site: CallSite
    argument: int
    components: int
    path: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]
    shape_is_sequence: bool


declarations = weakref.WeakKeyDictionary[Any, Declared]()
"""By field, in the order of their making. So a field of structs comes after its members."""
placements = weakref.WeakKeyDictionary[Component, Placed]()


def note_declaration(field: Any, shape: Any) -> None:
    declarations[field] = Declared(CallSite.of_user(), None if shape is None else is_sequence(shape))


def note_placement(arguments: tuple[Any, ...], nodes: list[Draft], shape: Any) -> None:
    site, path = CallSite.of_user(), tuple((tuple(dict(node.extents)), node.listed_axes) for node in nodes)
    for position, argument in enumerate(arguments):
        components = list(components_in([argument]))
        placements.update(
            dict.fromkeys(components, Placed(site, position, len(components), path, is_sequence(shape)))
        )
