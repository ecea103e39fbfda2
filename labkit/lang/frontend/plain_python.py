"""Guards for plain Python code that runs while a kernel compiles.

Its reads cannot be watched, so they are bounded: whatever the names in its code could reach is guarded.
"""

import functools
import inspect
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from labkit.lang.fields.field import Field
from labkit.lang.frontend.guards import CONTAINERS, PLAIN, Guards, is_fixed_module
from labkit.lang.kernels.func import Decorated
from labkit.lang.values.matrix import Matrix

MISSING = object()
_LIBRARY_FOLDERS = (
    "<frozen",
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)
_NOT_SEARCHED = (*PLAIN, Field, Decorated, Matrix, np.ndarray, MethodType)
_IMPLICIT_READERS = ("__getitem__", "__getattr__", "__iter__", "__len__", "__bool__")


def guard_call(guards: Guards, callee: Any, arguments: Iterable[Any] = ()) -> None:
    """Call this after the call, so that what the code itself changes does not count as a change."""
    _Search(guards).run([callee, *arguments])


def guard_method(guards: Guards, owner: Any, name: str, *arguments: Any) -> None:
    """Python has run a property or a special method of an object."""
    member = getattr(type(owner), name, None)
    if isinstance(member, property):
        guards.getter(owner, name, member)
        member = member.fget
    if isinstance(member, FunctionType) and not isinstance(owner, Field | Matrix):
        guard_call(guards, MethodType(member, owner), arguments)


class _Search:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._names = dict.fromkeys(_IMPLICIT_READERS)
        self._optional: set[str] = set()
        self._receivers: set[int] = set()

    def run(self, starts: list[Any]) -> None:
        """Look up every name on every object, until neither turns up more."""
        found = {id(start): start for start in starts}
        names_tried: dict[int, int] = {}
        while pending := [value for key, value in found.items() if names_tried.get(key) != len(self._names)]:
            for value in pending:
                parts = [] if id(value) in names_tried else list(self._contents(value))
                parts += self._members(value, list(self._names)[names_tried.get(id(value), 0) :])
                names_tried[id(value)] = len(self._names)
                found.update((id(part), part) for part in parts if not isinstance(part, PLAIN))

    def _contents(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType) and self._is_users(value):
            yield from self._captured(value)
        elif isinstance(value, CONTAINERS):
            self._guards.whole(value)
            if not isinstance(value, np.ndarray | Matrix):
                yield from value.values() if isinstance(value, Mapping) else value
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._receivers.add(id(value.__self__))
            yield from (value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, functools.partial):
            yield from self._members(value, ["func", "args", "keywords"])
        elif callable(value) and id(value) not in self._receivers:
            entries = (
                ["__init__", "__post_init__"] if isinstance(value, type) else ["__call__", "__wrapped__"]
            )
            yield from self._members(value, entries)

    def _captured(self, function: FunctionType) -> Iterator[Any]:
        names = list(_names_in(function.__code__))
        if "getattr" in names or "hasattr" in names:
            self._optional.update(set(names) - set(function.__code__.co_names))
        for name in names:
            self._names[name] = None
            if name in function.__globals__:
                self._guards.global_name(function, name)
                yield function.__globals__[name]
        for position, cell in enumerate(function.__closure__ or ()):
            if (content := cell_value(cell)) is not MISSING:
                self._guards.cell(function, position, content)
                yield content
        yield from self._members(function, ["__defaults__", "__kwdefaults__"])

    def _members(self, owner: Any, names: list[str]) -> Iterator[Any]:
        """The attributes of these names that exist, found without running any of the owner's code."""
        if isinstance(owner, _NOT_SEARCHED) or is_fixed_module(owner):
            return
        for name in names:
            member = inspect.getattr_static(owner, name, MISSING)
            if member is MISSING:
                if name in self._optional and not hasattr(type(owner), "__getattr__"):
                    self._guards.has_attribute(owner, name)
            elif isinstance(member, property) and not isinstance(owner, type):
                self._guards.getter(owner, name, member)
                yield member.fget
            elif _is_plain_member(member):
                value = getattr(owner, name, MISSING)
                if value is not MISSING:
                    self._guards.attribute(owner, name, value)
                    yield value

    def _is_users(self, function: FunctionType) -> bool:
        """Installed libraries are taken not to change, unless the kernel is part of them."""
        in_library = function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
        return not in_library or _package(function) == _package(self._guards.kernel) != "labkit"


def _package(function: FunctionType) -> str:
    return (function.__module__ or "").partition(".")[0]


def cell_value(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_plain_member(member: Any) -> bool:
    """Whether getting it runs no code of the user's, and does not make a wrapper of built-in code."""
    getter = getattr(type(member), "__get__", None)
    if getter is None or isinstance(member, FunctionType | staticmethod | classmethod | Decorated):
        return True
    return inspect.isdatadescriptor(member) and not isinstance(getter, FunctionType)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant
