"""What users find in `ti.types`."""

# ruff: noqa: F401

from typing import Any

from labkit.lang import dtypes, quant
from labkit.lang.argpack import argpack
from labkit.lang.arrays import ArrayType as ndarray
from labkit.lang.matrix_type import matrix, vector
from labkit.lang.signatures import ref, template
from labkit.lang.struct import struct
from labkit.types.scalars import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

float16, float32, float64 = f16, f32, f64
int8, int16, int32, int64 = i8, i16, i32, i64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64


def is_integral(dtype: Any) -> bool:
    return dtypes.resolve(dtype).is_integer


def is_real(dtype: Any) -> bool:
    return dtypes.resolve(dtype).is_float


def is_signed(dtype: Any) -> bool:
    return dtypes.resolve(dtype).is_signed
