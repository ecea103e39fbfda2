"""Fills and copies plain dense fields on the GPU, with kernels whose IR is built here.

Unlike those of `field_kernels`, one serves all fields of a layout, since each costs a run of NVRTC.
"""

import dataclasses
import functools
from typing import Any, Literal

from labkit.base.scalars import Number, i64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Param
from labkit.compiler.ir.places import ArrayPlace, Buffer, FieldPlace
from labkit.compiler.passes import dense
from labkit.layouts.placement import Placement
from labkit.runtime import config
from labkit.runtime.cuda import stream
from labkit.runtime.cuda.arrays import DeviceArray
from labkit.runtime.cuda.executable import CudaExecutable
from labkit.runtime.storage.memory import Storage

Action = Literal["fill", "to_array", "from_array"]


def fill(storage: Storage, layout: Placement, value: Number) -> None:
    _run("fill", storage, layout, [value])


def to_array(storage: Storage, layout: Placement, array: DeviceArray) -> None:
    """`array` has the field's shape and type."""
    _run("to_array", storage, layout, [step // array.itemsize for step in array.strides], array)
    stream.current().settle()


def from_array(storage: Storage, layout: Placement, array: DeviceArray) -> None:
    _run("from_array", storage, layout, [step // array.itemsize for step in array.strides], array)


def _run(
    action: Action, storage: Storage, layout: Placement, params: list[Any], *arrays: DeviceArray
) -> None:
    writes = action != "to_array"
    if writes:
        storage.announce_write()
    # With the field's start in the address, the components of a vector field share one kernel.
    address = storage.copies.on_device(writes=writes) + layout.first_byte
    settings = config.current()
    executable = _executable(
        action,
        dataclasses.replace(layout, first_byte=0),
        storage.nbytes,
        stream.current(),
        settings.offline_cache,
        settings.cache_folder,
    )
    executable.run(params, [address], arrays)


@functools.lru_cache(64)
def _executable(
    action: Action, layout: Placement, nbytes: int, _: stream.Stream, offline_cache: bool, cache_folder: Any
) -> CudaExecutable:
    b = Builder()
    field = FieldPlace("field", Buffer("field", "tree", nbytes), layout)
    shape = tuple(b.const(size, i64) for size in layout.shape)
    strides = tuple(Param(i64, name="stride") for _ in shape)
    array = ArrayPlace("array", Buffer("array", "array"), layout.dtype, shape, strides)
    value = Param(layout.dtype, name="value")
    with dense.each_cell(b, layout, follows=field) as cell:
        element = [b.sub(index, low) for index, low in zip(cell, layout.origin, strict=True)]
        if action == "to_array":
            b.store(array, element, b.load(field, cell))
        else:
            b.store(field, cell, value if action == "fill" else b.load(array, element))
    if action == "fill":
        kernel = Kernel(action, (value,), (field.buffer,), (), b.body)
    else:
        kernel = Kernel(action, strides, (field.buffer, array.buffer), (), b.body)
    return CudaExecutable(
        kernel, config.Config("cuda", offline_cache=offline_cache, cache_folder=cache_folder)
    )
