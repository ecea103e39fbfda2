"""Subscripts and attributes. Both give a reference where they can, so that only what is used is loaded."""

import inspect
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from labkit.base.errors import TaichiTypeError
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields import cells, sparse
from labkit.lang.fields.arrays import ArrayArgument
from labkit.lang.fields.field import Field
from labkit.lang.fields.shared import SharedArray
from labkit.lang.fields.triplets import TripletWriter
from labkit.lang.frontend import iteration, text
from labkit.lang.frontend.elements import Element, ElementVariable, Neighbours, element_of
from labkit.lang.functions.func import Func
from labkit.lang.guards.call_log import is_ours
from labkit.lang.guards.plain_python import catch_up, guard_calls, guarded
from labkit.lang.guards.recorder import Guards
from labkit.lang.meshes.mesh import ElementSet
from labkit.lang.values import components
from labkit.lang.values.arithmetic import Expr
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.references import MatrixReference, Reference, StructReference, loaded
from labkit.lang.values.struct import Struct


def subscript(guards: Guards, owner: Any, key: Any, name: str) -> Any:
    """Evaluate `owner[key]`. `name` is what the source calls the owner."""
    if isinstance(key, Element):
        raise TaichiTypeError(hinted("an element of a mesh is not an index", "use its `.id`"))
    if isinstance(owner, MatrixReference):
        return owner.part(*components.locate(owner.shape, key))
    if isinstance(owner, StructReference):
        return owner.members[key] if key in owner.members else owner.load()[key]
    if isinstance(owner, Field):
        return sparse.list_of(owner, key, name) or cells.field_cell(owner, key, name)
    if isinstance(owner, ArrayArgument):
        return cells.array_cell(owner, key, name)
    if isinstance(owner, SharedArray):
        return owner.cell(key, name)
    if isinstance(owner, TripletWriter):
        return owner.entry(key, name)
    if isinstance(owner, Neighbours):
        return owner[key]
    if isinstance(owner, ElementSet):
        return element_of(owner, key)
    if isinstance(owner, Matrix):
        guards.whole(owner)
        return owner[key]
    if not hasattr(owner, "__getitem__") and not isinstance(owner, type):
        raise TaichiTypeError(f"`{name}` cannot be indexed: it is not a field, array, vector, matrix or list")
    if isinstance(owner, list | tuple | dict | np.ndarray) and text.is_run_time(key):
        problem = f"`{name}` is a Python `{type(owner).__name__}`, so its index must be known while compiling"
        hint = "loop with `ti.static`, or use a `ti.Vector`, a field or a `ti.types.ndarray()` argument"
        raise TaichiTypeError(hinted(problem, hint))
    return _item(guards, owner, key)


def _item(guards: Guards, owner: Any, key: Any) -> Any:
    catch_up(guards)
    getter = getattr(type(owner), "__getitem__", None)
    was_on = guards.log.switch(guards.log.is_on or isinstance(getter, FunctionType))
    value = owner[key]
    if isinstance(getter, Func):
        guards.attribute(type(owner), "__getitem__", getter)
    elif text.is_run_time(key) or text.is_run_time(value):
        if isinstance(getter, FunctionType):
            guard_calls(guards, [getter, owner, key])
    else:
        guards.item(owner, key, value)
        if not was_on:
            guards.log.take()  # The check reads the item itself, which is more precise.
    guards.log.switch(was_on)
    return value


def attribute(guards: Guards, owner: Any, name: str, owner_name: str) -> Any:
    if isinstance(owner, MatrixReference):
        if found := components.swizzle(owner.shape, name):
            return owner.part(*found)
        if name == "fill":
            return lambda val: owner.store(val)
    if isinstance(owner, StructReference | Struct):
        _guard_method(guards, type(owner) if isinstance(owner, Struct) else owner.kind, name)
    if isinstance(owner, StructReference):
        if name in owner.members:
            return owner.members[name]
        if isinstance(method := inspect.getattr_static(owner.kind, name, None), Func):
            return MethodType(method, owner)
        if isinstance(method, FunctionType):  # It sees a copy, so an assignment must fail and not be lost.
            return MethodType(method, owner.kind._of(MappingProxyType(loaded(owner.members))))  # type: ignore[arg-type]
    if isinstance(owner, sparse.DynamicList | Neighbours | SharedArray):
        return getattr(owner, name)
    if isinstance(owner, ElementVariable):
        owner = owner.load()
    if isinstance(owner, Element):
        member = owner.member(guards, name)
        return subscript(guards, member, Expr(owner.id()), name) if isinstance(member, Field) else member
    if isinstance(owner, Reference):
        return getattr(owner.load(), name)
    if isinstance(owner, Field | ArrayArgument) and name == "fill":
        return lambda val: _fill(guards, owner, val, owner_name)
    is_for_list = isinstance(owner, Field) and name in ("append", "length", "deactivate")
    if is_for_list and (only_list := sparse.list_of(owner, (), "list")):
        return getattr(only_list, name)
    if isinstance(owner, Matrix | Struct):
        guards.whole(owner)
        return getattr(owner, name)
    catch_up(guards)
    if isinstance(member := getattr(type(owner), name, None), property) and not isinstance(owner, Field):
        guards.getter(owner, name, member)
        if is_ours(type(owner)):
            return getattr(owner, name)
        with guarded(guards, [member.fget, owner]):
            value = getattr(owner, name)
        if not guards.log.is_users_class(type(owner)):
            guards.computed(owner, name, value)
        return value
    value = getattr(owner, name)
    guards.attribute(owner, name, value)
    return value


def _guard_method(guards: Guards, kind: type[Struct], name: str) -> None:
    """A struct is a value, so its methods and properties are guarded on its class."""
    if name in kind.methods:
        guards.pin(kind)
        guards.attribute(kind, name, member := getattr(kind, name))
        if isinstance(member, property):
            guards.log.switch(True)


def _fill(guards: Guards, target: Field | ArrayArgument, value: Any, name: str) -> None:
    with iteration.open_loop(iteration.domain_of(target, name)) as (indices, _):
        subscript(guards, target, indices, name).store(value)
