"""The emulator refuses what a GPU would, or it would prove nothing."""

import ctypes

import numpy as np
import pytest

from labkit.compiler.cuda import nvrtc
from tests.cuda.emulator import DeviceFault


def launch(device, body, address, threads=64):
    head = 'extern "C" __global__ void __launch_bounds__(64) k(i32* x)'
    look_up = device.load(nvrtc.compile_cubin(f'#include "labkit.cuh"\n{head} {{ {body} }}', 90))
    slot = ctypes.c_uint64(address)
    pointers = (ctypes.c_void_p * 1)(ctypes.addressof(slot))
    device.launch(look_up("k"), 2, threads, ctypes.addressof(pointers))


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("if (threadIdx.x == 9) return; __syncthreads();", "same barrier"),
        ("if (threadIdx.x < 32) { __syncthreads(); *x = 1; } else { __syncthreads(); }", "same barrier"),
        ("if (threadIdx.x != 3) __shfl_down_sync(~0u, 1u, 1);", "shuffle's mask"),
        ("*x = 0x7fffffff; *x += 1;", "add_overflow"),
        ("*(i32*)((char*)x + 1) = 0;", "type_mismatch"),
    ],
)
def test_broken_rules_are_faults(emulator, body, fault):
    memory = emulator.allocate(8)
    with pytest.raises(DeviceFault, match=fault):
        launch(emulator, body, memory.ptr)
    launch(emulator, "__syncthreads();", memory.ptr)


def test_host_addresses_and_oversized_blocks_are_faults(emulator):
    host, memory = np.zeros(1, np.int32), emulator.allocate(4)
    with pytest.raises(DeviceFault, match="not device memory"):
        launch(emulator, "", host.ctypes.data)
    with pytest.raises(DeviceFault, match="cannot launch"):
        launch(emulator, "", memory.ptr, threads=65)
    with pytest.raises(DeviceFault, match="not device memory"):
        emulator.upload(memory.ptr + 1, host)
