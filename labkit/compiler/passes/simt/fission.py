"""Loop fission: one CPU thread runs a block by finishing each segment for all its threads before the next.

    for each thread:                   for each thread:  v = x[i];  kept[thread] = v
      v = x[i]                         for k in range(n):
      for k in range(n):     becomes     for each thread:  s[thread] = kept[thread]
        s[thread] = v                    for each thread:  kept[thread] += s[k]
        barrier
        v += s[k]

It takes predicated code, whose spine is uniform. A value that a later segment needs is computed again if that
is cheap, and is otherwise kept in a row with a cell for each thread. A shuffle reads another cell of a row.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial

from labkit.base.scalars import i32, u32, void
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.loop_plan import LoopPlan
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import FieldPlace
from labkit.compiler.passes.local_storage import partial_results
from labkit.compiler.passes.simt.memory import BlockMemory
from labkit.compiler.passes.simt.spine import Spine, SpineRewriter
from labkit.compiler.schedule import cost_model
from labkit.compiler.schedule.gpu_target import WARP

_DIVISIONS = ("floordiv", "mod", "truncdiv", "truncmod")


class Fission(SpineRewriter):
    """Emits `body`, whose index is the thread, into a loop over blocks. Each segment gets the `plan`."""

    thread: Op  # The index of the open segment's loop.

    def __init__(
        self, b: Builder, body: Region, uniform: Collection[Op], memory: BlockMemory, plan: LoopPlan
    ) -> None:
        super().__init__()
        self.b, self.spine, self.memory, self.plan = b, Spine(body, uniform), memory, plan
        self.recipes: dict[Op, Callable[[], Op]] = {body.indices[0]: lambda: self.thread}
        self.work: dict[Op, int] = {body.indices[0]: 0}  # Of the values that are computed again.
        self.rows: dict[Op, FieldPlace] = {}  # Of the locals that outlive their segment.
        self.fetched: set[Op] = set()

    # The spine

    def runs_once(self, op: Op, waiting: list[Op]) -> bool:
        is_check = isinstance(op, ops.Check) and not waiting and not any(map(self.spine.varies, op.args))
        return is_check or super().runs_once(op, waiting)

    def meet(self, members: list[Op], op: Op) -> Op | None:
        if isinstance(op, simt.Collective) and op.args:
            return self.exchange(members, op)
        self.segment(members)
        if not isinstance(op, simt.Collective):
            super().rewrite(op)
        return None

    def inline(self, region: Region) -> None:
        if region in self.spine.regions:
            self.region(region)
        else:
            super().inline(region)

    def exchange(self, members: list[Op], op: simt.Collective) -> Op | None:
        b, memory = self.b, self.memory
        if isinstance(op, simt.Barrier):
            count = b.append(ops.Accumulator(i32, kind="add"))
            with self.each_thread(members, op):
                b.emit(ops.Accumulate(void, (count, b.cast(self.fetch(op.args[0]), i32))))
            return b.emit(ops.Total(i32, (count,)))
        row = memory.row(op.dtype if isinstance(op, simt.Ballot) else op.args[0].dtype)
        if isinstance(op, simt.Ballot):
            with b.for_(b.const(0, i32), b.const(memory.threads // WARP, i32)) as warp:
                memory.store(row, [warp], b.const(0, u32))
            with self.each_thread(members, op):
                bit = b.arith("shl", b.cast(self.fetch(op.args[0]), u32), b.cast(self.lane(), u32))
                memory.update("or", row, [self.warp()], bit)
            self.recipes[op] = lambda: memory.load(row, [self.warp()])
            return None
        with self.each_thread(members, op):
            memory.store(row, [self.thread], self.fetch(op.args[0]))
            if op.args[0] in members:
                self.recipes[op.args[0]] = lambda: memory.load(row, [self.thread])
        is_shuffle = isinstance(op, simt.Shuffle)
        self.recipes[op] = partial(self.shuffled, op, row) if is_shuffle else partial(self.matches, row)
        return None

    def lane(self) -> Op:
        return self.b.arith("mod", self.thread, WARP)

    def warp(self) -> Op:
        return self.b.arith("floordiv", self.thread, WARP)

    def shuffled(self, op: Op, row: FieldPlace) -> Op:
        """Where it can, it chooses between whole runs of cells, which need no gather."""
        assert isinstance(op, simt.Shuffle)
        b, thread, offset = self.b, self.thread, self.fetch(op.args[1])

        def of(other: Op) -> Op:
            return self.memory.load(row, [other])

        if op.kind == "index":
            return of(b.add(b.mul(self.warp(), WARP), offset))
        if op.kind != "xor":
            shift = offset if op.kind == "down" else b.arith("neg", offset)
            is_inside = b.within(b.add(self.lane(), shift), 0, WARP - 1)
            return b.select(is_inside, of(b.add(thread, shift)), of(thread))
        if (constant(offset) or 0).bit_count() == 1:
            is_upper = b.arith("ne", b.arith("and", thread, offset), 0)
            return b.select(is_upper, of(b.sub(thread, offset)), of(b.add(thread, offset)))
        return of(b.arith("xor", thread, offset))

    def matches(self, row: FieldPlace) -> Op:
        b, own = self.b, self.memory.load(row, [self.thread])
        found = b.var("matches", b.const(0, u32))
        with b.for_(b.const(0, i32), b.const(WARP, i32)) as lane:
            is_equal = b.arith("eq", own, self.memory.load(row, [b.add(b.mul(self.warp(), WARP), lane)]))
            b.set(
                found, b.arith("or", b.get(found), b.arith("shl", b.cast(is_equal, u32), b.cast(lane, u32)))
            )
        return b.get(found)

    # Segments

    def segment(self, members: list[Op]) -> None:
        if members:
            with self.each_thread(members):
                pass

    @contextmanager
    def each_thread(self, members: list[Op], last: Op | None = None) -> Iterator[None]:
        """Emit the loop of a segment, at whose end the first operand of `last` can be fetched."""
        b, code = self.b, Region(members)
        inside, span = code.walk(), b.span
        own = set(inside)
        threads = [(b.const(0, i32), b.const(self.memory.threads, i32))]
        b.span = members[0].span if members else span
        sums = partial_results(self, ops.Parallel(void, regions=(code,)))
        with sums, b.parallel(threads, self.plan) as (self.thread,):
            self.fetched = set(own)
            for op in inside:
                for arg in op.args:
                    self.fetch(arg)
            for op in members:
                if isinstance(op, LocalArray) and self.spine.escapes(op, own):
                    (self.rows[op],) = self.memory.table(op.dtype, (op.length,))
            self.inline(code)
            b.span = span
            yield
            for op in members:
                is_operand = last is not None and op not in last.args[1:]
                is_kept = op in self.rows or op in self.recipes
                if not is_kept and self.spine.escapes(op, own, last if is_operand else None):
                    self.keep(op)
            written = code.effects().writes
            for local, row in self.rows.items():
                if isinstance(local, ops.Var) and local in written:
                    self.memory.store(row, [self.thread], b.get(self.value(local)))

    def fetch(self, value: Op) -> Op:
        """The value in the open segment."""
        if value in self.recipes and value not in self.fetched:
            self.fetched.add(value)
            self.values[value] = self.recipes[value]()
        return self.value(value)

    def keep(self, op: Op) -> None:
        """Make a value or a local of the open segment available to later ones."""
        b, memory = self.b, self.memory
        if self.plan_to_recompute(op) <= cost_model.MAX_RECOMPUTED_WORK:
            return
        row = memory.row(op.dtype)
        if isinstance(op, ops.Var):
            self.rows[op] = row
            self.recipes[op] = lambda: b.var(op.name, memory.load(row, [self.thread]))
        else:
            memory.store(row, [self.thread], self.value(op))
            self.recipes[op] = lambda: memory.load(row, [self.thread])

    def plan_to_recompute(self, op: Op, depth: int = 0) -> int:
        """The work of computing a value from the thread's index. If it is little, that is its recipe."""
        most = cost_model.MAX_RECOMPUTED_WORK
        if op in self.work or not self.spine.varies(op):
            return self.work.get(op, 0)
        if not isinstance(op, ops.Arith) or depth > most:
            return most + 1
        if op.kind in _DIVISIONS and constant(op.args[1]) is None:
            return most + 1
        work = self.work[op] = cost.weight(op) + sum(self.plan_to_recompute(a, depth + 1) for a in op.args)
        if work <= most:
            self.recipes[op] = lambda: self.b.apply(op.kind, tuple(map(self.fetch, op.args)), op.dtype)
        return work

    def rewrite(self, op: Op) -> Op | None:
        memory, args = self.memory, self.args(op)
        if isinstance(op, LocalArray) and op in self.rows:
            return None
        if isinstance(op, simt.Fence) and op.kind == "block":
            return None  # One CPU thread runs the whole block.
        if isinstance(op, GetAt | SetAt) and op.args[0] in self.rows:
            place, cell = self.rows[op.args[0]], [args[1], self.thread]
        elif isinstance(op, ops.Access) and op.place in memory.copies:
            place, cell = memory.copies[op.place], [self.value(index) for index in indices_of(op)]
        else:
            return super().rewrite(op)
        if isinstance(op, ops.Atomic):
            return memory.update(op.kind, place, cell, args[0])
        if isinstance(op, ops.Load | GetAt):
            return memory.load(place, cell)
        memory.store(place, cell, args[2 if isinstance(op, SetAt) else 0])
        return None
