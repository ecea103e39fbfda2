"""Converts what a kernel or function returns to its annotated type, and a kernel's results to Python."""

import math
from collections.abc import Iterator
from typing import Any

from labkit.base.errors import TaichiSyntaxError, TaichiTypeError
from labkit.base.scalars import DataType, Number, u1
from labkit.compiler.ir.ops import Op
from labkit.lang.core.diagnostics import hinted
from labkit.lang.functions.signatures import Signature
from labkit.lang.values import dtypes, functions
from labkit.lang.values.arithmetic import to_op
from labkit.lang.values.components import describe_shape
from labkit.lang.values.matrix import Matrix, assemble
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.struct import StructType, assembled, leaf_values, leaves


def _parts(result: Any) -> tuple[Any, ...]:
    return () if result is None else result if isinstance(result, tuple) else (result,)


def _leaf_types(result: Any) -> list[Any]:
    return [kind for part in _parts(result) for _, kind in leaves("", part)]


def converted(signature: Signature, value: Any) -> Any:
    result = signature.result
    if result is None:
        return value
    if value is None:
        raise TaichiSyntaxError(f"`{signature.name}` is annotated to return a value, but this gives none")
    if not isinstance(result, tuple):
        return functions.cast(value, result)
    if not isinstance(value, tuple | list) or len(value) != len(result):
        raise TaichiSyntaxError(f"`{signature.name}` is annotated to return {len(result)} values")
    return tuple(map(functions.cast, value, result))


def converted_if_it_fits(signature: Signature, value: Any) -> Any:
    """For a `ti.func`. Taichi checks no vector or struct annotation, so programs have wrong ones."""
    result = signature.result
    if value is None or not isinstance(result, MatrixType | StructType):
        return converted(signature, value)
    try:
        return functions.cast(value, result)
    except (TaichiTypeError, ValueError):
        return value


def kernel_results(signature: Signature, value: Any) -> list[Op]:
    if signature.result is None and value is not None:
        problem = "a kernel that returns a value needs a return type"
        raise TaichiSyntaxError(hinted(problem, f"annotate it, as in `def {signature.name}(...) -> ti.f32`"))
    value = converted(signature, value)
    values = value if isinstance(signature.result, tuple) else [value]
    scalars: list[Any] = []
    pairs = zip(_parts(signature.result), values, strict=False)
    values = [leaf for kind, part in pairs for leaf in leaf_values(kind, part)]
    for annotation, part in zip(_leaf_types(signature.result), values, strict=True):
        if isinstance(part, Matrix) and not isinstance(annotation, MatrixType):
            raise TaichiTypeError(
                f"`{signature.name}` is annotated to return a scalar, not {describe_shape(part.shape)}"
            )
        scalars += part.entries if isinstance(part, Matrix) else [part]
    return [to_op(scalar) for scalar in scalars]


def result_types(signature: Signature) -> tuple[DataType, ...]:
    return tuple(
        dtype
        for part in _leaf_types(signature.result)
        for dtype in (
            [part.dtype] * math.prod(part.shape) if isinstance(part, MatrixType) else [dtypes.resolve(part)]
        )
    )


def to_python(result: Any, numbers: Iterator[Number]) -> Any:
    """Take the value of one annotation from a launch's results."""
    if isinstance(result, tuple):
        return tuple([to_python(part, numbers) for part in result])
    if isinstance(result, StructType):
        return assembled(result, lambda kind: to_python(kind, numbers))
    if isinstance(result, MatrixType):
        entries = [to_python(result.scalar, numbers) for _ in range(math.prod(result.shape))]
        return assemble(result.shape, entries, result.dtype.numpy)
    return bool(next(numbers)) if result is bool or result is u1 else next(numbers)
