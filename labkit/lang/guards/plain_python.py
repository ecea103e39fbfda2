"""Guards for plain Python code that runs while a kernel compiles.

Its reads cannot be watched, so they are bounded: whatever the names in its code could reach is guarded.
"""

import ast
import dis
import functools
import gc
import inspect
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from labkit.base.errors import TaichiCompilationError
from labkit.lang.fields.field import Field
from labkit.lang.functions import source
from labkit.lang.functions.code_objects import nested_code
from labkit.lang.functions.func import Decorated
from labkit.lang.guards.call_log import is_special
from labkit.lang.guards.recorder import CONTAINERS, PLAIN, Guards, is_fixed_module
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.struct import Struct

MISSING = object()
_NOT_SEARCHED = (*PLAIN, Field, Decorated, Matrix, np.ndarray, MethodType)
_LOOKUPS = frozenset({"getattr", "hasattr"})
_REFLECTING = frozenset({"vars", "attrgetter"})
_IMPORTERS = frozenset({"import_module", "__import__"})
# The attributes that a built-in function reads.
_IMPLIED_NAMES = {"type": ["__class__"], "super": ["__class__", "__mro__"]}


def guard_calls(guards: Guards, starts: Iterable[Any] = ()) -> None:
    """Switch the log off, and guard what the calls in it may have read, from `starts` too.

    Call this after they have run, so that what the code itself changes does not count as a change.
    """
    _Search(guards).run(starts)


def catch_up(guards: Guards) -> None:
    """Guard the calls so far, so that the objects which they have returned are known."""
    if guards.log.is_on:
        guard_calls(guards)
        guards.log.switch(True)


@contextmanager
def guarded(guards: Guards, starts: Iterable[Any]) -> Iterator[None]:
    """Guard the plain Python code that runs inside, given the function and the arguments that start it."""
    was_on = guards.log.switch(True)
    yield
    guard_calls(guards, starts)
    guards.log.switch(was_on)


class _Progress(NamedTuple):
    """The state of a search when it last looked at an object."""

    names: int
    reads_any_attribute: bool
    is_known: bool


class _Search:
    def __init__(self, guards: Guards) -> None:
        self._guards, self._log = guards, guards.log
        self._calls = guards.log.take()
        self._names: dict[str, None] = {}
        self._optional: set[str] = set()
        self._reads_any_attribute = False

    def run(self, starts: Iterable[Any]) -> None:
        """Look up every name on every object, until neither turns up more."""
        starts = [*starts, *self._calls.operands.values()]
        for code, namespace in self._calls.globals_of.items():
            starts += self._named(code, namespace)
            if is_special(code.co_name):
                self._names[code.co_name] = None
        found = {id(start): start for start in starts if not isinstance(start, PLAIN)}
        tried: dict[int, _Progress] = {}
        while pending := [value for key, value in found.items() if tried.get(key) != self._progress(value)]:
            for value in pending:
                before = tried.get(id(value))
                if before and before.is_known != self._guards.knows(value):
                    before = None  # No path led to it then, so nothing of it was guarded.
                parts = [] if before else list(self._contents(value))
                names = list(self._names)[before.names if before else 0 :]
                tried[id(value)] = self._progress(value)
                parts += self._members(value, [*names, *self._unnamed(value)])
                found.update((id(part), part) for part in parts if not isinstance(part, PLAIN))

    def _progress(self, value: Any) -> _Progress:
        return _Progress(len(self._names), self._reads_any_attribute, self._guards.knows(value))

    def _contents(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType) and self._log.is_users_code(value.__code__, value.__globals__):
            if self._may_have_run(value.__code__):
                yield from self._captured(value)
        elif isinstance(value, (*CONTAINERS, Struct)):
            self._guards.whole(value)
            if not isinstance(value, np.ndarray | Matrix | Struct):
                yield from [*value, *value.values()] if isinstance(value, Mapping) else value
        elif isinstance(value, MethodType | BuiltinMethodType):
            yield from (value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, functools.partial):
            yield from self._members(value, ["func", "args", "keywords"])
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self._reads_any_attribute = True
        elif callable(value):
            yield from self._members(value, ["__wrapped__"])
            if hasattr(type(value), "cache_info"):
                yield from self._cached_objects(value)

    def _may_have_run(self, code: CodeType) -> bool:
        """A special method such as `__init__` or `__repr__` names every attribute, and seldom runs."""
        return not is_special(code.co_name) or code in self._calls.globals_of or not self._calls.is_complete

    def _cached_objects(self, function: Any) -> Iterator[Any]:
        """The user's objects that a `functools.cache` hands out."""
        for held in gc.get_referents(function):
            for result in held.values() if type(held) is dict else [held]:
                if self._is_users_object(result):
                    self._guards.pin(result)
                    yield result

    def _captured(self, function: FunctionType) -> Iterator[Any]:
        self._guards.code(function)
        yield from self._named(function.__code__, function.__globals__, function)
        for position, cell in enumerate(function.__closure__ or ()):
            if (content := cell_value(cell)) is not MISSING:
                self._guards.cell(function, position, content)
                yield content
        defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
        yield from self._members(function, defaults)

    def _named(
        self, code: CodeType, namespace: dict[str, Any], function: FunctionType | None = None
    ) -> Iterator[Any]:
        """Take in the names of some code, and give the globals and the modules that they stand for."""
        names = dict.fromkeys(_names_in(code))
        if not _LOOKUPS.isdisjoint(names):
            self._optional.update(names.keys() - code.co_names)
            self._reads_any_attribute |= function is not None and _computes_attribute_names(function)
        self._reads_any_attribute |= not _REFLECTING.isdisjoint(names) or _has(code, "MATCH_CLASS")
        for name in names:
            self._names.update(dict.fromkeys([name, *_IMPLIED_NAMES.get(name, ())]))
            if name in namespace:
                self._guards.global_name(namespace, name, function)
                yield namespace[name]
        for name in _imports(code, namespace):
            if name in sys.modules:
                self._guards.module(name)
                yield sys.modules[name]

    def _is_users_object(self, value: Any) -> bool:
        return isinstance(value, SimpleNamespace) or self._log.is_users_class(type(value))

    def _unnamed(self, owner: Any) -> Iterator[str]:
        """The attributes of an object that code may have used without naming them."""
        is_reflected = self._reads_any_attribute or id(owner) in self._calls.reflected
        if self._calls.is_complete and not is_reflected:
            return
        tables: list[Mapping[str, Any]]
        if isinstance(owner, ModuleType):
            tables = [vars(owner)] if self._log.is_users_module(owner.__name__) else []
        else:
            classes = (owner if isinstance(owner, type) else type(owner)).__mro__
            tables = [vars(kind) for kind in classes if self._log.is_users_class(kind)]
            if is_reflected and not isinstance(owner, type) and self._is_users_object(owner):
                yield "__dict__"
        for name, member in [item for table in tables for item in table.items()]:
            if is_special(name):
                if isinstance(member, FunctionType) and not self._calls.is_complete:
                    yield name
            elif is_reflected and not callable(member) and not isinstance(member, ModuleType | property):
                yield name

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
            elif isinstance(member, FunctionType) and not self._may_have_run(member.__code__):
                continue
            elif _is_plain_member(member):
                value = getattr(owner, name, MISSING)
                if value is not MISSING:
                    self._guards.attribute(owner, name, value)
                    yield value
            elif self._is_users_object(member):  # A descriptor.
                self._guards.pin(member)
                yield member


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
    for part in nested_code(code):
        yield from part.co_names
        yield from (each for each in part.co_consts if isinstance(each, str) and each.isidentifier())


def _has(code: CodeType, instruction: str) -> bool:
    return dis.opmap[instruction] in code.co_code[::2]


def _imported_names(code: CodeType) -> Iterator[str]:
    for part in nested_code(code):
        if _has(part, "IMPORT_NAME"):
            yield from (each.argval for each in dis.get_instructions(part) if each.opname == "IMPORT_NAME")
        if not _IMPORTERS.isdisjoint(part.co_names):
            yield from (each.lstrip(".") for each in part.co_consts if isinstance(each, str))


def _imports(code: CodeType, namespace: Mapping[str, Any]) -> Iterator[str]:
    """The modules that the code's imports may name, as absolute or as relative ones."""
    package = (namespace.get("__package__") or "").split(".")
    for name in _imported_names(code):
        yield from (name, name.partition(".")[0])
        yield from (".".join([*package[:depth], name]).strip(".") for depth in range(1, len(package) + 1))


def _computes_attribute_names(function: FunctionType) -> bool:
    """Whether `getattr` or `hasattr` may get a name that is not written out."""
    try:
        nodes = list(ast.walk(source.capture(function).definition))
    except TaichiCompilationError:
        return True
    uses = sum(isinstance(node, ast.Name) and node.id in _LOOKUPS for node in nodes)
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name), args=[_, ast.Constant(), *_]) if name in _LOOKUPS:
                uses -= 1
    return uses > 0
