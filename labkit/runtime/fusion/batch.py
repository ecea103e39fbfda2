"""A plan as the tables that `runtime/cpu/batch.ll` runs in one native call."""

import ctypes
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import Number
from labkit.runtime.backends import BACKENDS
from labkit.runtime.cpu.support import support
from labkit.runtime.fusion.plan import Plan
from labkit.runtime.fusion.recordable import Recordable
from labkit.runtime.program import Launch
from labkit.runtime.slots import slot_format
from labkit.runtime.storage import memory

Params = Sequence[Sequence[Number]]


class Batch:
    """It keeps no field alive, and is valid while those of its programs are."""

    def __init__(self, plan: Plan, sequence: Sequence[Recordable]) -> None:
        self.plan, self._moves_seen, self._support = plan, -1, support()
        formats = [slot_format([param.dtype for param in each.summary.kernel.params]) for each in sequence]
        layout = struct.Struct("".join(formats))
        self._params = np.zeros(layout.size + 1, np.uint8)
        params = self._params.ctypes.data + 8 * np.cumsum([0, *map(len, formats)], dtype=np.int64)
        spans = np.array([len(each.parts) for each in plan.programs])
        self._threads = max(each.config.options.threads for each in sequence)
        self._kept: list[Any] = []  # What the tables point to.
        programs = np.array([self._row_of(each) for each in plan.programs], np.int64)
        phases = []
        for lists, has_slabs in plan.phases:
            program, launch, *rows = np.vstack(lists).T
            own = params[launch], params[launch + spans[program]] - params[launch]
            calls = np.column_stack([programs[program, 0], *own, programs[program, 1:], *rows])
            calls = np.ascontiguousarray(calls)
            starts = self._address(calls) + calls.strides[0] * np.cumsum(
                [0, *map(len, lists)], dtype=np.int64
            )
            phases.append((self._address(starts), len(lists) * has_slabs))
        self._phases = ctypes.c_void_p(self._address(np.array(phases, np.int64))), ctypes.c_int64(len(phases))
        self._pack = partial(layout.pack_into, self._params.data, 0)

    def _address(self, table: Any) -> int:
        self._kept.append(table)
        return int(table.ctypes.data)

    def _row_of(self, program: Any) -> tuple[int, int, int]:
        """Its table of tasks, and the address and bytes of what follows the parameters in its frame."""
        executable = program.executable
        addresses = [tree.on_host(writes=False).address for tree in program.trees()]
        if executable.scratch_bytes:
            self._kept.append(scratch := memory.HostBlock(executable.scratch_bytes))
            addresses += executable.scratch_addresses(scratch.address)
        return executable.tasks_address, self._address(np.array(addresses, np.int64)), 8 * len(addresses)

    def run(self, params: Params, done: ctypes.c_int64) -> None:
        """`done` is set once all has run, even if an interrupt then keeps this from returning."""
        native = self._support
        if self._moves_seen != (moves := memory.moves_to_device):
            for program in self.plan.programs:
                for tree, writes in zip(program.trees(), program.binding.writes_tree, strict=True):
                    BACKENDS["cpu"].allocate(tree, writes)
            self._moves_seen = moves
        self._pack(*chain.from_iterable(params))
        with native.lock:
            if native.sites is not None:
                raise TaichiRuntimeError("a kernel cannot be called from a signal handler while another runs")
            if native.threads < self._threads:
                native.start_threads(self._threads)
            if failed := native.run_batch(*self._phases, done):
                executables = (each.binding.executable for each in self.plan.programs)
                next(each for each in executables if each.tasks_address == failed).raise_failure()

    def launches(self, params: Params) -> Iterator[Launch]:
        """The calls one by one, for a hook that counts their accesses."""
        programs, begun = list(self.plan.programs), set()
        for lists, has_slabs in self.plan.phases:
            for number, launch, *rows in np.vstack(lists).tolist():
                program = programs[number]
                own = [*rows[: 2 * has_slabs], *chain(*params[launch : launch + len(program.parts)])]
                yield Launch(program, own, program.trees(), (), continues=launch in begun)
                begun.add(launch)
