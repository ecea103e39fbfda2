"""Maps a kernel's machine code to its ops, and those to the user's lines. Profiles and the model use it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from labkit.base.span import Span
from labkit.compiler.cpu import latencies, vector_ops
from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.annotations import BasicBlock, find_blocks, with_line_table
from labkit.compiler.cpu.llvm.instructions import Instruction, read_assembly
from labkit.compiler.cpu.llvm.module import print_module
from labkit.compiler.ir import ops
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.schedule.cpu_target import Target

Role = Literal["arithmetic", "shuffles", "gathers", "atomics"]
"""What an op's instructions are for. Plain loads, stores and the control of loops count as arithmetic."""


class MappedOp(NamedTuple):
    """`gathers` is the part of one gather or scatter that the op makes. `cycles` is its latency."""

    span: Span | None
    task: int
    block: int
    role: Role
    lanes: int
    gathers: float
    cycles: int
    is_load: bool


class Recurrence(NamedTuple):
    """The `ops` of a chain through the iterations of a loop, which has these `blocks`.

    A new chain begins whenever the block `start` runs.
    """

    ops: list[int]
    blocks: range
    start: int


@dataclass(frozen=True)
class CodeMap:
    """`text` is the module with its ops numbered. Each block has a critical path, as numbers of ops."""

    text: str
    checks: list[Site]
    loops: list[Span | None]
    """Where each task begins."""
    ops: list[MappedOp]
    blocks: dict[BasicBlock, int]
    instructions: list[Instruction]
    critical_paths: dict[int, list[int]]
    recurrences: list[Recurrence]


def map_code(kernel: Kernel, target: Target, *, fast_math: bool) -> CodeMap:
    """`kernel` is in vector IR."""
    every: list[Op] = []
    text, checks = print_module(kernel, target, fast_math=fast_math, numbered=every)
    numbers = {op: number for number, op in enumerate(every)}
    blocks, starts = find_blocks(text)
    tasks = [block.task for block in blocks]
    loops = [task.span for task in kernel.body.ops]
    mapped, members = [], defaultdict(list)
    for number, op in enumerate(every):
        block = starts[number]
        members[block].append(op)
        span = op.span or loops[tasks[block]]
        timing = latencies.cycles(op), isinstance(op, ops.Read)
        mapped.append(MappedOp(span, tasks[block], block, _role(op), op.lanes, _gathers(op), *timing))
    recurrences = []
    for loop in every:
        if isinstance(loop, ops.For | ops.Loop) and (chain := latencies.recurrence(loop)):
            *path, local = [numbers[op] for op in chain]
            inside = range(starts[numbers[loop]] + 1, starts[numbers[loop.body.walk()[-1]]] + 1)
            recurrences += [Recurrence(path, inside, starts[local])] * bool(path)
    paths = {block: [numbers[op] for op in latencies.critical_path(each)] for block, each in members.items()}
    assembly = machine_code.annotated_assembly(with_line_table(text), target)
    return CodeMap(text, checks, loops, mapped, blocks, list(read_assembly(assembly)), paths, recurrences)


def _gathers(op: Op) -> float:
    if not isinstance(op, ops.Access):
        return 0
    return 1 if op.args[0].lanes > 1 else op.scattered and 1 / op.scattered


def _role(op: Op) -> Role:
    if isinstance(op, vector_ops.Prefetch) or (isinstance(op, ops.Update) and op.contended):
        return "atomics"
    if _gathers(op) or isinstance(op, vector_ops.Extract | vector_ops.Insert | vector_ops.EachLane):
        return "gathers"
    if isinstance(op, vector_ops.Permute):
        if op.lanes == 1 or (len(op.args) > 2 and op.args[0].lanes == 1) or _gathers(op.args[0]):
            return "gathers"
        return "shuffles" if len(op.args) > 1 or op.args[0].lanes > 1 else "arithmetic"
    return "shuffles" if isinstance(op, vector_ops.Across) else "arithmetic"
