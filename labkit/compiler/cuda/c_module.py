"""Prints a lowered kernel as CUDA C: one `__global__` function for each task.

A task without a parallel loop is one thread. In one with a loop, every thread runs the code before it,
then its iterations; neighbouring threads take neighbouring values of the last index. If the loop has
reductions, the block that finishes last totals them, and its first thread runs the code after the loop.

A loop with loops nested in it gives each iteration to a whole block. The block's threads share the
iterations of each nested loop, and meet at a barrier after it.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce

from labkit.base.scalars import DataType, u32, u64
from labkit.compiler.analysis import cost
from labkit.compiler.cuda.c_arith import CExpr, binary, call, choice, convert, literal
from labkit.compiler.cuda.c_body import BodyPrinter, identity
from labkit.compiler.cuda.c_signature import CSignature
from labkit.compiler.cuda.c_text import identifier
from labkit.compiler.cuda.grid import Grid, plan_grid
from labkit.compiler.cuda.list_effects import ListEffects, list_effects
from labkit.compiler.cuda.narrow_terms import narrow_terms
from labkit.compiler.cuda.nvrtc import HEADER_NAME
from labkit.compiler.cuda.sharing import find_sharing
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant, info_of
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.printer import AXIS_NAMES
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.options import Options
from labkit.compiler.schedule import cost_model
from labkit.compiler.schedule.gpu_target import GpuTarget


@dataclass(frozen=True)
class Function:
    """A task's function. `slots` has each parameter's frame slot, and `partials` its reductions' words."""

    name: str
    grid: Grid
    slots: list[int]
    partials: int
    is_cleanup: bool
    lists: ListEffects
    dynamic_bytes: int = 0  # The shared memory that a launch must ask for.


@dataclass(frozen=True)
class Module:
    """The CUDA C of a kernel. The records of prints and failures refer to `sites` by number."""

    source: str
    functions: list[Function]
    sites: list[Site]
    remarks: tuple[Remark, ...]


def print_module(kernel: Kernel, options: Options, target: GpuTarget) -> Module:
    parts, functions, remarks = [f'#include "{HEADER_NAME}"\n'], [], list(kernel.remarks)
    sites: list[Site] = []
    may_have_returned, last = False, len(kernel.body.ops) - 1
    for position, task in enumerate(kernel.body.ops):
        assert isinstance(task, ops.Task)
        grid, on_grid = plan_grid(task, kernel, target)
        sharing = find_sharing(task)
        remarks += on_grid
        task = narrow_terms(task)
        if sharing.waits:
            remarks.append(Remark(Kind.FENCED, task.span))
        signature = CSignature(kernel, task, sharing)
        body = BodyPrinter(
            task,
            signature,
            sharing,
            sites,
            position,
            last,
            fast_math=options.fast_math,
            call_depth=options.gpu_call_depth,
        )
        partials = _TaskPrinter(body, grid).task(task, may_have_returned)
        parameters, slots, loads = signature.finish(
            len(kernel.params) + 1 if options.gpu_loads_scalars else 0
        )
        name = f"{identifier(kernel.name)}_task{position}"
        head = f'extern "C" __global__ void __launch_bounds__({_launch_bounds(task, grid)}) {name}('
        callees, closure = body.closure.finish(signature.variables())
        lines = [
            *callees,
            head,
            ",\n".join(f"    {each}" for each in parameters),
            ") {",
            *loads,
            *closure,
            *body.text.lines,
            "}\n",
        ]
        parts.append("\n".join(lines))
        is_cleanup = isinstance(task, ops.Cleanup)
        lists = list_effects(task, kernel, may_be_skipped=may_have_returned)
        functions.append(Function(name, grid, slots, partials, is_cleanup, lists, signature.dynamic_bytes))
        may_have_returned |= any(isinstance(op, ops.Return) for op in task.body.walk())
    return Module("\n".join(parts), functions, sites, tuple(dict.fromkeys(remarks)))


def _launch_bounds(task: ops.Task, grid: Grid) -> str:
    """The assembler takes the loops of a `ColdPath` for hot code, and would spill a large body around it.

    Asking for only one block on a multiprocessor lets it use a few more registers instead.
    """
    may_spill = cost.size(task.body) > cost_model.LARGE_GPU_BODY and any(
        isinstance(op, ops.ColdPath) for op in task.body.walk()
    )
    return f"{grid.threads}{', 1' * may_spill}"


def _longest(begin: Op, end: Op) -> int:
    return max(info_of(end).high - info_of(begin).low, 0)


