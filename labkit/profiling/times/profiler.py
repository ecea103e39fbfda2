"""Times the loops of the CPU kernels that run, and shares each loop's time among its lines by samples."""

import bisect
import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from labkit.base.scalars import Number
from labkit.base.span import Line
from labkit.compiler.cpu.code_map import CodeMap
from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.annotations import with_line_table
from labkit.compiler.cpu.llvm.instructions import read_line_table
from labkit.compiler.schedule.cpu_target import host
from labkit.profiling.counters.counts import CountersUnavailableError, TaskKey
from labkit.profiling.times.sampler import sampling
from labkit.runtime.cpu.executable import CpuExecutable
from labkit.runtime.cpu.support import support
from labkit.runtime.cpu.tracer import traced_code
from labkit.runtime.cpu.worker_ids import worker_ids
from labkit.runtime.program import Launch, Program

SAMPLES_PER_SECOND = 401  # A prime keeps step with no loop. In a virtual machine, a sample can take 40 us.


class TaskProfile(NamedTuple):
    """The measured time of a loop, or of the serial code between two, and the samples on its lines."""

    loop: Line | None
    seconds: float
    samples: Counter[Line | None]


class ProfiledInstruction(NamedTuple):
    """The samples of a run of instructions for one op stand at its last."""

    label: str
    text: str
    line: Line | None
    samples: int


Assembly = Mapping[str, list[ProfiledInstruction]]
"""By kernel."""


@dataclass(frozen=True)
class Profile:
    """`why_unsampled` is empty unless the system forbids sampling."""

    tasks: Mapping[TaskKey, TaskProfile]
    assembly: Assembly
    why_unsampled: str = ""


class Profiler:
    """Tell it of each launch inside `running`, with `note` or `launch`, and then take its `profile`."""

    def __init__(self, threads: int, per_second: int = SAMPLES_PER_SECOND) -> None:
        self._threads, self._per_second = threads, per_second
        self._seconds_before: dict[Program, list[float]] = {}
        self._samples, self._why_unsampled = Counter[int](), ""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        flag = support().times_tasks
        with contextlib.ExitStack() as stack:
            try:
                self._samples = stack.enter_context(sampling(worker_ids(self._threads), self._per_second))
            except CountersUnavailableError as error:
                self._why_unsampled = str(error)
            stack.callback(setattr, flag, "value", flag.value)
            flag.value = True
            yield

    def note(self, program: Program) -> None:
        """Call it before the program runs."""
        if program not in self._seconds_before and isinstance(program.executable, CpuExecutable):
            self._seconds_before[program] = program.executable.task_seconds

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        self.note(launch.program)
        return launch.run()

    def profile(self) -> Profile:
        """This compiles each kernel again, with a line table."""
        tasks, assembly = {}, dict[str, list[ProfiledInstruction]]()
        for number, (program, before) in enumerate(self._seconds_before.items()):
            executable, code = program.executable, traced_code(program, "blocks").code_map
            assert isinstance(executable, CpuExecutable) and code is not None
            by_row, by_line = self._samples_by_row(executable, code), [Counter[Line | None]() for _ in before]
            rows = []
            for instruction in reversed(code.instructions):
                line, samples = Line.of(code.ops[instruction.op].span), by_row.pop(instruction.row, 0)
                by_line[instruction.block.task][line] += samples
                rows.append(ProfiledInstruction(instruction.label, instruction.text, line, samples))
            assembly.setdefault(program.name, []).extend(reversed(rows))
            for task, seconds in enumerate(executable.task_seconds):
                timed = TaskProfile(Line.of(code.loops[task]), seconds - before[task], +by_line[task])
                tasks[TaskKey(program.name, number, task)] = timed
        return Profile(tasks, assembly, self._why_unsampled)

    def _samples_by_row(self, executable: CpuExecutable, code: CodeMap) -> Counter[int]:
        # An interrupt waits for a slow instruction to finish, so it is the one before that took the time.
        offsets = {at - executable.address - 1: count for at, count in self._samples.items()}
        offsets = {at: count for at, count in offsets.items() if 0 <= at < len(executable.object_code)}
        rows = Counter[int]()
        if offsets:
            table = read_line_table(machine_code.object_code(with_line_table(code.text), host()))
            if table.code == read_line_table(executable.object_code).code:
                for at, count in offsets.items():
                    rows[bisect.bisect_right(table.starts, at) - 1] += count
        return rows
