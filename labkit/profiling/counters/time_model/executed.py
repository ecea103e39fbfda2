"""Counts the machine instructions that each task executes, from the runs of its basic blocks."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.base.span import Span
from labkit.compiler.cpu.code_map import CodeMap, MappedOp, Role
from labkit.profiling.counters.counts import TaskKey
from labkit.runtime.cpu.tracer import Team, TracedExecutable, Tracer
from labkit.runtime.launch_hook import LaunchRunner
from labkit.runtime.program import Launch

WINDOW = 200
"""The instructions among which a processor finds independent work."""


class Chain(NamedTuple):
    """A recurrence over all its runs: its cycles, and each load on it with its runs and its lanes.

    `exposed` is the share of its time that no other run of it overlaps.
    """

    span: Span | None
    cycles: float
    loads: list[tuple[Span | None, int, int]]
    exposed: float


@dataclass
class Executed:
    """One task's instructions over a step.

    `units` counts what they need: `issue`, each `Unit`, and the roles `shuffles` and `gathers`.
    `path_cycles` sums the critical paths of its blocks, as far as neighbouring blocks cannot hide them.
    """

    loop: Span | None
    launches: int
    is_first: bool
    team: int = 1
    is_shared: bool = False
    balance: float = 1.0
    units: Counter[str] = field(default_factory=Counter)
    lines: defaultdict[tuple[Role, Span | None], Counter[str]] = field(
        default_factory=lambda: defaultdict(Counter)
    )
    vector_ops: int = 0
    gathers: float = 0
    path_cycles: Counter[Span | None] = field(default_factory=Counter)
    chains: list[Chain] = field(default_factory=list)


def count_instructions(run: Callable[[LaunchRunner], None]) -> dict[TaskKey, Executed]:
    """`run` runs the step once, with its launches in the hands of the runner that it is given."""
    programs: dict[TracedExecutable, str] = {}

    def runner(launch: Launch) -> tuple[Number, ...]:
        programs.setdefault(tracer.executable(launch.program), launch.program.name)
        return tracer.run(launch)

    with Tracer("blocks") as tracer:
        run(runner)
    return {
        TaskKey(kernel, program, number): task
        for program, (executable, kernel) in enumerate(programs.items())
        for number, task in enumerate(_tasks(executable))
    }


def _tasks(executable: TracedExecutable) -> list[Executed]:
    code = executable.code.code_map
    assert code is not None
    runs: list[int] = executable.counters.sum(axis=0).tolist()
    tasks = [Executed(loop, executable.launches, number == 0) for number, loop in enumerate(code.loops)]
    lengths = np.zeros(len(runs))
    for instruction, block in zip(code.instructions, _blocks_of_instructions(code, runs), strict=True):
        if runs[block]:
            op, task = code.ops[instruction.op], tasks[instruction.block.task]
            needs = dict.fromkeys(_needs(op, instruction.units), runs[block])
            task.units.update(needs)
            task.lines[op.role, op.span].update(needs)
            task.vector_ops += runs[block] * (op.lanes > 1)
            lengths[block] += 1
    for op in code.ops:
        tasks[op.task].gathers += op.gathers * runs[op.block]
    for block, path in code.critical_paths.items():
        for op in map(code.ops.__getitem__, path):
            tasks[op.task].path_cycles[op.span] += runs[block] * op.cycles * min(lengths[block] / WINDOW, 1)
    for numbers, blocks, start in code.recurrences:
        chain = [code.ops[number] for number in numbers]
        if runs[start]:
            cycles = sum(op.cycles * runs[op.block] for op in chain)
            loads = [(op.span, runs[op.block], _lanes_in_flight(op)) for op in chain if op.is_load]
            length = sum(lengths[block] * runs[block] for block in blocks) / runs[start]
            slowest = max(chain, key=lambda op: (op.is_load, op.cycles))
            tasks[slowest.task].chains.append(Chain(slowest.span, cycles, loads, min(length / WINDOW, 1)))
    owners = np.array([block.task for block in code.blocks])
    for number, team in executable.teams.items():
        task = tasks[number]
        task.team, task.is_shared = team.threads, min(team) > 1
        task.balance = _balance(executable.counters[: team.pieces] @ (lengths * (owners == number)), team)
    return tasks


def _needs(op: MappedOp, units: list[Any]) -> list[str]:
    needs = ["issue", *units, *[op.role] * (op.role in ("shuffles", "gathers"))]
    return ["vector divide" if each == "divide" and op.lanes > 1 else each for each in needs]


def _lanes_in_flight(op: MappedOp) -> int:
    return max(op.lanes if op.gathers == 1 else round(1 / (op.gathers or 1)), 1)


def _blocks_of_instructions(code: CodeMap, runs: list[int]) -> list[int]:
    """A block that LLVM has added lies on an edge, so it counts as the rarer of the edge's ends."""
    every = code.instructions
    blocks = [code.blocks.get(each.block, -1) for each in every]
    targets = [each.text.rpartition(" ")[2] + ":" for each in every]
    labelled = {each.label: block for each, block in zip(every, blocks, strict=True) if block >= 0}
    sources = {target: block for target, block in zip(targets, blocks, strict=True) if block >= 0}
    for start, each in enumerate(every):
        if blocks[start] < 0:
            end = next(
                (at for at in range(start + 1, len(every)) if blocks[at] >= 0 or every[at].label), len(every)
            )
            before = sources.get(each.label, blocks[start - 1])
            after = labelled.get(targets[end - 1], blocks[end] if end < len(every) else -1)
            blocks[start:end] = [before if after < 0 else min(before, after, key=runs.__getitem__)] * (
                end - start
            )
    return blocks


def _balance(work: NDArray[np.float64], team: Team) -> float:
    """The threads' mean work over the longest, if each piece goes to the thread that is free first."""
    ends = [0.0] * team.threads
    for piece in work.tolist():
        heapq.heapreplace(ends, ends[0] + piece)
    return sum(ends) / team.threads / max(ends) if max(ends) else 1.0
