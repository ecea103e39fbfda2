"""The parameters and results of kernels and functions, and the annotations that describe them."""

import ast
import inspect
import sys
import typing
from collections import ChainMap
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any

from labkit.base.errors import TaichiRuntimeTypeError, TaichiSyntaxError, TaichiTypeError
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.arrays import ArrayType
from labkit.lang.values import dtypes
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.references import StructReference
from labkit.lang.values.struct import StructType, leaf_values, leaves


@dataclass(frozen=True)
class template:
    """Annotates a parameter that is passed as it is, while compiling: a field, an object or a constant.

    A kernel is compiled again for each value. In a `ti.func`, it is also a reference to a variable.
    """


def ref(dtype: Any) -> template:
    """Annotates a parameter of a function that is a reference to the caller's variable."""
    return template()


def _is_value_type(annotation: Any) -> bool:
    return dtypes.is_scalar_type(annotation) or isinstance(annotation, MatrixType | StructType)


class Signature:
    """`annotations` has an entry for each parameter, None where there is none.

    `result` is None, a scalar, matrix or struct type, or a tuple of those. `leaves` has the name and the
    annotation of each parameter, with structs and argument packs replaced by their members.
    """

    def __init__(self, function: FunctionType, *, is_inlined: bool) -> None:
        self.name = function.__name__
        self._signature = inspect.signature(function)
        self.names = tuple(self._signature.parameters)
        self.defaults = {
            name: each.default
            for name, each in self._signature.parameters.items()
            if each.default is not each.empty
        }
        self.annotations = tuple(self._parameter(function, p) for p in self._signature.parameters.values())
        self.templates = {
            n for n, a in zip(self.names, self.annotations, strict=True) if isinstance(a, template)
        }
        pairs = zip(self.names, self.annotations, strict=True)
        self.leaves = [leaf for name, annotation in pairs for leaf in leaves(name, annotation)]
        self.has_structs = any(isinstance(annotation, StructType) for annotation in self.annotations)
        self.result = self._result(_evaluated(function, self._signature.return_annotation), is_inlined)
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        self.positional = -1 if inspect.Parameter.KEYWORD_ONLY in kinds else len(self.names)
        """How many arguments, given by position, need no binding."""

    def _parameter(self, function: FunctionType, parameter: inspect.Parameter) -> Any:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TaichiSyntaxError(
                f"`{self.name}` cannot take a variable number of arguments: `{parameter}`"
            )
        annotation = _evaluated(function, parameter.annotation)
        if annotation is template or annotation is ArrayType:
            return annotation()
        if annotation is None or _is_value_type(annotation) or isinstance(annotation, template | ArrayType):
            return annotation
        problem = f"the parameter `{parameter.name}` of `{self.name}` cannot have the type {annotation!r}"
        hint = "use a scalar, vector, matrix or struct type, `ti.template()` or `ti.types.ndarray()`"
        raise TaichiSyntaxError(hinted(problem, hint))

    def _result(self, annotation: Any, is_inlined: bool) -> Any:
        if typing.get_origin(annotation) in (tuple, list):
            annotation = typing.get_args(annotation)
        parts = annotation if isinstance(annotation, tuple | list) else [annotation]
        if annotation is not None and not all(map(_is_value_type, parts)):
            if is_inlined:
                return None  # Such as `ti.Vector`: a remark, which converts nothing.
            problem = f"`{self.name}` cannot return the type {annotation!r}"
            raise TaichiSyntaxError(
                hinted(problem, "use a scalar, vector, matrix or struct type, or a tuple of them")
            )
        return tuple(annotation) if isinstance(annotation, list) else annotation

    def is_reference(self, name: str, value: Any) -> bool:
        """Whether a function takes this argument itself, as it does a template or a struct's `self`."""
        return name in self.templates or isinstance(value, StructReference)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """A value for each parameter, in order."""
        if not kwargs and len(args) == self.positional:
            return args
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TaichiSyntaxError(f"`{self.name}({', '.join(self.names)})`: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def leaf_values(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """A value for each of `leaves`, from one for each parameter."""
        values: list[Any] = []
        for name, annotation, value in zip(self.names, self.annotations, args, strict=True):
            try:
                values += leaf_values(annotation, value)
            except TaichiTypeError as error:
                raise TaichiRuntimeTypeError(f"the argument `{name}` does not fit: {error}") from None
        return tuple(values)


def _evaluated(function: FunctionType, annotation: Any) -> Any:
    return evaluated(annotation, function.__code__.co_qualname, function.__globals__)


def evaluated(annotation: Any, qualname: str, namespace: dict[str, Any]) -> Any:
    """A string annotation is evaluated where its function or class is being defined."""
    while isinstance(annotation, str):
        names = {node.id for node in ast.walk(ast.parse(annotation.strip())) if isinstance(node, ast.Name)}
        scopes = []
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            code = frame.f_code
            encloses = qualname.startswith(code.co_qualname + ".")
            if encloses and not names.isdisjoint(code.co_varnames + code.co_cellvars + code.co_names):
                scopes.append(frame.f_locals)
            frame = frame.f_back
        annotation = eval(annotation, namespace, ChainMap(*scopes))
    return None if annotation is inspect.Parameter.empty else annotation
