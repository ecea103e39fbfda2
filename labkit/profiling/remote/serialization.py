"""Packs a workload, with all that it reads, for another process.

Functions and classes of a notebook go by value, with their source, and fields with their contents.
"""

import io
import linecache
import marshal
import pickle
import random
import types
import weakref
from typing import Any

import cloudpickle
import numpy as np

from labkit.lang.fields import arranging, snode
from labkit.lang.fields.field import ScalarField
from labkit.lang.fields.trees import Tree
from labkit.lang.functions.func import Decorated
from labkit.lang.meshes.mesh import MeshState
from labkit.profiling.jobs import CannotSendError
from labkit.profiling.sandbox import snapshot
from labkit.profiling.sandbox.isolation import Sandbox, no_printing
from labkit.profiling.sandbox.reachability import Names
from labkit.profiling.workload import Cell
from labkit.runtime import config, workspace
from labkit.runtime.storage.memory import Storage


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the name of its file.
        if isinstance(value, Decorated) and (value.__module__ == "__main__" or "<" in value.__qualname__):
            return object.__new__, (type(value),), value.function, None, None, type(value).__init__
        if value is arranging.root:
            return _root, ()
        if isinstance(value, Storage):
            return _storage, (value.nbytes, value.heap, snapshot.Tree(value).read())
        if isinstance(value, Tree):
            state = vars(value) | {"root": value.root() or snode.Root()}
            return object.__new__, (Tree,), state, None, None, _fill_tree
        if isinstance(value, ScalarField):
            return object.__new__, (ScalarField,), value.__getstate__(), None, None, _fill_field
        if isinstance(value, MeshState):
            raise TypeError("a mesh cannot be sent")
        return super().reducer_override(value)


def _root() -> snode.Root:
    return arranging.root


def _storage(nbytes: int, heap: Any, contents: Any) -> Storage:
    storage = Storage(nbytes, heap)
    if contents is None:
        storage.free("its SNode tree was destroyed")
    snapshot.Tree(storage).write(contents)
    return storage


def _fill_tree(tree: Tree, state: dict[str, Any]) -> None:
    vars(tree).update(state, root=weakref.ref(state["root"]))
    if (storage := state["_storage"]) and storage.heap and storage.alive:
        workspace.current().sparse_trees.add(tree)


def _fill_field(field: ScalarField, state: dict[str, Any]) -> None:
    vars(field).update(state)
    if field.is_placed:
        field.attach(field.leaf, state["_node"])


def pack(value: object, namespace: dict[str, Any] | None = None, stand_in: object = None) -> bytes:
    """Pickles `value`.

    Functions whose globals are `namespace` get `stand_in`, which must be part of `value`.
    """
    file = io.BytesIO()
    packer = _Packer(file)
    packer.globals_ref[id(namespace)] = stand_in
    packer.dump(value)
    return pickle.dumps((packer.sources, file.getvalue()))


def unpack(parcel: bytes) -> Any:
    sources, contents = pickle.loads(parcel)
    for name, lines in sources.items():
        # Without a time, `linecache` never looks for the file.
        linecache.cache[name] = sum(map(len, lines)), None, lines, name
    return pickle.loads(contents)


def pack_workload(sandbox: Sandbox) -> bytes:
    """Packs the workload with its inputs, before the first run. The error names what cannot be sent."""
    workload, namespace = sandbox.workload, {"__name__": "__main__"}
    seeds = random.getstate(), np.random.get_state(), workspace.current().random.get_state()
    state = sandbox.config, sandbox.outputs, *seeds
    if not isinstance(workload, Cell):
        return _packed({"the set-up function": workload}, (workload, namespace, {}, state), {}, namespace)
    assert isinstance(workload.inputs, Names)
    names = {name: workload.namespace[name] for name in workload.inputs.names if name in workload.namespace}
    whole = (
        (workload.source, workload.filename, linecache.getlines(workload.filename)),
        namespace,
        names,
        state,
    )
    return _packed({f"`{name}`": each for name, each in names.items()}, whole, workload.namespace, namespace)


def _packed(parts: dict[str, Any], whole: object, namespace: dict[str, Any], stand_in: object) -> bytes:
    try:
        return pack(whole, namespace, stand_in)
    except (TypeError, pickle.PicklingError):
        for name, part in parts.items():
            try:
                pack(part)
            except (TypeError, pickle.PicklingError) as error:
                raise CannotSendError(
                    f"{name} cannot go to the workers: {error}; make what it needs in the set-up"
                ) from None
        raise


def unpack_workload(parcel: bytes) -> Sandbox:
    workload, namespace, names, (settings, outputs, of_python, of_numpy, of_kernels) = unpack(parcel)
    namespace.update(names)
    if isinstance(workload, tuple):
        source, filename, lines = workload
        linecache.cache[filename] = len(source), None, lines, filename
        workload = Cell(source, filename, namespace)
    random.setstate(of_python)
    np.random.set_state(of_numpy)
    workspace.current().random.set_state(of_kernels)
    with config.using(settings):
        return Sandbox(workload, no_printing, outputs=outputs)
