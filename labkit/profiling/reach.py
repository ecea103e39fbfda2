"""Finds the state that a piece of the user's code can reach: names, fields, arrays and other objects."""

import collections
import dis
import functools
import random
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.lang.fields import companions
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.meshes.mesh import ElementSet, Mesh, attributes_within
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.struct import Struct
from labkit.profiling.snapshot import (
    CONTAINERS,
    Attribute,
    Binding,
    Entries,
    Items,
    Part,
    RandomState,
    part_for,
)
from labkit.runtime.cuda.arrays import DeviceArray, is_on_device

_READS = frozenset({"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_NAME"})
_WRITES = frozenset({"STORE_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"})
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})

_Named = tuple[str, object]


class Names(NamedTuple):
    """Some names of a namespace, as a root for `reach`."""

    namespace: dict[str, Any]
    names: tuple[str, ...]


@dataclass
class Reached:
    """Fields and arrays go by the shortest expression that names them, such as `solver.x`."""

    parts: list[Part] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    device_arrays: dict[str, DeviceArray] = field(default_factory=dict)


def names_read(code: types.CodeType) -> list[str]:
    """The global names that `code`, or a function that it defines, may read."""
    return list(_names(code, _READS))


def names_used(code: types.CodeType) -> list[str]:
    """The global names that `code`, or a function that it defines, may read or bind."""
    return list(_names(code, _READS | _WRITES))


@functools.lru_cache(maxsize=256)
def _names(code: types.CodeType, opnames: frozenset[str]) -> tuple[str, ...]:
    own = [op.argval for op in dis.get_instructions(code) if op.opname in opnames]
    inner = [name for c in code.co_consts if isinstance(c, types.CodeType) for name in _names(c, opnames)]
    return tuple(dict.fromkeys(own + inner))


def reach(root: object) -> Reached:
    """Follows containers, and the user's own functions and objects. Libraries' objects are left closed."""
    found, seen = Reached(), dict[int, object]()
    queue = collections.deque[_Named]([("", root)])
    while queue:
        path, value = queue.popleft()
        if type(value) in _ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Field):
            found.fields |= value.named_parts(_unused(path, found.fields))
            queue += [(f"{path}.{kind}", each) for kind, each in companions.of(value).items()]
        elif isinstance(value, Ndarray):
            queue.append((path, value.cells))
        elif isinstance(value, np.ndarray):
            found.arrays[_unused(path, found.arrays)] = value
        elif is_on_device(value):
            array = found.device_arrays[_unused(path, found.device_arrays)] = DeviceArray.of(value)
            found.parts.append(part_for(array))
            continue
        for item in _look_inside(path, value):
            if isinstance(item, Part):
                found.parts.append(item)
            else:
                queue.append(item)
    return found


def _unused(name: str, taken: dict[str, Any]) -> str:
    while name in taken:
        name += "'"
    return name


def _look_inside(path: str, value: Any) -> Iterator[Part | _Named]:
    """The parts of `value` that can change, and the objects that it refers to."""
    if isinstance(value, Names):
        for name in value.names:
            yield Binding(value.namespace, name)
            yield name, value.namespace.get(name)
    elif isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
        # A mapped file may be larger than memory. It is saved only if a kernel writes to it.
        if not isinstance(value, np.memmap) and (not isinstance(value, np.ndarray) or value.flags.writeable):
            yield part_for(value)
    elif isinstance(value, np.random.Generator):
        yield Attribute(value.bit_generator, "state")
    elif isinstance(value, np.random.RandomState):
        yield RandomState(value, "_state")
    elif type(value) is random.Random:
        yield RandomState(value, "state")
    elif isinstance(value, Mesh | ElementSet):
        placed, attributes = attributes_within(value)
        yield Entries(placed)
        yield from ((f"{path}.{name}", attribute) for name, attribute in attributes.items())
    elif isinstance(value, dict):
        yield Entries(value)
        yield from ((f"{path}[{key!r}]", item) for key, item in value.items() if type(item) not in _ATOMS)
    elif isinstance(value, (tuple, frozenset, *CONTAINERS)):
        if isinstance(value, CONTAINERS):
            yield Items(value)
        yield from ((f"{path}[{at}]", item) for at, item in enumerate(value) if type(item) not in _ATOMS)
    elif callable(value) and (inside := list(_inside_callable(path, value))):
        yield from inside
    elif isinstance(value, types.ModuleType):
        if _is_users(value.__name__):
            yield "", Names(vars(value), tuple(name for name in vars(value) if not name.startswith("__")))
    elif isinstance(value, Matrix | Struct | types.SimpleNamespace) or _is_users_class(type(value)):
        yield from _inside_object(path, value)


def _inside_callable(path: str, value: Any) -> Iterator[Part | _Named]:
    if isinstance(value, functools.partial):
        yield from ((path, value.func), (path, value.args), *value.keywords.items())
    elif isinstance(value, types.MethodType):
        yield from (("self", value.__self__), (path, value.__func__))
    elif isinstance(value, types.BuiltinMethodType):
        yield path, value.__self__
    elif isinstance(value, type):
        if _is_users_class(value):
            yield from _attributes(path, value, (name for name in vars(value) if not name.startswith("__")))
            yield from ((path, each) for each in (*vars(value).values(), *value.__bases__) if callable(each))
    elif isinstance(value, types.FunctionType) and _is_users(value.__globals__.get("__name__", "")):
        yield "", Names(value.__globals__, tuple(names_used(value.__code__)))
        yield from ((path, value.__defaults__), (path, value.__kwdefaults__))
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            yield (contents := Attribute(cell, "cell_contents"))
            yield name, contents.read()
    elif "__wrapped__" in getattr(value, "__dict__", ()):
        yield path, value.__wrapped__


def _inside_object(path: str, value: Any) -> Iterator[Part | _Named]:
    yield path, type(value)
    if hasattr(value, "__dict__"):
        yield Entries(vars(value))
        yield from ((f"{path}.{name}", item) for name, item in vars(value).items())
    members = (each for kind in type(value).__mro__ for each in vars(kind).values())
    slots = (each.__name__ for each in members if isinstance(each, types.MemberDescriptorType))
    yield from _attributes(path, value, (name for name in slots if not name.startswith("__")))


def _attributes(path: str, owner: object, names: Iterable[str]) -> Iterator[Part | _Named]:
    for name in names:
        # A descriptor gives a new object each time, and writing that back would replace the descriptor.
        if not (isinstance(owner, type) and hasattr(vars(owner)[name], "__get__")):
            yield (attribute := Attribute(owner, name))
            yield f"{path}.{name}", attribute.read()


def _is_users_class(kind: type) -> bool:
    return _is_users(kind.__module__) or hasattr(kind, "_data_oriented")


@functools.cache
def _is_users(module: str) -> bool:
    package = module.partition(".")[0]
    loaded = (sys.modules.get(name) for name in (module, package) if name != "__main__")
    place = str([getattr(each, "__spec__", None) for each in loaded])
    installed = "site-packages" in place or "dist-packages" in place
    return package != "labkit" and package not in sys.stdlib_module_names and not installed
