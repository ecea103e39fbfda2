"""Runs traced kernels, and hands their records to a reader a buffer at a time.

Each worker is a thread that runs only while the caller waits for it, and stops when its buffer is full.
So the order of everything is fixed, whatever the cores and their load, and the caller stays in Python,
where an interrupt reaches it.
"""

import ctypes
import functools
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_bool, c_int64, c_void_p
from importlib.resources import files
from itertools import count, takewhile
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number, u64
from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.module import TASK_TABLE
from labkit.compiler.ir.loop_plan import MAX_THREADS
from labkit.compiler.ir.messages import Site
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule.cpu_target import host
from labkit.compiler.traced import Build, TracedCode, compile_traced
from labkit.runtime import kernel_cache
from labkit.runtime.cpu.loader import LoadedCode
from labkit.runtime.cpu.support import support
from labkit.runtime.program import Launch, Program
from labkit.runtime.slots import read_record, slot_format
from labkit.runtime.storage.memory import host_scratch

_MOST_RECORDS = 1 << 17  # For one worker. Fewer would mean more switches between threads.
_ALL_RECORDS = 1 << 22
_OVERHANG = 1024  # A vector of records is written before the test for a full buffer.
_CURSOR, _LIMIT, _SHARE, _COUNTERS, _CHUNKS_PER_ROW = 0, 1, slice(2, 4), slice(4, 7), 7
_COUNTER_ROWS_PER_THREAD = 16
_NATIVE = ("labkit_trace_cursor", "labkit_counters", "labkit_claim", "labkit_cold_poll", "labkit_cold_fail")
_TASK = CFUNCTYPE(None, c_void_p, c_int64)


class Streams(NamedTuple):
    """Worker w's unread records are `records[w, first[w]:last[w]]`, and more follow if it is `running`."""

    records: NDArray[np.int64]
    first: NDArray[np.int64]
    last: NDArray[np.int64]
    running: NDArray[np.bool_]


Reader = Callable[[Streams], int]
"""Reads records and advances `first`. Gives a running worker that it waits for, or -1 at the task's end."""


class _Coroutine:
    def __init__(self, function: Callable[[], None]) -> None:
        self._go, self._back = SimpleQueue[None](), SimpleQueue[None]()
        self._cancelled = self.finished = False
        self._thread = threading.Thread(target=self._run, args=(function,), daemon=True)
        self._thread.start()

    def _run(self, function: Callable[[], None]) -> None:
        self._go.get()
        if not self._cancelled:
            function()
        self.finished = True
        self._back.put(None)

    def resume(self) -> None:
        self._go.put(None)
        self._back.get()

    def pause(self) -> None:
        if not self._cancelled:
            self._back.put(None)
            self._go.get()

    def finish(self) -> None:
        """Let it run to its end without pausing."""
        self._cancelled = True
        self._go.put(None)
        self._thread.join()


@functools.cache
def _native_code() -> bytes:
    names = ("tracer.ll", "cold_calls.ll")
    text = "\n".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)
    return machine_code.object_code(f'target triple = "{host().triple}"\n{text}', host())


def traced_code(program: Program, build: Build) -> TracedCode:
    recipe = Recipe(program.kernel, program.config.options, host())
    compile_ = functools.partial(compile_traced, recipe, build)
    return kernel_cache.fetch(f"{build}\n{recipe.description()}", program.config, compile_)[0]


class Team(NamedTuple):
    """A loop that `threads` may share, in `pieces` that each have a row of counters."""

    threads: int
    pieces: int


class TracedExecutable:
    """Belongs to the `Tracer` that loaded it. `scratch` is what it takes from the pool.

    `counters` sums over its `launches`, with a row for each chunk of a loop, or for each run of chunks if
    there are many. `teams` has the tasks that share a loop, by their numbers.
    """

    def __init__(self, code: TracedCode, imports: dict[str, int]) -> None:
        self.code = code
        self.scratch = host_scratch.register(self, code.scratch, code.zeroed_bytes)
        self._loaded = LoadedCode(code.object_code, imports, [TASK_TABLE])
        table = ctypes.cast(self._loaded.address(TASK_TABLE), ctypes.POINTER(c_void_p))
        self.tasks: list[int] = list(takewhile(bool, (table[row] for row in count())))
        self.counters = np.zeros((_COUNTER_ROWS_PER_THREAD * code.threads, code.counters), np.int64)
        self.launches = 0
        self.teams: dict[int, Team] = {}


