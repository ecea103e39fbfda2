"""Records what compiling a kernel read from Python, and checks before each call that it is unchanged.

Each read becomes a line of a generated function, which follows the same path from a global, a closure
cell or a template argument. Objects are held weakly and containers are compared by what was read from
them, so a check keeps no field alive.
"""

import functools
import inspect
import math
import operator
import sysconfig
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from labkit.lang.field import Field
from labkit.lang.func import Decorated
from labkit.lang.matrix import Matrix
from labkit.lang.matrix_type import MatrixType
from labkit.types.scalars import DataType

PLAIN = (int, float, complex, str, bytes, NoneType, np.generic, range, DataType, MatrixType)
"""Immutable values, which are compared and not followed."""

_CONTAINERS = (list, tuple, dict, set, frozenset, np.ndarray, Matrix)
_FIXED_MODULES = ("labkit", "labkit.lang.math", "labkit.types", "math", "numpy")
_LIBRARY_FOLDERS = (
    "<frozen",
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)
_HOOKS = ("__call__", "__getitem__", "__getattr__", "__iter__", "__len__", "__bool__", "__init__")
_MISSING = object()

Check = Callable[[Sequence[Any]], bool]


def same(a: Any, b: Any) -> bool:
    """Whether two plain values compile to the same code."""
    if type(a) is not type(b):
        return False
    if isinstance(a, float | np.floating):
        return bool(a == b and math.copysign(1, a) == math.copysign(1, b)) or bool(a != a and b != b)
    return bool(a == b)


def _same_items(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))


