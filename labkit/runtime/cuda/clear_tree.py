"""Deactivates all of a sparse tree in one launch, by zeroing what it has used. All trees share the kernel."""

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from labkit.compiler.cuda import nvrtc
from labkit.layouts.heap import UNIT_BYTES, Heap, Record
from labkit.runtime.cuda.device import Allocation
from labkit.runtime.cuda.stream import Stream

_THREADS = 256
_SOURCE = f"""
#include "{nvrtc.HEADER_NAME}"

// `records`, `start` and `end` are in units, as in layouts/heap.py.
extern "C" __global__ void __launch_bounds__({_THREADS}) clear_tree(
    u64 step, Status* status, u64* arrivals, u64* tree, u64 records, u64 start, u64 end
) {{
    if (status->last_step < step) return;
    const u64 unit = {UNIT_BYTES // 8}, stride = u64(gridDim.x) * {_THREADS};
    const u64 thread = u64(blockIdx.x) * {_THREADS} + threadIdx.x;
    u32* const counters = (u32*)(tree + records * unit);
    const u64 used = Min::of(u64(load_volatile(counters + {Record.USED_UNITS})), end - start);
    for (u64 at = (records + 1) * unit + thread; at < (start + used) * unit; at += stride) tree[at] = 0;
    for (u64 at = thread; 8 * at < used; at += stride) tree[end * unit + at] = 0;  // The marks.
    __syncthreads();  // Every thread of the block has read the counter.
    if (is_last_block(arrivals) && threadIdx.x == 0) {{
        counters[{Record.USED_UNITS}] = counters[{Record.BLOCK_UNITS}] = 0;
    }}
}}
"""


@lru_cache(1)
def _loaded(stream: Stream) -> tuple[Any, Allocation, Callable[[str], Any]]:
    """The function, its count of finished blocks, and the look-up that keeps it loaded."""
    look_up = stream.device.load(nvrtc.compile_cubin(_SOURCE, stream.device.target.architecture))
    return look_up("clear_tree"), stream.zeroed(8), look_up


def clear_tree(stream: Stream, address: int, heap: Heap) -> None:
    """Queue the launch. Like any other, it does nothing after one that has failed."""
    function, arrivals, _ = _loaded(stream)
    target = stream.device.target
    blocks = min(target.multiprocessors * target.resident_blocks(_THREADS), heap.end // _THREADS + 1)
    with stream.lock:
        values = stream.steps, stream.status.ptr, arrivals.ptr, address, heap.records, heap.start, heap.end
        frame = (ctypes.c_uint64 * len(values))(*values)
        pointers = (ctypes.c_void_p * len(values))(
            *(ctypes.addressof(frame) + 8 * at for at in range(len(values)))
        )
        stream.steps += 1
        stream.device.launch(function, blocks, _THREADS, ctypes.addressof(pointers))