class Tracer:
    """Takes the place of `support.ll`. What a kernel prints is dropped; a failed check raises as usual."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._executables = weakref.WeakKeyDictionary[Program, TracedExecutable]()
        self._table = np.zeros((MAX_THREADS, 8), np.int64)
        on_record = (c_int64, c_void_p, c_int64)
        self._callbacks = {
            "labkit_share": CFUNCTYPE(None, c_int64, c_void_p, c_void_p, *[c_int64] * 3)(self._share),
            "labkit_trace_full": CFUNCTYPE(c_bool, c_int64)(self._pause),
            "labkit_poll": CFUNCTYPE(c_bool, c_int64)(self._pause),
            "labkit_stop": CFUNCTYPE(None)(self._stop),
            "labkit_log": CFUNCTYPE(c_bool, *on_record)(lambda *_: self._stopping),
            "labkit_fail": CFUNCTYPE(None, *on_record)(self._fail),
        }
        own = {name: ctypes.cast(each, c_void_p).value or 0 for name, each in self._callbacks.items()}
        self._native = LoadedCode(_native_code(), own | {"labkit_streams": self._table.ctypes.data}, _NATIVE)
        self._imports = own | {name: self._native.address(name) for name in _NATIVE}
        self._streams = _new_streams(0)
        self._workers: list[_Coroutine] = []
        self._team: list[Callable[[], None]] = []
        self._checks: Sequence[Site] = ()
        self._failure: Exception | None = None
        self._stopping: bool = False
        self._turns = count()

    def __enter__(self) -> "Tracer":
        return self

    def __exit__(self, *_: object) -> None:
        self._callbacks.clear()  # They refer to the tracer, which would keep its buffers until a collection.

    def executable(self, program: Program) -> TracedExecutable:
        if program not in self._executables:
            code = traced_code(program, self._build)
            self._executables[program] = TracedExecutable(code, support().addresses | self._imports)
        return self._executables[program]

    def run(self, launch: Launch, read: Reader | None = None) -> tuple[Number, ...]:
        """Without a reader, the records are dropped."""
        executable = self._running = self.executable(launch.program)
        executable.launches += 1
        code, area = executable.code, host_scratch.take(executable.scratch)
        addresses = [*launch.host_addresses(), *(area.origin + offset for offset in code.scratch)]
        layout = slot_format([*code.params, *[u64] * len(addresses)])
        arguments = struct.pack(layout, *launch.params, *addresses)
        frame = ctypes.create_string_buffer(arguments, len(arguments) + 8 * len(code.results))
        if len(self._streams.records) < code.threads:
            self._streams = _new_streams(code.threads)
        self._checks, self._failure, self._stopping = code.checks, None, False
        try:
            self._workers = [_Coroutine(lambda: self._launch(executable, frame))]
            while not self._workers[0].finished:
                self._read_task(read or self._drop_records)
        finally:
            self._stopping = True
            for worker in self._workers:
                worker.finish()
            self._team.clear()
            del self._running
        if self._failure:
            raise self._failure
        host_scratch.give_back(area)
        return struct.unpack_from(slot_format(code.results), frame, len(arguments))

    def _launch(self, executable: TracedExecutable, frame: object) -> None:
        counters = executable.counters
        for task in executable.tasks:
            self._table[: executable.code.threads, _COUNTERS] = (
                *[counters.ctypes.data] * 2,
                counters.strides[0],
            )
            _TASK(task)(frame, 0)
            self._streams.running[0] = False
            if self._pause(0):
                return

    def _drop_records(self, streams: Streams) -> int:
        streams.first[:] = streams.last
        running = streams.running.nonzero()[0]  # Each in turn, since one may be waiting for another.
        return int(running[next(self._turns) % len(running)]) if len(running) else -1

    def _read_task(self, read: Reader) -> None:
        streams = self._streams
        streams.first[:] = streams.last[:] = streams.running[:] = 0
        streams.running[0], waited_for = True, 0
        while waited_for >= 0:
            self._refill(waited_for)
            while self._team:
                streams.running[len(self._workers)] = True
                self._workers.append(_Coroutine(self._team.pop(0)))
            waited_for = read(Streams._make(part[: len(self._workers)] for part in streams))
        del self._workers[1:]

    def _refill(self, worker: int) -> None:
        records, first, last, running = self._streams
        buffer, unread = records[worker], last[worker] - first[worker]
        buffer[:unread] = buffer[first[worker] : last[worker]]
        start = buffer.ctypes.data
        self._table[worker, _CURSOR] = start + 8 * unread
        self._table[worker, _LIMIT] = start + 8 * (len(buffer) - _OVERHANG)
        self._workers[worker].resume()
        first[worker], last[worker] = 0, (self._table[worker, _CURSOR] - start) // 8
        running[worker] &= not self._workers[worker].finished

    # Generated code calls the rest, on the workers' threads.

    def _share(self, worker: int, task: int, frame: int, steps: int, chunk: int, wanted: int) -> None:
        """Deals the shares as `labkit_share` does."""
        if worker == 0:
            chunks = -(-steps // chunk)
            first, team = 0, max(min(wanted, chunks), 1)
            executable = self._running
            self._table[:team, _CHUNKS_PER_ROW] = per_row = max(-(-chunks // len(executable.counters)), 1)
            number, shared = executable.tasks.index(task), Team(wanted, -(-chunks // per_row))
            executable.teams[number] = max(shared, executable.teams.get(number, shared))
            for member in range(team):
                last = first + (chunks - first) // (team - member)
                self._table[member, _SHARE], first = (first, last), last
            self._team = [functools.partial(_TASK(task), frame, member) for member in range(1, team)]

    def _pause(self, worker: int) -> bool:
        self._workers[worker].pause()
        return self._stopping

    def _stop(self) -> None:
        self._stopping = True

    def _fail(self, worker: int, record: int, nbytes: int) -> None:
        if self._failure is None:
            site, values = read_record(self._checks, ctypes.string_at(record, nbytes))
            self._failure = site.exception(values)
            self._stopping = True


def _new_streams(workers: int) -> Streams:
    records = min(_MOST_RECORDS, _ALL_RECORDS // max(workers, 1)) + _OVERHANG
    first, last = np.zeros((2, workers), np.int64)
    return Streams(np.empty((workers, records), np.int64), first, last, np.zeros(workers, np.bool_))