class Guards:
    """`watched` lists the objects whose death ends the check's use."""

    def __init__(self, kernel: FunctionType) -> None:
        self.watched: list[Any] = []
        self._package = (kernel.__module__ or "").partition(".")[0]
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {"same": same, "same_items": _same_items}
        self._reads: set[str] = set()
        # By id, the objects that the check can reach: its name for each, and the object, to pin the id.
        self._known: dict[int, tuple[str, Any]] = {}
        self._compared_whole: set[int] = set()
        self._known[id(kernel)] = self._constant(kernel), kernel
        self._known[id(kernel.__globals__)] = self._constant(kernel.__globals__), None
        self._own_globals = kernel.__globals__

    def check(self) -> Check:
        """A function of the call's arguments that tells whether every recorded read would give the same."""
        body = "".join(f"        {line}\n" for line in [*self._lines, "return True"])
        namespace = dict(self._constants)
        exec(f"def check(args):\n    try:\n{body}    except Exception:\n        return False", namespace)
        check: Check = namespace.pop("check")
        return check

    def knows(self, value: Any) -> bool:
        """Whether an object comes from outside the kernel."""
        return id(value) in self._known

    # Reads

    def argument(self, position: int, value: Any) -> None:
        if not isinstance(value, PLAIN):
            self._read(f"args[{position}]", value)

    def global_name(self, function: FunctionType, name: str) -> None:
        names = function.__globals__
        table = self._name(names) if names is self._own_globals else f"{self._name(function)}.__globals__"
        if name in names:
            self._read(f"{table}[{name!r}]", names[name])
        else:
            self._require(f"{name!r} not in {table}")

    def cell(self, function: FunctionType, position: int, value: Any) -> None:
        self._read(f"{self._name(function)}.__closure__[{position}].cell_contents", value)

    def attribute(self, owner: Any, name: str, value: Any) -> None:
        is_fixed = isinstance(owner, Field) or (
            type(owner) is ModuleType and owner.__name__ in _FIXED_MODULES
        )
        is_builtin_method = type(value) is BuiltinMethodType and value.__self__ is owner
        if self.knows(owner) and not is_fixed and (type(owner) is ModuleType or not is_builtin_method):
            self._read(f"getattr({self._name(owner)}, {name!r})", value)

    def computed(self, owner: Any, name: str, descriptor: property) -> None:
        """A property of `owner` was read."""
        if self.knows(owner) and not isinstance(owner, Field):
            self._getter(owner, name, descriptor)
            self.reach([descriptor.fget, owner])

    def _getter(self, owner: Any, name: str, descriptor: property) -> None:
        if self.knows(owner):
            self._read(f"getattr(type({self._name(owner)}), {name!r}).fget", descriptor.fget)

    def item(self, container: Any, key: Any, value: Any) -> None:
        if not self.knows(container):
            return
        parts = key if type(key) is tuple else (key,)
        if type(container) in (list, tuple, dict, np.ndarray) and all(isinstance(p, PLAIN) for p in parts):
            literal = repr(key) if all(type(p) in (int, str) for p in parts) else self._constant(key)
            self._read(f"{self._name(container)}[{literal}]", value)
        else:
            self.reach([container])

    def whole(self, value: Any) -> None:
        """All of a container was used."""
        if id(value) not in self._known or id(value) in self._compared_whole:
            return
        self._compared_whole.add(id(value))
        name = self._name(value)
        if isinstance(value, np.ndarray):
            now = f"({name}.shape, {name}.dtype, {name}.tobytes())"
            self._require(f"{now} == {self._constant((value.shape, value.dtype, value.tobytes()))}")
        elif isinstance(value, Matrix):
            self._require(f"{name}.shape == {value.shape}")
            self._items(f"list({name}.entries)", list(value.entries))
        elif isinstance(value, list | tuple):
            self._items(name, value)
        elif isinstance(value, dict | set | frozenset):
            self._items(f"list({name})", list(value))
            if isinstance(value, dict):
                self._items(f"list({name}.values())", list(value.values()))

    def reach(self, starts: Iterable[Any]) -> None:
        """Plain Python code has run on these objects. Guard all that its names could have read."""
        names = dict.fromkeys(_HOOKS)
        found = {id(start): start for start in starts}
        visited: dict[int, int] = {}
        while pending := [value for key, value in found.items() if visited.get(key) != len(names)]:
            for value in pending:
                first_time, fresh = id(value) not in visited, list(names)[visited.get(id(value), 0) :]
                visited[id(value)] = len(names)
                parts = [*(self._contents(value, names) if first_time else ()), *self._members(value, fresh)]
                found.update((id(part), part) for part in parts if not isinstance(part, PLAIN))

    def _contents(self, value: Any, names: dict[str, None]) -> Iterator[Any]:
        if isinstance(value, FunctionType) and self._is_users(value):
            used = list(_names_in(value.__code__))
            names.update(dict.fromkeys(used))
            for name in used:
                if name in value.__globals__:
                    self.global_name(value, name)
                    yield value.__globals__[name]
            for position, cell in enumerate(value.__closure__ or ()):
                if (content := cell_value(cell, _MISSING)) is not _MISSING:
                    self.cell(value, position, content)
                    yield content
            yield from self._members(value, ["__defaults__", "__kwdefaults__"])
        elif isinstance(value, _CONTAINERS):
            self.whole(value)
            if not isinstance(value, np.ndarray | Matrix):
                yield from value.values() if isinstance(value, dict) else value
        elif isinstance(value, MethodType | BuiltinMethodType):
            yield from (value.__self__, getattr(value, "__func__", None))
        elif isinstance(value, functools.partial):
            yield from self._members(value, ["func", "args", "keywords"])
        elif callable(value) and not isinstance(value, Decorated):
            yield from self._members(value, ["__wrapped__"])

    def _members(self, owner: Any, names: list[str]) -> Iterator[Any]:
        """The attributes of these names that exist, found without running any of the owner's code."""
        if isinstance(owner, (*PLAIN, Field, Decorated, Matrix, np.ndarray, MethodType)):
            return
        if type(owner) is ModuleType and owner.__name__ in _FIXED_MODULES:
            return
        for name in names:
            member = inspect.getattr_static(owner, name, _MISSING)
            if isinstance(member, property) and not isinstance(owner, type):
                self._getter(owner, name, member)
                yield member.fget
            elif member is not _MISSING and _is_plain_member(member):
                value = getattr(owner, name, _MISSING)
                if value is not _MISSING:
                    self.attribute(owner, name, value)
                    yield value

    def _is_users(self, function: FunctionType) -> bool:
        """Installed libraries are taken not to change, unless the kernel is part of them."""
        in_library = function.__code__.co_filename.startswith(_LIBRARY_FOLDERS)
        package = (function.__module__ or "").partition(".")[0]
        return not in_library or (package == self._package and package != "labkit")

    # The generated code

    def _constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def _name(self, value: Any) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = self._constant(value), value
        return self._known[id(value)][0]

    def _require(self, condition: str) -> None:
        if condition not in self._reads:
            self._reads.add(condition)
            self._lines.append(f"if not ({condition}): return False")

    def _items(self, path: str, items: Sequence[Any]) -> None:
        if all(isinstance(item, PLAIN) for item in items):
            self._require(f"same_items({path}, {self._constant(list(items))})")
            return
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {path}")
        self._require(f"len({name}) == {len(items)}")
        for position, item in enumerate(items):
            self._read(f"{name}[{position}]", item)
            self.whole(item)

    def _read(self, path: str, value: Any) -> None:
        if path in self._reads:
            return
        self._reads.add(path)
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {path}")
        if isinstance(value, PLAIN):
            old = self._constant(value)
            self._require(f"{name} is {old} or same({name}, {old})")
        elif id(value) in self._known:
            self._require(f"{name} is {self._name(value)}")
        else:
            self._known[id(value)] = name, value
            self._identify(name, value)

    def _identify(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is MethodType:
            self._read(f"{name}.__func__", value.__func__)
            self._read(f"{name}.__self__", value.__self__)
        elif isinstance(value, _CONTAINERS):
            self._require(f"type({name}) is {self._constant(kind)}")
        elif kind.__weakrefoffset__:
            self.watched.append(value)
            self._require(f"{name} is {self._constant(weakref.ref(value))}()")
        elif isinstance(value, SimpleNamespace) or hasattr(kind, "__slots__"):
            self._require(f"id({name}) == {id(value)} and type({name}) is {self._constant(kind)}")
        else:
            self._require(f"{name} is {self._constant(value)}")
        if isinstance(value, Decorated):
            self._known.setdefault(id(value.function), (f"{name}.function", value.function))


def cell_value(cell: Any, default: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return default


def _is_plain_member(member: Any) -> bool:
    """Whether getting it runs no code of the user's, and does not make a wrapper of built-in code."""
    if isinstance(member, FunctionType | staticmethod | classmethod | Decorated):
        return True
    is_slot = inspect.isdatadescriptor(member) and not hasattr(type(member).__get__, "__code__")
    return is_slot or not hasattr(type(member), "__get__")


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant
