"""Finds the state that a piece of the user's code can reach: names, fields, arrays and other objects."""

import argparse
import array
import collections
import contextlib
import ctypes
import dis
import functools
import io
import mmap
import queue
import random
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.lang.fields.arrays import ArrayMismatchError, as_launch_array
from labkit.lang.fields.field import Field
from labkit.lang.fields.ndarray import Ndarray
from labkit.lang.functions.func import Decorated
from labkit.lang.linalg.sparse_matrix import SparseMatrix, SparseMatrixBuilder
from labkit.lang.linalg.sparse_solvers import SparseSolver
from labkit.lang.meshes.mesh import ElementSet, Mesh, attributes_within
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.struct import Struct
from labkit.profiling.sandbox.snapshot import (
    ABSENT,
    CONTAINERS,
    Attribute,
    Binding,
    Buffer,
    Bytes,
    Entries,
    Items,
    Part,
    RandomState,
    Stream,
    Tree,
    part_for,
)
from labkit.profiling.sandbox.tensors import (
    TensorGradient,
    TensorValues,
    has_plain_elements,
    inside_torch_object,
)
from labkit.runtime import tensors
from labkit.runtime.cuda.arrays import DeviceArray, is_on_device
from labkit.runtime.storage import free_memory

_READS = frozenset({"LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_NAME"})
_WRITES = frozenset({"STORE_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"})
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None)})
_RECORDS = (
    *(Matrix, Struct, SparseMatrix, SparseSolver, types.SimpleNamespace, argparse.Namespace),
    *(collections.UserDict, collections.UserList, collections.ChainMap, queue.Queue),
)
"""Libraries' classes whose attributes are all the state of their objects."""
_BUFFERS = (memoryview, mmap.mmap, ctypes.Array, ctypes.Structure, ctypes._SimpleCData)
_COPIES_OF_A_MAPPED_FILE = 4

_Named = tuple[str, object]
"""An expression and its value, or the `Binding` or `Attribute` that has the value."""


class Names(NamedTuple):
    """Some names of a namespace, as a root for `reach`."""

    namespace: dict[str, Any]
    names: tuple[str, ...]


@dataclass
class Reached:
    """The objects that `reach` found, each under the shortest expression that names it, such as `solver.x`.

    `values` has Python's own numbers and text, and a shallow copy of each container. `too_large` has the
    mapped files that cannot be saved in memory.
    """

    parts: list[Part] = field(default_factory=list)
    fields: dict[str, Field] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    device_arrays: dict[str, DeviceArray] = field(default_factory=dict)
    meshes: dict[str, Mesh] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)
    too_large: list[NDArray[Any]] = field(default_factory=list)
    _seen: dict[object, object] = field(default_factory=dict)

    def extend(self, root: object, path: str = "") -> "Reached":
        """Add what `root` leads to. What is already here keeps its name."""
        waiting = collections.deque[_Named]([(path, root)])
        while waiting:
            path, value = waiting.popleft()
            if is_atom(value):
                self.values[_unused(path, self.values)] = value
            elif (key := value.key if isinstance(value, Part) else id(value)) not in self._seen:
                self._seen[key] = value
                for item in self._visit(path, value):
                    if isinstance(item, Part):
                        self.parts.append(item)
                    else:
                        waiting.append(item)
        return self

    def add_result(self, name: str, value: object) -> None:
        """As `extend`, but an array or a container gets this name even if it has another."""
        if isinstance(value, np.ndarray | list | tuple | dict) or tensors.is_tensor(value):
            self._seen.pop(id(value), None)
        self.extend(value, name)

    def _visit(self, path: str, value: Any) -> Iterator[Part | _Named]:
        if isinstance(value, Part):
            yield value
            yield path, None if (held := value.read()) is ABSENT else held
        elif isinstance(value, Field):
            self.fields |= value.named_parts(_unused(path, self.fields))
            yield from ((f"{path}.{kind}", each) for kind, each in value.placed_derivatives().items())
        elif isinstance(value, Ndarray):
            yield path, value.cells
        elif isinstance(value, SparseMatrixBuilder):
            yield from (Tree(each.storage) for each in value.members.values())
            yield path, value.summed()  # The order of the triplets is the threads'.
        elif tensors.is_tensor(value):
            yield from self._visit_foreign(path, value)
            yield f"{path}.grad", TensorGradient(value)
        elif is_on_device(value):
            yield from self._visit_foreign(path, value)
        elif isinstance(value, np.memmap) and value.flags.writeable and not _fits_in_memory(value):
            self.arrays[_unused(path, self.arrays)] = value
            self.too_large.append(value)
        else:
            if isinstance(value, np.ndarray):
                self.arrays[_unused(path, self.arrays)] = value
            elif isinstance(value, Mesh):
                self.meshes[_unused(path, self.meshes)] = value
            elif not isinstance(value, Names) and (contents := _contents(value)) is not None:
                self.values[_unused(path, self.values)] = contents
            yield from _look_inside(path, value)
            if hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray):
                yield from self._visit_foreign(path, value)

    def _visit_foreign(self, path: str, value: Any) -> Iterator[Part]:
        """The memory of a tensor, or of another library's array, as kernels see it."""
        try:
            memory = as_launch_array(path, value, on_gpu=True)
        except ArrayMismatchError:
            if tensors.is_tensor(value) and has_plain_elements(value):
                yield TensorValues(value)
            return
        if isinstance(memory, DeviceArray):
            self.device_arrays[_unused(path, self.device_arrays)] = memory
            yield part_for(memory)
        elif isinstance(memory, np.ndarray):
            self.arrays[_unused(path, self.arrays)] = memory
            yield from [part_for(memory)] * memory.flags.writeable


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
    """Finds all that `root` leads to through containers and the user's own functions and objects."""
    return Reached().extend(root)


def is_atom(value: object) -> bool:
    return type(value) in _ATOMS or isinstance(value, np.generic)


def _fits_in_memory(mapped: NDArray[Any]) -> bool:
    return _COPIES_OF_A_MAPPED_FILE * mapped.nbytes <= max(free_memory.free_bytes(), 1 << 24)


def _contents(value: Any) -> Any:
    """A shallow copy of a container, or None for any other object."""
    if isinstance(value, tuple | dict):
        return tuple(value) if isinstance(value, tuple) else dict(value)
    if isinstance(value, (frozenset, *CONTAINERS)):
        return frozenset(value) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, bytearray | array.array):
        return np.array(value)
    return value if isinstance(value, pd.DataFrame | pd.Series) else None


def _unused(name: str, taken: dict[str, Any]) -> str:
    while name in taken:
        name += "'"
    return name


def _look_inside(path: str, value: Any) -> Iterator[Part | _Named]:
    """The parts of `value` that can change, and the objects that it refers to."""
    yield from _inside_builtin(path, value)
    if isinstance(value, type | types.ModuleType):
        return
    yield from inside_torch_object(path, value)
    if isinstance(value, _RECORDS) or _is_users_class(type(value)) or _is_sparse_matrix(value):
        yield from _inside_object(path, value)


def _inside_builtin(path: str, value: Any) -> Iterator[Part | _Named]:
    """As `_look_inside`, for the state that an object has by its base class and not in attributes."""
    if isinstance(value, Names):
        yield from ((name, Binding(value.namespace, name)) for name in value.names)
    elif isinstance(value, np.ndarray):
        if value.flags.writeable:
            yield part_for(value)
        if value.dtype == object:
            yield from _items(path, enumerate(value.flat))
        if isinstance(value, np.ma.MaskedArray):
            yield f"{path}.mask", Attribute(value, "_mask")
    elif isinstance(value, pd.DataFrame | pd.Series):
        yield part_for(value)
    elif isinstance(value, bytearray | array.array):
        yield Bytes(value)
    elif isinstance(value, _BUFFERS):
        with contextlib.suppress(ValueError), memoryview(value) as view:  # It may have been closed.
            yield from [Buffer(value)] * (view.c_contiguous and not view.readonly)
    elif isinstance(value, io.StringIO | io.BytesIO):
        yield Stream(value)
    elif isinstance(value, np.random.Generator):
        yield Attribute(value.bit_generator, "state")
    elif isinstance(value, np.random.RandomState):
        yield RandomState(value, "_state")
    elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        yield RandomState(value, "state")
    elif isinstance(value, Mesh | ElementSet):
        placed, attributes = attributes_within(value)
        yield Entries(placed)
        yield from ((f"{path}.{name}", attribute) for name, attribute in attributes.items())
    elif isinstance(value, dict):
        yield Entries(value)
        yield from _items(path, value.items())
    elif isinstance(value, (tuple, frozenset, *CONTAINERS)):
        if isinstance(value, CONTAINERS):
            yield Items(value)
        yield from _items(path, enumerate(value))
    elif isinstance(value, property):
        yield from ((path, each) for each in (value.fget, value.fset) if each)
    elif isinstance(value, classmethod | staticmethod):
        yield path, value.__func__
    elif isinstance(value, types.ModuleType):
        if is_users_module(value.__name__):
            yield "", Names(vars(value), tuple(name for name in vars(value) if not name.startswith("__")))
    elif callable(value):
        yield from _inside_callable(path, value)


def _items(path: str, items: Iterable[tuple[object, object]]) -> Iterator[_Named]:
    return ((item_name(path, key, at), item) for at, (key, item) in enumerate(items) if not is_atom(item))


def item_name(container: str, key: object, position: int) -> str:
    """The name of a container's item. A key whose text has an address is replaced by its position."""
    return f"{container}[{f'key {position}' if ' at 0x' in repr(key) else repr(key)}]"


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
            members = (*vars(value).values(), *value.__bases__)
            yield from (
                (path, it) for it in members if callable(it) or isinstance(it, property | classmethod)
            )
    elif isinstance(value, types.FunctionType) and is_users_module(value.__globals__.get("__name__", "")):
        yield from _inside_function(path, value)
    elif isinstance(value, Decorated) and not _is_from(value.function, "labkit"):
        yield from _inside_function(path, value.function)  # A library's kernel has fields too.
    elif "__wrapped__" in getattr(value, "__dict__", ()):
        yield path, value.__wrapped__


def _inside_function(path: str, function: types.FunctionType) -> Iterator[Part | _Named]:
    yield "", Names(function.__globals__, tuple(names_used(function.__code__)))
    yield from ((path, each) for each in (function.__defaults__, function.__kwdefaults__) if each)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, Attribute(cell, "cell_contents")
    yield Entries(vars(function))
    yield from ((f"{path}.{name}", item) for name, item in vars(function).items())


def _inside_object(path: str, value: Any) -> Iterator[Part | _Named]:
    yield path, type(value)
    if hasattr(value, "__dict__"):
        yield Entries(vars(value))
        yield from ((f"{path}.{name}", item) for name, item in vars(value).items())
    members = (each for kind in type(value).__mro__ for each in vars(kind).values())
    slots = (each.__name__ for each in members if isinstance(each, types.MemberDescriptorType))
    skipped = ("__", "shape") if isinstance(value, Matrix) else "__"
    yield from _attributes(path, value, (name for name in slots if not name.startswith(skipped)))


def _attributes(path: str, owner: object, names: Iterable[str]) -> Iterator[Part | _Named]:
    for name in names:
        # A descriptor gives a new object each time, and writing that back would replace the descriptor.
        if not (isinstance(owner, type) and hasattr(vars(owner)[name], "__get__")):
            yield path if isinstance(owner, Matrix | Struct) else f"{path}.{name}", Attribute(owner, name)


def _is_sparse_matrix(value: object) -> bool:
    return _is_from(type(value), "scipy.sparse")


def _is_from(definition: object, package: str) -> bool:
    return str(definition.__module__).startswith(f"{package}.")


def _is_users_class(kind: type) -> bool:
    return is_users_module(kind.__module__) or hasattr(kind, "_data_oriented")


@functools.cache
def is_users_module(module: str | None) -> bool:
    """What `exec` defines in a namespace without a name has None for its module, and is the user's."""
    if module is None:
        return True
    package = module.partition(".")[0]
    loaded = (sys.modules.get(name) for name in (module, package) if name != "__main__")
    place = str([getattr(each, "__spec__", None) for each in loaded])
    installed = "site-packages" in place or "dist-packages" in place
    return package != "labkit" and package not in sys.stdlib_module_names and not installed
