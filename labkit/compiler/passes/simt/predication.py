"""Makes all threads of a block take one path along the spine. Each knows whether it is `active` there.

    if c:                          if any thread has c:
      a                              if c: a
      barrier          becomes       raise unless all threads have c
      b                              barrier
                                     if c: b

A thread that jumps while others do not sets a flag, and is idle until the jump's target. So no barrier can
hang, and a warp operation always has its 32 lanes, of which the idle ones contribute nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from labkit.base.errors import TaichiRuntimeError
from labkit.base.scalars import i32, u1, u32, void
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.ir import ops, semantics, simt
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.local_arrays import LocalArray
from labkit.compiler.ir.ops import Label, Op, Region, Slot
from labkit.compiler.passes.simt.blocks import ThreadProgram
from labkit.compiler.passes.simt.spine import Spine, SpineRewriter
from labkit.compiler.schedule.gpu_target import WARP

_FAILED = Label("failed")  # Stands for the end of the kernel, to which a GPU's thread cannot jump alone.
_BARRIER_HINT = "move the barrier out of the `if`, and let no thread skip it by `continue` or `break`"


def predicate(program: ThreadProgram, *, on_gpu: bool) -> tuple[Region, set[Op]]:
    """The body of the loop over threads, and its locals that are the same in all of them."""
    rewriter = _Predication(program, on_gpu)
    rewriter.region(program.start)
    rewriter.exists = rewriter.value(program.exists)
    rewriter.active = rewriter.exists
    rewriter.region(program.body)
    return Region(rewriter.b.body.ops, (program.thread,)), rewriter.uniform


def _is_fatal(op: Op) -> bool:
    return isinstance(op, ops.Check) and op.fatal


def _owned_arrays(body: Region) -> set[object]:
    """The shared places of which no two threads write one cell. Their updates need not be atomic."""
    found = LoopAccesses(ops.Parallel(void, regions=(body,)))
    return {
        resource
        for resource, accesses in found.by_resource.items()
        if simt.is_shared(accesses[0]) and found.writes_are_disjoint(accesses)
    }


class _Predication(SpineRewriter):
    def __init__(self, program: ThreadProgram, on_gpu: bool) -> None:
        super().__init__()
        whole = Region([*program.start.ops, *program.body.ops], (program.thread,))
        self.program, self.on_gpu, self.spine = program, on_gpu, Spine(whole)
        self.owned = _owned_arrays(whole)
        self.active: Op = self.b.const(1, u1)
        self.exists: Op = self.active
        self.uniform: set[Op] = set()
        self.left: dict[Label, Op] = {}  # For each label that threads leave one by one, whether this one has.
        self.segment_end = Label("segment")
        self.by_warp = False  # Whether each warp of a GPU takes its own path here.
        self.defers_failures = on_gpu and any(map(_is_collective, whole.walk()))
        if self.defers_failures:
            self.left[_FAILED] = self.b.var("failed", self.b.const(0, u1))

    # Thread code

    def exits(self, members: list[Op]) -> list[Label]:
        """The labels on the spine to which a thread may jump alone from these ops."""
        inside = Region(members).walk()
        masked = self.spine.divergence.masked_leaves
        labels = {op.label for op in inside if isinstance(op, ops.Leave) and op in masked}
        labels |= {_FAILED} if any(map(_is_fatal, inside)) else set()
        return [label for label in self.left if label in labels]

    def without_those_that_left(self, active: Op, members: list[Op]) -> Op:
        b = self.b
        return b.all([active, *(b.arith("not", b.get(self.left[label])) for label in self.exits(members))])

    def segment(self, members: list[Op]) -> None:
        b, inside = self.b, set(Region(members).walk())
        # A sparse tree's own code, which is made later, can fail too.
        may_fail = self.defers_failures and any(_is_fatal(op) or isinstance(op, ops.TreeOp) for op in inside)
        if not members or (constant(self.active) == 1 and not may_fail and not self.exits(members)):
            self.inline(Region(members))
            return
        span, guarded, carried = b.span, dict[Op, None](), {}
        for op in members:
            if isinstance(op, ops.Arith | LocalArray) and guarded.keys().isdisjoint(op.args):
                self.inline(Region([op]))
                continue
            guarded[op] = None
            if self.spine.escapes(op, inside):
                b.span = op.span
                carried[op] = b.var(getattr(op, "name", "value"), b.const(0, op.dtype))
        self.segment_end = Label("segment")
        with b.if_(self.active), b.block(self.segment_end, simt.Segment if may_fail else ops.Block):
            for op in guarded:
                b.span = op.span
                if op in carried and isinstance(op, ops.Var):
                    self.values[op] = carried[op]
                    b.set(carried[op], self.value(op.args[0]))
                    continue
                self.inline(Region([op]))
                if op in carried and b.reachable:
                    b.set(carried[op], self.value(op))
        self.values.update({op: v if isinstance(op, ops.Var) else b.get(v) for op, v in carried.items()})
        self.active, b.span = self.without_those_that_left(self.active, members), span

    def rewrite(self, op: Op) -> Op | None:
        b, args = self.b, self.args(op)
        match op:
            case ops.Leave() if op.label in self.left and op in self.spine.divergence.masked_leaves:
                b.set(self.left[op.label], b.const(1, u1))
                b.leave(self.segment_end)
            case ops.Check(fatal=True) if self.defers_failures:
                with b.if_(b.arith("not", args[0])):
                    b.set(self.left[_FAILED], b.const(1, u1))
                    super().rewrite(op)
                    b.leave(self.segment_end)
            case Function() if self.defers_failures:  # If it fails, its call ends the segment.
                self.defers_failures = False
                super().rewrite(op)
                self.defers_failures = True
            case ops.Atomic() if op.place.resource in self.owned:
                old = b.load(op.place, args[1:])
                b.store(op.place, args[1:], b.arith(op.kind, old, args[0]))
                return old
            case ops.Var() if self.spine.is_on_spine(op) and not self.spine.varies(op):
                self.uniform.add(var := b.var(op.name, args[0]))
                return var
            case _:
                return super().rewrite(op)
        return None

    # The spine

    def meet(self, members: list[Op], op: Op) -> Op | None:
        self.segment(members)
        if isinstance(op, ops.Leave):
            self.b.leave(op.label)
        elif isinstance(op, ops.Structure):
            before, by_warp = self.active, self.by_warp
            diverges = self.spine.divergence.diverges(op)
            self.by_warp |= self.on_gpu and diverges and not simt.holds(op, simt.Barrier)
            if isinstance(op, ops.Labelled):
                self.labelled(op)
            else:
                self.branch(op)
            self.active, self.by_warp = self.without_those_that_left(before, [op]), by_warp
        else:
            return self.collective(op)
        return None

    def any_is_active(self) -> Op:
        b = self.b
        if constant(self.active) is not None:
            return self.active
        votes = simt.Ballot(u32, (self.active,)) if self.by_warp else simt.Barrier(i32, (self.active,))
        return b.arith("ne", b.emit(votes), 0)

    def branch(self, op: ops.Structure) -> None:
        b, before, (condition,) = self.b, self.active, self.args(op)
        if not self.spine.varies(op.args[0]):
            sides = []
            for region, taken in zip(op.regions, (True, False), strict=True):
                with b.branch(condition, taken=taken) as side:
                    self.active = before
                    self.region(region)
                sides.append(side)
            b.join(condition, *sides)
            return
        for region, holds in zip(op.regions, (condition, b.arith("not", condition)), strict=True):
            self.active = b.all([before, holds])
            if any(map(_is_collective, region.walk())):
                with b.if_(self.any_is_active()):
                    self.region(region)
            else:
                self.region(region)

    def labelled(self, op: ops.Labelled) -> None:
        b = self.b
        if self.spine.divergence.diverges(op):
            self.left[op.label] = b.var("left", b.const(0, u1))
        with b.block(op.label) if isinstance(op, ops.Block) else self.loop(op):
            self.region(op.body)
        self.left.pop(op.label, None)

    @contextmanager
    def loop(self, op: ops.Labelled) -> Iterator[None]:
        b, bounds = self.b, self.args(op)
        is_counted = bool(bounds) and not any(map(self.spine.varies, op.args))
        rounds = b.var("rounds", b.const(0, bounds[0].dtype)) if bounds and not is_counted else None
        with b.for_(bounds[0], bounds[1], op.label) if is_counted else b.loop(op.label) as index:
            self.active = self.without_those_that_left(self.active, op.body.ops)
            position: Op | None = index
            if rounds:
                self.uniform.add(rounds)
                position, left = b.add(bounds[0], b.get(rounds)), self.left[op.label]
                b.set(rounds, b.add(b.get(rounds), 1))
                b.set(left, b.arith("or", b.get(left), b.arith("le", bounds[1], position)))
                self.active = b.all([self.active, b.arith("not", b.get(left))])
            if position:
                self.values[op.body.indices[0]] = position
            may_all_leave = any(label is not _FAILED for label in self.exits(op.body.ops))
            if may_all_leave or not (is_counted or self.active is self.exists):
                with b.if_(b.arith("not", self.any_is_active())):
                    b.leave(op.label)
            yield

    def collective(self, op: Op) -> Op | None:
        b, active, args = self.b, self.active, self.args(op)
        match op:
            case simt.Barrier() if active is not self.exists:
                self.require_all(b.emit(op.clone((active,), dtype=i32)))
                return b.emit(op.clone((b.all([active, *args]),))) if args else None
            case simt.Barrier() | simt.Ballot() if args:
                return b.emit(op.clone((b.all([active, *args]),)))
            case simt.Shuffle():
                return b.emit(op.clone((b.select(active, args[0], 0), args[1])))
            case simt.Match() if constant(active) != 1:
                return b.arith("and", b.emit(op.clone(args)), b.emit(simt.Ballot(u32, (active,))))
            case simt.Scan():
                return self.scan(op, b.select(active, args[0], semantics.identity(op.kind, op.dtype)))
        return b.emit(op.clone(args))

    def require_all(self, arrived: Op) -> None:
        b, block, present = self.b, self.program.block, self.value(self.program.present)
        message: ops.Message = ("only ", Slot(i32), " of the ", Slot(i32), " threads of block ")
        message += (Slot(block.dtype), " reach this barrier")
        all_or_none = b.arith("or", b.arith("eq", arrived, present), b.arith("eq", arrived, 0))
        b.check(all_or_none, TaichiRuntimeError, message, [arrived, present, block], hint=_BARRIER_HINT)

    def scan(self, op: simt.Scan, value: Op) -> Op:
        b = self.b
        lane = b.arith("mod", self.program.thread, WARP)
        for step in (1 << n for n in range(WARP.bit_length() - 1)):
            below = b.emit(simt.Shuffle(op.dtype, (value, b.const(step, i32)), kind="up"))
            value = b.select(b.within(lane, step, WARP), b.arith(op.kind, below, value), value)
        last = b.const(WARP - 1, i32)
        return b.emit(simt.Shuffle(op.dtype, (value, last), kind="index")) if op.whole else value


def _is_collective(op: Op) -> bool:
    return isinstance(op, simt.Collective)
