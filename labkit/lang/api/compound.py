"""Vectors, matrices, structs and their types as users name them, with `field` and `ndarray` constructors.

The classes in `values` know nothing of fields, so those constructors are added here, in subclasses.
"""

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from labkit.base.errors import TaichiSyntaxError
from labkit.lang.core import autoreload
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields import struct_field
from labkit.lang.fields.declaring import matrix_field
from labkit.lang.fields.field import MatrixField
from labkit.lang.fields.ndarray import Ndarray, ndarray
from labkit.lang.functions.signatures import evaluated
from labkit.lang.values import matrix as matrix_values
from labkit.lang.values import matrix_type
from labkit.lang.values import struct as struct_values


class _PublicClass(type):
    """Makes `isinstance(a + b, ti.Vector)` true: operations give instances of the base class."""

    def __instancecheck__(cls, value: Any) -> bool:
        return cls.__subclasscheck__(type(value))

    def __subclasscheck__(cls, kind: type) -> bool:
        is_public = cls.__module__ == __name__  # A user's subclass keeps Python's rule.
        return issubclass(kind, cls.__bases__) if is_public else super().__subclasscheck__(kind)


class Matrix(matrix_values.Matrix, metaclass=_PublicClass):
    """A small matrix, made from a list of rows."""

    __slots__ = ()

    @staticmethod
    def field(n: int, m: int, dtype: Any, *args: Any, **options: Any) -> MatrixField:
        """A field of n x m matrices. It takes the options of `ti.field`."""
        return matrix_field((n, m), dtype, *args, **options)

    @staticmethod
    def ndarray(n: int, m: int, dtype: Any, shape: Any, needs_grad: bool = False) -> Ndarray:
        return matrix(n, m, dtype).ndarray(shape, needs_grad)


class Vector(matrix_values.Vector, metaclass=_PublicClass):
    """A small vector, made from a list."""

    __slots__ = ()

    @staticmethod
    def field(n: int, dtype: Any, *args: Any, **options: Any) -> MatrixField:
        """A field of vectors of n. It takes the options of `ti.field`."""
        return matrix_field((n,), dtype, *args, **options)

    @staticmethod
    def ndarray(n: int, dtype: Any, shape: Any, needs_grad: bool = False) -> Ndarray:
        return vector(n, dtype).ndarray(shape, needs_grad)


class Struct(struct_values.Struct, metaclass=_PublicClass):
    """Named members, as in `ti.Struct(a=1, b=2.0)` or `ti.Struct({...})`."""

    __slots__ = ()

    @staticmethod
    def field(members: Mapping[str, Any], *args: Any, **options: Any) -> struct_field.StructField:
        """A field of structs with these names and types. It takes the options of `ti.field`."""
        return StructType(members).field(*args, **options)


class MatrixType(matrix_type.MatrixType):
    def field(self, *args: Any, **options: Any) -> MatrixField:
        return matrix_field(self.shape, self.scalar, *args, **options)

    def ndarray(self, shape: Any, needs_grad: bool = False) -> Ndarray:
        return ndarray(self, shape, needs_grad)


class StructType(struct_values.StructType):
    def field(self, *args: Any, **options: Any) -> struct_field.StructField:
        return struct_field.declare(self, *args, **options)


def vector(n: int | None = None, dtype: Any = None) -> MatrixType:
    return MatrixType((n,), dtype)


def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> MatrixType:
    return MatrixType((n, m), dtype)


def struct(**members: Any) -> StructType:
    return StructType(members)


def dataclass(cls: type) -> StructType:
    """Make a struct type of a class: its annotations are the members, and its functions the methods."""
    namespace = sys._getframe(1).f_globals
    members = {
        name: evaluated(annotation, cls.__qualname__, namespace)
        for base in reversed(cls.__mro__)
        for name, annotation in inspect.get_annotations(base).items()
    }
    if defaults := [name for name in members if hasattr(cls, name)]:
        problem = f"the member `{defaults[0]}` of `{cls.__name__}` cannot have a default"
        raise TaichiSyntaxError(hinted(problem, "members that are not given are zero"))
    methods = {
        name: value
        for base in reversed(cls.__mro__[:-1])
        for name, value in vars(base).items()
        if name != "__init__" and (callable(value) or not name.startswith("__"))
    }
    result = StructType(members, cls.__name__, methods)
    result.__module__ = cls.__module__  # A reload updates only what a module has defined itself.
    autoreload.register()
    return result
