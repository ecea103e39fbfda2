"""A parallel prefix sum: add up chunks, scan their totals, and then scan each chunk from its offset."""

import numbers
from typing import Any

from labkit.base.errors import TaichiIndexError, TaichiRuntimeTypeError
from labkit.base.scalars import FROM_NUMPY, DataType, f64, u1
from labkit.lang.fields.arrays import as_launch_array
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.frontend.intrinsics import loop_config
from labkit.lang.kernels.annotations import Array, Index, Template
from labkit.lang.kernels.kernel import Kernel
from labkit.runtime import config
from labkit.runtime.storage.resident import ResidentArray

_SHORTEST_CPU_CHUNK = 1 << 15
_GPU_CHUNK, _GPU_BLOCK = 32, 128  # A thread's chunk of i32 is one cache line.


def _kernels(Values: Any) -> tuple[Kernel, Kernel]:
    """The two passes, for values that are a field or an array. The cells start at the index `first`."""

    @Kernel
    def add_chunks(values: Values, first: Index, length: Index, totals: Array, group: Template) -> None:
        loop_config(block_dim=group)
        for chunk in totals:
            start, total = first + chunk * length, totals.dtype(0)
            for k in range(start, start + length):
                total += values[k]
            totals[chunk] = total

    @Kernel
    def scan_chunks(
        values: Values, first: Index, count: Index, length: Index, before: Array, group: Template
    ) -> None:
        loop_config(block_dim=group)
        for chunk in range((count - 1) // length + 1):
            start, total = first + chunk * length, before[chunk - 1] if chunk else before.dtype(0)
            for k in range(start, start + min(length, count - chunk * length)):
                total += values[k]
                values[k] = values.dtype(total)

    return add_chunks, scan_chunks


_FOR_FIELDS, _FOR_ARRAYS = _kernels(Template), _kernels(Array)


class PrefixSumExecutor:
    """Replaces each of the first `length` cells by the sum of itself and all before it."""

    def __init__(self, length: int) -> None:
        if not isinstance(length, numbers.Integral) or length < 0:
            raise ValueError(f"the length of a prefix sum is an integer of at least 0, not {length!r}")
        self.sorting_length: int = int(length)
        self._totals: dict[tuple[int, DataType], ResidentArray] = {}

    def run(self, input_arr: Any) -> None:
        """Scan a field or an array in place. Integers wrap, and floats are added in f64."""
        if isinstance(input_arr, ScalarField):
            shape, dtype = input_arr.shape, input_arr.dtype
        elif isinstance(input_arr, Field):
            raise TaichiRuntimeTypeError(f"a prefix sum takes a field of scalars, not {input_arr!r}")
        else:
            array = as_launch_array("input_arr", input_arr, config.current().on_gpu)
            shape, dtype = array.shape, FROM_NUMPY.get(array.dtype, u1)
        if dtype is u1:
            raise TaichiRuntimeTypeError("a prefix sum takes integers or floats")
        if len(shape) != 1 or shape[0] < self.sorting_length:
            problem = f"this prefix sum takes one axis of at least {self.sorting_length} cells"
            raise TaichiIndexError(f"{problem}, not the shape {shape}")
        if self.sorting_length:
            self._scan(input_arr, self.sorting_length, f64 if dtype.is_float else dtype)

    def _scan(self, values: Any, count: int, sum_type: DataType) -> None:
        settings, is_field = config.current(), isinstance(values, ScalarField)
        add_chunks, scan_chunks = _FOR_FIELDS if is_field else _FOR_ARRAYS
        first = values.placement.origin[0] if is_field else 0
        length, group = _GPU_CHUNK, _GPU_BLOCK
        if not settings.on_gpu:
            # One thread needs only the second pass.
            chunks = 1 if settings.options.threads == 1 else 2 * settings.options.threads
            length, group = max(-(-count // chunks), _SHORTEST_CPU_CHUNK), 1
        earlier = (count - 1) // length  # No chunk needs the total of the last.
        if (earlier, sum_type) not in self._totals:
            self._totals[earlier, sum_type] = ResidentArray.zeros((earlier,), sum_type.numpy)
        totals = self._totals[earlier, sum_type]
        if earlier:
            add_chunks(values, first, length, totals, group)
            self._scan(totals, earlier, sum_type)
        scan_chunks(values, first, count, length, totals, group)
