"""A `Device` that runs the generated CUDA C on the CPU, under g++. Its times mean nothing.

It is serial, so it cannot show a missing atomic or fence. It does refuse what a GPU would: an address
outside its own memory, a launch beyond CUDA's limits, and a barrier or shuffle that threads miss.
"""

import ctypes
import itertools
import re
import subprocess
import time
import weakref
from collections import Counter
from pathlib import Path

import numpy as np

from labkit.compiler.cuda import nvrtc
from labkit.compiler.schedule.gpu_target import GpuTarget
from labkit.runtime.cuda.device import ALIGNMENT

HERE = Path(__file__).parent
CAPACITY = 8 << 30
MOST_SHARED_BYTES = 227 << 10
MOST_STACK_BYTES = 512 << 10  # CUDA's limit for a thread.
GARBAGE = 0xCD
FLAGS = [
    *(
        "-std=c++17",
        "-O0",
        "-fPIC",
        "-pipe",
        "-w",
        "-fno-exceptions",
        "-fno-gnu-unique",
        "-fno-asynchronous-unwind-tables",
    ),
    "-fsanitize=signed-integer-overflow,shift-exponent,integer-divide-by-zero,float-cast-overflow,alignment",
]
FUNCTION = re.compile(
    r'extern "C" __global__ void __launch_bounds__\((\d+)(?:, 1)?\) (\w+)\((.*?)\) \{', re.DOTALL
)


class DeviceFault(AssertionError):
    pass


class Allocation:
    def __init__(self, nbytes):
        self.nbytes = nbytes
        self.whole = np.zeros(nbytes + 2 * ALIGNMENT, np.uint8)
        self.whole[: 1 << 24] = GARBAGE
        self.ptr = self.whole.ctypes.data + -self.whole.ctypes.data % ALIGNMENT
        self.untouched = True


class EmulatedArray:
    """Stands for a CuPy array: NumPy cannot read it, and it has `get`, `set` and views."""

    def __init__(self, view):
        self._view, self.shape, self.dtype = view, view.shape, view.dtype

    @property
    def __cuda_array_interface__(self):
        return self._view.__array_interface__

    def __array__(self, *_, **__):
        raise TypeError("an array on the device is not converted implicitly")

    def __getitem__(self, key):
        return EmulatedArray(self._view[key])

    def get(self):
        return self._view.copy()

    def set(self, values):
        self._view[...] = values


class _Memory:
    """Lets a NumPy view keep an allocation alive."""

    def __init__(self, allocation, shape, dtype):
        self.allocation = allocation
        self.__array_interface__ = {"shape": shape, "typestr": dtype.str, "data": (allocation.ptr, False)}


