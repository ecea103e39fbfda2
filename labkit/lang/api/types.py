"""What users find in `ti.types`."""

from typing import Any

from labkit.base.scalars import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from labkit.lang.api import quant
from labkit.lang.api.compound import matrix, struct, vector
from labkit.lang.core.unavailable import missing_attribute
from labkit.lang.fields.arrays import ArrayType as ndarray
from labkit.lang.functions.argpack import argpack, sparse_matrix_builder
from labkit.lang.functions.signatures import ref, template
from labkit.lang.values import dtypes
from labkit.lang.values.matrix_type import MatrixType

# fmt: off
__all__ = [
    "argpack",
    "f16",
    "f32",
    "f64",
    "float16",
    "float32",
    "float64",
    "i8",
    "i16",
    "i32",
    "i64",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_integral",
    "is_real",
    "is_signed",
    "is_tensor",
    "matrix",
    "ndarray",
    "quant",
    "ref",
    "sparse_matrix_builder",
    "struct",
    "template",
    "u1",
    "u8",
    "u16",
    "u32",
    "u64",
    "uint1",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "vector",
]
# fmt: on

float16, float32, float64 = f16, f32, f64
int8, int16, int32, int64 = i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64


def is_integral(dtype: Any) -> bool:
    return dtypes.resolve(dtype).is_integer


def is_real(dtype: Any) -> bool:
    return dtypes.resolve(dtype).is_float


def is_signed(dtype: Any) -> bool:
    return dtypes.resolve(dtype).is_signed


def is_tensor(dtype: Any) -> bool:
    return isinstance(dtype, MatrixType)


def __getattr__(name: str) -> Any:
    raise missing_attribute("ti.types", name)
