"""Records what compiling a kernel read from Python, and checks before each call that it is unchanged.

Each read becomes a line of a generated function, which follows the same path from a global, a closure
cell or a template argument. Objects are held weakly and containers are compared by what was read from
them, so a check keeps no field alive.
"""

import array
import collections
import math
import operator
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence, Set
from keyword import iskeyword
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from labkit.base.scalars import DataType
from labkit.lang.fields.field import Field
from labkit.lang.functions.func import Decorated
from labkit.lang.guards.call_log import CallLog, is_ours
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.struct import Struct, members_of

PLAIN = (int, float, complex, str, bytes, NoneType, np.generic, range, DataType, MatrixType)
"""Immutable values, which are compared and not followed."""

_SEQUENCES = (list, tuple, collections.deque, array.array, bytearray, Set, Mapping)
CONTAINERS = (*_SEQUENCES, np.ndarray, Matrix)
_FIXED_MODULES = ("labkit", "labkit.lang.api.math", "labkit.lang.api.types", "math", "numpy")

Check = Callable[[Sequence[Any]], bool]


def same(a: Any, b: Any) -> bool:
    """Whether two plain values compile to the same code."""
    if type(a) is not type(b):
        return False
    if isinstance(a, float | np.floating):
        return bool(a == b and math.copysign(1, a) == math.copysign(1, b)) or bool(a != a and b != b)
    return bool(a == b)


def is_fixed_module(value: Any) -> bool:
    return type(value) is ModuleType and value.__name__ in _FIXED_MODULES


def _same_items(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))