def compile_cpp(*arguments, source=None):
    done = subprocess.run(["g++", *arguments], input=source, text=True, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr[:4000]


class Emulator:
    """`counts` has its waits and the bytes moved, and `launches` the name, blocks and threads of each."""

    name, ordinal = "emulated GPU", 0
    target = GpuTarget(multiprocessors=2)  # So that grids stride at small sizes.

    def __init__(self, folder, header=None, *, backwards=False):
        self._backwards, self.capacity = backwards, CAPACITY
        self._folder, self._numbers, self._libraries = folder, itertools.count(), {}
        self._allocations = weakref.WeakSet()
        self.counts, self.launches = Counter(), []
        self._threads = folder / "threads.so"
        compile_cpp("-std=c++17", "-O2", "-shared", "-fPIC", HERE / "threads.cpp", "-o", self._threads)
        self._run_grid = ctypes.CDLL(str(self._threads)).run_grid
        self._run_grid.restype = ctypes.c_char_p
        self._run_grid.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_uint, ctypes.c_uint, ctypes.c_bool]
        self._run_grid.argtypes += [ctypes.c_void_p, ctypes.c_uint]
        included = folder / nvrtc.HEADER_NAME
        included.write_text(f'#include "{HERE / "builtins.h"}"\n{header or nvrtc.header()}')
        compile_cpp(*FLAGS, "-x", "c++-header", included, "-o", f"{included}.gch")

    def allocate(self, nbytes):
        assert nbytes > 0
        if nbytes > self.free_bytes():
            raise MemoryError(f"cannot allocate {nbytes / 2**30:,.1f} GiB on the {self.name}")
        allocation = Allocation(nbytes)
        self._allocations.add(allocation)
        return allocation

    def allocated_bytes(self):
        return sum(allocation.nbytes for allocation in self._allocations)

    def free_bytes(self):
        return self.capacity - self.allocated_bytes()

    def new_array(self, shape, dtype):
        dtype = np.dtype(dtype)
        allocation = self.allocate(int(np.prod(shape)) * dtype.itemsize or 1)
        return EmulatedArray(np.asarray(_Memory(allocation, tuple(shape), dtype)))

    def _owner(self, address, nbytes):
        for allocation in self._allocations:
            if allocation.ptr <= address <= allocation.ptr + allocation.nbytes - nbytes:
                return allocation
        raise DeviceFault(f"{nbytes} bytes at {address:#x} are not device memory")

    def holds(self, address):
        return any(each.ptr <= address < each.ptr + each.nbytes for each in self._allocations)

    def _touch(self, address, nbytes):
        self._owner(address, nbytes).untouched = False

    def zero(self, address, nbytes):
        # The system's fresh pages are zero, and a field of gigabytes should not touch them all.
        ctypes.memset(address, 0, min(nbytes, 1 << 24) if self._owner(address, nbytes).untouched else nbytes)

    def copy(self, target, source, nbytes):
        self._owner(source, nbytes)
        self._touch(target, nbytes)
        ctypes.memmove(target, source, nbytes)

    def upload(self, address, source):
        assert source.flags.c_contiguous and source.size
        self._touch(address, source.nbytes)
        self.counts["uploaded"] += source.nbytes
        ctypes.memmove(address, source.ctypes.data, source.nbytes)

    def download(self, address, target):
        assert target.flags.c_contiguous and target.flags.writeable and target.size
        self._owner(address, target.nbytes)
        self.counts.update(downloaded=target.nbytes, waits=1)
        ctypes.memmove(target.ctypes.data, address, target.nbytes)

    def load(self, cubin):
        assert cubin.image.startswith(b"\x7fELF")
        if cubin.source not in self._libraries:
            self._libraries[cubin.source] = self._build(cubin.source)
        return self._libraries[cubin.source].__getitem__

    def _build(self, source):
        functions = {}
        for bound, name, parameters in FUNCTION.findall(source):
            types = [re.sub(r"( __restrict__)? \w+$", "", each.strip()) for each in parameters.split(",")]
            arguments = ", ".join(f"*({type_}*)slots[{at}]" for at, type_ in enumerate(types))
            source += f'\nextern "C" void start_{name}(void** slots) {{ {name}({arguments}); }}'
            functions[name] = int(bound), types
        # Linked apart, or g++ would add the sanitizer's own library.
        path = self._folder / f"kernel{next(self._numbers)}"
        compile_cpp(*FLAGS, "-I", self._folder, "-c", "-x", "c++", "-", "-o", f"{path}.o", source=source)
        subprocess.run(["ld", "-shared", "-Bsymbolic", f"{path}.o", self._threads, "-o", path], check=True)
        library = ctypes.CDLL(str(path))
        return {
            name: (name, (library[f"start_{name}"], library.spoil_shared), *facts)
            for name, facts in functions.items()
        }

    def reserve_stack(self, nbytes):
        if nbytes > MOST_STACK_BYTES:
            raise MemoryError(f"the {self.name} has no room for {nbytes:,} bytes of stack in each thread")
        self.counts["stack"] = max(self.counts["stack"], nbytes)

    def launch(self, function, blocks, threads, parameters, shared=0):
        name, entries, bound, types = function
        if not (1 <= blocks < 2**31 and 1 <= threads <= min(bound, 1024) and 8 * len(types) <= 4096):
            raise DeviceFault(f"{name} cannot launch as {blocks} x {threads} with {len(types)} parameters")
        for type_, slot in zip(types, (ctypes.c_void_p * len(types)).from_address(parameters), strict=True):
            if type_.endswith("*") and (address := ctypes.c_uint64.from_address(slot).value):
                self._touch(address, 0)
        if shared > MOST_SHARED_BYTES:
            raise DeviceFault(f"{name} asks for {shared} bytes of shared memory")
        self.launches.append((name, blocks, threads))
        memory = np.zeros(shared + 8, np.uint8)
        fault = self._run_grid(
            *entries, parameters, blocks, threads, self._backwards, memory.ctypes.data, shared
        )
        if fault := fault or (memory[shared:].any() and b"a write went beyond the dynamic shared memory"):
            raise DeviceFault(f"{name}: {fault.decode()}")

    def graph(self, capture):
        """Like CUDA, it copies the arguments when a launch is captured."""
        nodes = []

        def add(function, blocks, threads, parameters, shared):
            slots = (ctypes.c_void_p * len(function[-1])).from_address(parameters)
            values = np.array([ctypes.c_uint64.from_address(slot).value for slot in slots], np.uint64)
            pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
            nodes.append(((function, blocks, threads, pointers.ctypes.data, shared), values, pointers))

        def replay():
            self.counts["replays"] += 1
            for arguments, *_ in nodes:
                Emulator.launch(self, *arguments)

        self.counts["captures"] += 1
        capture(add)
        return replay

    def wait(self, stream=0):
        self.counts["waits"] += 1

    def wait_for_other_streams(self):
        pass

    def time(self, enqueue):
        started = time.perf_counter()
        enqueue()
        self.counts.update(waits=1, timed=1)
        return time.perf_counter() - started