class _TaskPrinter:
    def __init__(self, body: BodyPrinter, grid: Grid) -> None:
        self.body, self.text, self.grid = body, body.text, grid
        body.on_nested_loop = self.nested_loop

    def task(self, task: ops.Task, may_have_returned: bool) -> int:
        """Print the task, and return the number of words of `partials` that it uses."""
        body, loop = self.body, task.loop
        self.text.span = task.span
        # Only earlier tasks can make this true, so all threads agree, and none leaves others at a barrier.
        status = body.signature.fixed("status")
        position = 0 if isinstance(task, ops.Cleanup) else body.position  # It runs if its launch has begun.
        stopped = f"{status}->last_step < {body.step(position)}"
        returned = f" || {status}->returned == {body.step(0)}" * may_have_returned
        self.text.line(f"if ({stopped}{returned}) return;")
        if loop is None:
            body.region(task.body)
            return 0
        split = task.body.ops.index(loop)
        after = task.body.ops[split + 1 :]
        totals = [op for op in after if isinstance(op, ops.Total)]
        body.region(Region(task.body.ops[:split]))
        finished = Label("finished")
        body.on_fatal = finished if totals else None
        self.text.span = loop.span or task.span
        self.loop(loop)
        body.land(finished)
        self.text.span = loop.span or task.span
        if not totals:
            assert not any(op.effects().observable for op in after)
            return 0
        self.totals(totals)
        with self.text.braces("if (threadIdx.x == 0)"):
            body.region(Region([op for op in after if op not in totals]))
        return 1 + len(totals) * self.grid.most_blocks

    def sizes(self, loop: ops.Parallel) -> tuple[DataType, list[CExpr], CExpr]:
        """The type that counts the iterations, their number along each index, and in all."""
        longest = [_longest(begin, end) for begin, end in loop.bounds]
        counter = u32 if math.prod(max(length, 1) for length in longest) <= 1 << 31 else u64
        extents = [self.extent(begin, end, counter) for begin, end in loop.bounds]
        if all(constant(bound) is not None for bound in loop.args):
            trips = literal(math.prod(longest), counter)
        else:
            trips = self.named("trips", reduce(lambda a, b: binary(a, "*", b), extents), counter)
        return counter, extents, trips

    def nested_loop(self, loop: ops.Parallel) -> None:
        body, text = self.body, self.text
        counter, extents, trips = self.sizes(loop)
        outer, barrier = body.on_fatal, Label("barrier")
        body.on_fatal, step = barrier, literal(self.grid.threads, counter)
        with text.braces(f"for ({counter} cell = threadIdx.x; cell < {trips}; cell += {step})"):
            self.indices(loop, extents, counter, "cell")
            body.region(loop.body, ends_round=True)
        body.land(barrier)
        body.on_fatal, text.span = outer, loop.span or text.span
        text.line("__syncthreads();")

    def loop(self, loop: ops.Parallel) -> None:
        text, threads, batch = self.text, self.grid.threads, self.grid.batch
        counter, extents, trips = self.sizes(loop)
        tile = literal(threads * batch, counter)
        with ExitStack() as nest:
            if self.grid.cooperative:
                text.unplaced("#pragma unroll 1")
                nest.enter_context(
                    text.braces(f"for ({counter} flat = blockIdx.x; flat < {trips}; flat += gridDim.x)")
                )
            elif batch == 1:
                start = f"{counter} flat = blockIdx.x * {tile} + threadIdx.x"
                text.unplaced("#pragma unroll 1")
                nest.enter_context(text.braces(f"for ({start}; flat < {trips}; flat += gridDim.x * {tile})"))
            else:
                start = f"{counter} tile = blockIdx.x * {tile}"
                text.unplaced("#pragma unroll 1")
                nest.enter_context(text.braces(f"for ({start}; tile < {trips}; tile += gridDim.x * {tile})"))
                text.line(f"const i32 size = i32(Min::of({trips} - tile, {tile}));")
                text.unplaced(f"#pragma unroll {batch}")
                nest.enter_context(text.braces(f"for (i32 at = threadIdx.x; at < size; at += {threads})"))
                text.line(f"const {counter} flat = tile + at;")
            self.indices(loop, extents, counter, "flat")
            self.body.region(loop.body, ends_round=True)

    def named(self, stem: str, value: CExpr, dtype: DataType) -> CExpr:
        if value.code.isalnum():
            return value
        name = self.text.fresh(stem)
        self.text.line(f"const {dtype} {name} = {value};")
        return CExpr(name)

    def extent(self, begin: Op, end: Op, counter: DataType) -> CExpr:
        if constant(begin) is not None and constant(end) is not None:
            return literal(_longest(begin, end), counter)
        low, high = self.body.value(begin), self.body.value(end)
        length = convert(high, end.dtype, counter)
        if constant(begin) != 0:
            length = binary(length, "-", convert(low, begin.dtype, counter))
        return self.named("extent", choice(binary(low, "<", high), length, literal(0, counter)), counter)

    def indices(self, loop: ops.Parallel, extents: list[CExpr], counter: DataType, flat: str) -> None:
        rest = CExpr(flat)
        for axis in reversed(range(len(extents))):
            if extents[axis] == literal(0, counter):
                extents[axis] = literal(1, counter)  # Never reached, but it would not compile cleanly.
            index, begin = loop.body.indices[axis], loop.bounds[axis][0]
            position = binary(rest, "%", extents[axis]) if axis else rest
            value = convert(position, counter, index.dtype)
            if constant(begin) != 0:
                value = call("wrap_add", self.body.value(begin), value)
            self.body.bind(index, value, AXIS_NAMES[axis % 5])
            rest = binary(rest, "/", extents[axis])

    def totals(self, totals: list[ops.Total]) -> None:
        text, partials = self.text, self.body.signature.fixed("partials")
        finishing = []
        for number, total in enumerate(totals):
            (accumulator,) = total.args
            assert isinstance(accumulator, ops.Accumulator)
            shape = f"<{accumulator.kind.title()}, {self.grid.threads}>"
            row = f"{partials} + {1 + number * self.grid.most_blocks}"
            text.line(f"{call('share_block_total' + shape, row, self.body.partial(accumulator))};")
            finishing.append(call("grid_total" + shape, row, identity(accumulator)))
        text.line(f"if (!is_last_block({partials})) return;")
        for total, value in zip(totals, finishing, strict=True):
            self.body.bind(total, value, "total")
