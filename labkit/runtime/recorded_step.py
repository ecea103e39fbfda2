"""Saves the launches of a step, so that a process under a profiler can repeat them.

    python -m labkit.runtime.recorded_step FILE BACKEND TIMES

The file is a row of pickles. A tree is saved before its first use, and again if Python has changed it.
"""

import ctypes
import pickle
import sys
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.options import Options
from labkit.compiler.passes.define.random import uses_random
from labkit.runtime import config, random_stream, workspace
from labkit.runtime.program import Launch, Program
from labkit.runtime.storage.memory import Storage


class Recorder:
    """Saves each launch that it is given, and then runs it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._numbers = weakref.WeakKeyDictionary[Storage | Program, int]()
        self._checksums: list[int | None] = []

    def __call__(self, launch: Launch) -> tuple[Number, ...]:
        program, storages = launch.program, launch.program.storages()
        trees = [self._number(storage) for storage in storages]
        changed = {
            tree: (storage.nbytes, storage.heap, storage.contents())
            for tree, storage in zip(trees, storages, strict=True)
            if self._checksums[tree] != _checksum(storage)
        }
        kernel = None if program in self._numbers else program.kernel
        draws = uses_random(program.kernel)
        seed, launches = workspace.current().random.get_state()
        entry = (
            (self._number(program), kernel, program.config.options, trees),
            changed,
            random_stream.State(seed, launches - draws),
            launch.params[: len(launch.params) - draws],
            [_SavedArray.of(array) for array in launch.host_arrays()],
        )
        pickle.dump(entry, self._file, protocol=5)  # Older protocols copy each tree first.
        results = launch.run()
        for tree, storage in zip(trees, storages, strict=True):
            self._checksums[tree] = _checksum(storage)
        return results

    def _number(self, item: Storage | Program) -> int:
        if item not in self._numbers:
            self._numbers[item] = len(self._checksums)
            self._checksums.append(None)
        return self._numbers[item]


def _checksum(storage: Storage) -> int:
    return hash(tuple(zlib.crc32(part.data) for part in storage.contents()))


class _SavedArray(NamedTuple):
    """A pickled array would lose its strides, which the launch's parameters hold."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    memory: bytes
    offset: int
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: NDArray[Any]) -> "_SavedArray":
        low, high = byte_bounds(array)
        memory = bytes((ctypes.c_char * (high - low)).from_address(low))
        return cls(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)

    def restored(self) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, bytearray(self.memory), self.offset, self.strides)


def repeat(path: Path, backend: Any, times: int) -> dict[int, Storage]:
    """Replay the saved launches, and return the trees as the last one left them."""
    storages: dict[int, Storage] = {}
    programs: dict[int, Program] = {}

    def program_for(number: int, kernel: Kernel, options: Options, trees: list[int]) -> Program:
        if number not in programs:
            bound = dict(zip(kernel.buffers, [storages[tree] for tree in trees], strict=False))
            programs[number] = Program(kernel, bound, config.Config(backend, options=options))
        return programs[number]

    with config.using(config.Config(backend)):
        for _ in range(times):
            for program, changed, random_state, params, arrays in _entries(path):
                for tree, (nbytes, heap, saved) in changed.items():
                    if tree not in storages:
                        storages[tree] = Storage(nbytes, heap)
                    storages[tree].restore(saved)
                workspace.current().random.set_state(random_state)
                program_for(*program).launch(params, [array.restored() for array in arrays])
    return storages


def _entries(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)


if __name__ == "__main__":
    for each in repeat(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])).values():
        each.for_reading()  # Waits for the device.
