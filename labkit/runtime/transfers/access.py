"""Reads and writes fields from Python, whatever their layout and wherever their memory is.

NumPy reaches a plain field, one that is neither sparse nor quantized, directly. All else takes a kernel.

`fields` is one scalar field, or several that are active together, such as the members of a word. Those are
read in one pass and written by one store, which floats that share an exponent rely on. `values` and
`arrays` have an entry for each, and an array has its field's shape and type.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from labkit.base.scalars import Number
from labkit.layouts.placement import Placement
from labkit.runtime import config, workspace
from labkit.runtime.cuda.arrays import Array, DeviceArray
from labkit.runtime.storage.memory import Storage
from labkit.runtime.transfers import dense, field_kernels
from labkit.runtime.transfers.field_kernels import Fields, run, run_on_gpu

_CELLS_FILLED_BY_HOST = 1 << 10  # Uploading so few costs no more than a launch, and compiles nothing.


def is_recording() -> bool:
    """Whether a kernel would wait in a `ti.fused` block, where NumPy would have to end the wait."""
    return workspace.current().fused_block is not None and config.current().backend != "interpreter"


def copy_dense(field: tuple[Storage, Placement], source: tuple[Storage, Placement]) -> None:
    """Copy by a kernel, between plain fields of one type and one range of indices."""
    run(field_kernels.copy_dense, [field, source], ())


def fill(fields: Fields, values: Sequence[Number]) -> None:
    """Set the active cells."""
    if not _are_plain(fields) or is_recording():
        run(field_kernels.fill, fields, values)
        return
    (storage, layout), value = fields[0], np.array(values[0], fields[0][1].dtype.numpy)
    if layout.cells > _CELLS_FILLED_BY_HOST and (
        config.current().on_gpu or not storage.copies.host_is_current
    ):
        run_on_gpu(field_kernels.fill, storage, layout, [value.item()])
    else:
        dense.write_field(storage, layout, value)


def to_arrays(fields: Fields, arrays: Sequence[Any]) -> None:
    """Copy into NumPy arrays or `DeviceArray`s. Inactive cells give zeros."""
    on_gpu = isinstance(arrays[0], DeviceArray)
    if not _are_plain(fields):
        for array in arrays if fields[0][1].is_sparse and not on_gpu else ():
            array[...] = 0
        build = field_kernels.to_array if on_gpu else field_kernels.active_cells_to_array
        run(build, fields, _strides(arrays), arrays, writes=False)
    elif on_gpu:
        run_on_gpu(field_kernels.to_array, *fields[0], _strides(arrays), arrays, writes=False)
    else:
        dense.read_field(*fields[0], arrays[0])


def from_arrays(fields: Fields, arrays: Sequence[Any]) -> None:
    """Copy from NumPy arrays or `DeviceArray`s. It activates the cells whose value is not zero."""
    on_gpu = isinstance(arrays[0], DeviceArray)
    if not _are_plain(fields):
        aligned = arrays if on_gpu else [np.require(each, requirements="A") for each in arrays]
        run(field_kernels.from_array, fields, _strides(aligned), aligned)
    elif on_gpu:
        run_on_gpu(field_kernels.from_array, *fields[0], _strides(arrays), arrays)
    else:
        dense.write_field(*fields[0], arrays[0])


def copy_sparse(fields: Fields, sources: Fields) -> None:
    """Copy between sparse fields, in time proportional to their active cells. The two may be the same."""
    if any(a is not b for pair in zip(fields, sources, strict=True) for a, b in zip(*pair, strict=True)):
        run(field_kernels.copy, [*fields, *sources], ())


def find_outside(storage: Storage, layout: Placement, low: int, high: int) -> Any:
    """The value of some active cell whose whole part is not from `low` to `high`, or 0 if there is none."""
    dtype, found = layout.dtype, np.zeros(1, layout.dtype.numpy)
    if dtype.is_float:  # Bounds that are excluded. At 64 bits, no float lies at `low - 1`.
        limits = [min(low - 1.0, math.nextafter(low, -math.inf)), float(high + 1)]
    else:
        limits = [max(low, dtype.min), min(high, dtype.max)]
    run(field_kernels.find_outside, [(storage, layout)], limits, [found], writes=False)
    return found.item()


def deactivate_all(storage: Storage, cells: Placement, *, is_whole_tree: bool) -> None:
    """Deactivate all the `cells` of a sparse node. `is_whole_tree` says that the tree holds nothing else."""
    if is_whole_tree and config.current().on_gpu:
        storage.announce_write().clear_on_device()
    else:
        run(field_kernels.deactivate_all, [(storage, cells)], ())


def _are_plain(fields: Fields) -> bool:
    layout = fields[0][1]
    is_plain = not (layout.packing or layout.is_sparse)
    assert len(fields) == 1 or not is_plain, "a plain field comes alone"
    return is_plain


def _strides(arrays: Sequence[Array]) -> list[int]:
    return [step // array.itemsize for array in arrays for step in array.strides]
