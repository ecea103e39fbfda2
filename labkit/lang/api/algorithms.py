"""`ti.algorithms`."""

import math

import numpy as np

from labkit.base.errors import TaichiIndexError, TaichiRuntimeTypeError
from labkit.base.scalars import integer_type
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.fields.ndarray import ndarray
from labkit.lang.frontend.intrinsics import static
from labkit.lang.kernels.annotations import Array, Index, Template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.particles.radix import iota, sort_by_key
from labkit.lang.particles.scan import PrefixSumExecutor
from labkit.lang.values import batched_writes
from labkit.lang.values.functions import bit_cast
from labkit.runtime import config

__all__ = ["PrefixSumExecutor", "parallel_sort"]


def parallel_sort(keys: Field, values: Field | None = None) -> None:
    """Sort a field in place, and move `values` alike. Equal keys keep their order, and NaN comes last."""
    fields = [keys] if values is None or values is keys else [keys, values]
    if not isinstance(keys, ScalarField) or not isinstance(fields[-1], Field):
        raise TaichiRuntimeTypeError("`parallel_sort` takes a scalar field of keys, and a field of values")
    if len(keys.shape) != 1 or fields[-1].shape != keys.shape:
        shapes = " and ".join(str(field.shape) for field in fields)
        raise TaichiIndexError(f"`parallel_sort` takes fields of one axis and one length, not of {shapes}")
    parts = dict.fromkeys(scalar for field in fields for scalar in field.scalar_fields())
    # The device moves one part at a time, but floats that share an exponent must move together.
    if config.current().on_gpu and not any(part.quant for part in parts):
        _sort_on_device(keys, list(parts))
        return
    order = np.argsort(keys.to_numpy(), kind="stable")
    with batched_writes.together():
        for part in parts:
            part.from_numpy(part.to_numpy()[order])


def _sort_on_device(keys: ScalarField, parts: list[ScalarField]) -> None:
    (count,), dtype = keys.shape, keys.dtype
    words = ndarray(integer_type(max(dtype.bits, 32), signed=False), count)
    _encode(keys, keys.placement.origin[0], words, integer_type(max(dtype.bits, 8), signed=False))
    _, order = sort_by_key(words, iota(count), (1 << dtype.bits) - 1)
    for part in parts:
        moved, (first,) = ndarray(part.dtype, count), part.placement.origin
        _gather(part, first, order, moved)
        _copy_back(moved, part, first)


@Kernel
def _encode(keys: Template, first: Index, words: Array, unsigned: Template) -> None:
    """Map the keys to unsigned integers of the same order. Both zeros get one word, and NaN the largest."""
    for i in words:
        key = keys[first + i]
        if static(keys.dtype.is_float):
            sign, bits = unsigned(1 << keys.dtype.bits - 1), bit_cast(key, unsigned)
            magnitude, infinity = bits & ~sign, bit_cast(keys.dtype(math.inf), unsigned)
            word = sign - magnitude if bits & sign else sign + magnitude
            words[i] = ~unsigned(0) if magnitude > infinity else word
        else:
            words[i] = unsigned(key) ^ unsigned(-keys.dtype.min)


@Kernel
def _gather(source: Template, first: Index, order: Array, target: Array) -> None:
    for i in order:
        target[i] = source[first + order[i]]


@Kernel
def _copy_back(source: Array, target: Template, first: Index) -> None:
    for i in source:
        if source[i] != 0 or target[first + i] != 0:  # As with `from_numpy`, a zero activates no cell.
            target[first + i] = source[i]