class Guards:
    """One kernel's guards. They expire when a `watched` object dies. `log` has the calls not yet guarded."""

    def __init__(self, kernel: FunctionType) -> None:
        self.kernel = kernel
        self.watched: list[Any] = []
        self.log = CallLog(kernel)
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {"same": same, "same_items": _same_items}
        self._required: set[str] = set()
        self._reads: dict[str, str] = {}
        # By id, the objects that the check can reach: its name for each, and the object, to pin the id.
        self._known: dict[int, tuple[str, Any]] = {}
        self._compared_whole: set[int] = set()
        self._known[id(kernel)] = self._constant(kernel), kernel
        self._known[id(kernel.__globals__)] = self._constant(kernel.__globals__), None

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

    def pin(self, value: Any) -> None:
        """Guard later reads from an object to which no known path leads. The check keeps it alive."""
        self._name(value)

    # Reads

    def argument(self, position: int, value: Any) -> None:
        if not isinstance(value, PLAIN):
            self._read(f"args[{position}]", value)

    def global_name(self, names: dict[str, Any], name: str, function: FunctionType | None) -> None:
        """Guard the read of a global. `names` are the globals of `function`, if that is known."""
        is_direct = function is None or names is self.kernel.__globals__
        table = self._name(names) if is_direct else f"{self._name(function)}.__globals__"
        if name in names:
            self._read(f"{table}[{name!r}]", names[name])
        else:
            self._require(f"{name!r} not in {table}")

    def module(self, name: str) -> None:
        self._read(f"{self._name(sys)}.modules[{name!r}]", sys.modules[name])

    def code(self, function: FunctionType) -> None:
        """Guard the code of a plain function that has run, which reloading its module replaces in place."""
        self._require(f"{self._name(function)}.__code__ is {self._name(function.__code__)}")

    def inlined(self, func: Decorated) -> None:
        """Guard the body and the default arguments of an inlined function."""
        if not self.knows(func) and self.log.is_users_code(func.function.__code__, func.function.__globals__):
            self._identify(self._name(func), func)
        for name, value in func.signature.defaults.items():
            if not isinstance(value, PLAIN):
                self._read(f"{self._name(func)}.signature.defaults[{name!r}]", value)

    def parent(self, proxy: super) -> None:
        """Guard a call of `super`."""
        owner, kind = proxy.__self__, proxy.__thisclass__  # type: ignore[attr-defined]
        if self.knows(owner):
            self._known[id(proxy)] = f"super({self._name(kind)}, {self._name(owner)})", proxy

    def cell(self, function: FunctionType, position: int, value: Any) -> None:
        self._read(f"{self._name(function)}.__closure__[{position}].cell_contents", value)

    def attribute(self, owner: Any, name: str, value: Any) -> None:
        if isinstance(owner, type) and self.log.is_users_class(owner):
            self.pin(owner)  # It may have come from `type(...)`.
        if (
            not self.knows(owner)
            or is_fixed_module(owner)
            or (isinstance(owner, Field) and hasattr(type(owner), name))
        ):
            return
        is_builtin_method = type(value) is BuiltinMethodType and value.__self__ is owner
        if type(owner) is ModuleType or not is_builtin_method:
            path, is_plain = self._name(owner), name.isascii() and name.isidentifier() and not iskeyword(name)
            self._read(f"{path}.{name}" if is_plain else f"getattr({path}, {name!r})", value)

    def has_attribute(self, owner: Any, name: str) -> bool:
        found = hasattr(owner, name)
        if self.knows(owner):
            self._require(f"hasattr({self._name(owner)}, {name!r}) is {found}")
        return found

    def getter(self, owner: Any, name: str, descriptor: property) -> None:
        """Guard a property that was found in the class of `owner`."""
        if self.knows(owner):
            self._read(f"getattr(type({self._name(owner)}), {name!r}).fget", descriptor.fget)

    def computed(self, owner: Any, name: str, value: Any) -> None:
        """Guard a library's property, such as `table.loc`, which may make a new object each time."""
        if isinstance(value, PLAIN):
            self.attribute(owner, name, value)
        elif self.knows(owner):
            self._known.setdefault(id(value), (f"getattr({self._name(owner)}, {name!r})", value))

    def item(self, container: Any, key: Any, value: Any) -> None:
        parts = key if type(key) is tuple else (key,)
        if not all(isinstance(part, (*PLAIN, slice)) for part in parts):
            self.whole(container)
        elif self.knows(container):
            literal = repr(key) if all(type(part) in (int, str) for part in parts) else self._constant(key)
            self._read(f"{self._name(container)}[{literal}]", value)

    def whole(self, value: Any) -> None:
        """Guard all the contents of a container."""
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
        elif isinstance(value, Struct):
            self._items(f"list({name}._members.values())", list(members_of(value).values()))
        elif isinstance(value, list | tuple):
            self._items(name, value)
        elif isinstance(value, _SEQUENCES):
            self._items(f"list({name})", list(value))
            if isinstance(value, Mapping):
                self._items(f"list({name}.values())", list(value.values()))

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
        if condition not in self._required:
            self._required.add(condition)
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
            # Some reads make a new object each time, such as the row of an array.
            if not isinstance(value, PLAIN):
                self._known.setdefault(id(value), (self._reads[path], value))
            return
        name = self._reads[path] = f"v{len(self._lines)}"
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
        elif isinstance(value, Matrix) and is_ours(kind):  # `ti.Vector([...])` and a sum differ in class.
            self._require(f"isinstance({name}, {self._constant(Matrix)})")
        elif isinstance(value, CONTAINERS):
            self._require(f"type({name}) is {self._constant(kind)}")
        elif isinstance(value, Decorated):  # Reloading its module gives it another function.
            self.watched.append(value.function)
            self._require(f"{name}.function is {self._constant(weakref.ref(value.function))}()")
            self._known.setdefault(id(value.function), (f"{name}.function", value.function))
        elif kind.__weakrefoffset__:
            self.watched.append(value)
            self._require(f"{name} is {self._constant(weakref.ref(value))}()")
        elif isinstance(value, SimpleNamespace) or hasattr(kind, "__slots__"):
            self._require(f"id({name}) == {id(value)} and type({name}) is {self._constant(kind)}")
        else:
            self._require(f"{name} is {self._constant(value)}")
