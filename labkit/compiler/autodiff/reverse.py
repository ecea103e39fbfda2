"""Reverse mode. Each region is computed again as far as needed, and then run backwards.

The gradient kernel writes only gradients. It reads the fields as they are when it runs, and `audit.py`
makes sure that this is what the kernel read.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.autodiff import rules
from labkit.compiler.autodiff.checkpoints import backwards
from labkit.compiler.autodiff.markers import ORDER_HINT, UndefinedAtTie, While, refuse_at_tie, require_zero
from labkit.compiler.autodiff.plan import ReversePlan
from labkit.compiler.autodiff.prepare import shares_sparsity
from labkit.compiler.autodiff.slices import Replay
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.passes import dense
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.indexing import in_range

Locals = Mapping[Op, Op]
"""The values of some locals at one point."""


def gradient_kernel(plan: ReversePlan) -> Kernel:
    kernel, reversal = plan.kernel, _Reversal(plan)
    reversal.reverse(kernel.body, {}, {})
    return remove_dead_code(replace(reversal.finish(kernel), name=f"{kernel.name}.grad", results=()))


def _is_zero(op: Op) -> bool:
    return type(op) is ops.Const and op.value == 0


class _Reversal(Replay):
    """Emits the gradient. `sums` has the adjoints of the open region's values, `adjoints` those of locals."""

    def __init__(self, plan: ReversePlan) -> None:
        super().__init__()
        self.plan, self.activity = plan, plan.activity
        self.sums: dict[Op, Op] = {}
        self.adjoints: dict[Op, Op] = {}
        self.waiting: list[tuple[ops.Access, Op]] = []  # Adjoints of reads, not yet added to memory.
        self.loop: LoopAccesses | None = None
        self.private: set[Op] = set()  # The adjoints that were declared in that parallel loop.

    def enter(self, region: Region, entry: Locals) -> None:
        """Give the region its own copies of the outer locals."""
        b = self.b
        for var in self.plan.in_order({*entry, *region.effects().writes}.difference(region.walk())):
            self.values[var] = b.var("copy", entry.get(var, b.const(0, var.dtype)))

    def reverse(self, region: Region, entry: Locals, outward: Mapping[Op, Op]) -> None:
        """Emit a region's gradient. `outward` has a local for the adjoint of each value from outside."""
        b, span = self.b, self.b.span
        self.enter(region, entry)
        self.kept, entries = self.plan.replays[region].kept, {}
        for op in region.ops:
            if op in self.plan.entering:
                entries[op] = {var: b.get(self.values[var]) for var in self.plan.entering[op]}
            self.inline(Region([op]))
            if isinstance(op, ops.Var) and op in self.activity.active:
                self.adjoints[op] = self.declare(op)
        outer, self.sums = self.sums, {}
        for op in reversed(region.ops):
            if op in self.activity.involved:
                b.span = op.span
                if isinstance(op, ops.Structure):
                    self.structure(op, entries[op])
                else:
                    self.statement(op)
        self.flush()
        b.span = span
        for value, adjoint in self.sums.items():
            self.add_to(outward[value], adjoint)
        self.sums = outer

    # Adjoints

    def declare(self, op: Op) -> Op:
        var = self.b.var("adjoint", self.b.const(0, op.dtype))
        if self.loop:
            self.private.add(var)
        return var

    def is_shared(self, var: Op) -> bool:
        return self.loop is not None and var not in self.private

    def add_to(self, var: Op, adjoint: Op) -> None:
        b = self.b
        if self.is_shared(var):
            b.atomic_local("add", var, adjoint)
        else:
            before = b.get(var)
            b.set(var, adjoint if _is_zero(before) else b.add(before, adjoint))

    def contribute(self, value: Op, adjoint: Op) -> None:
        if value in self.activity.active and not _is_zero(adjoint):
            self.sums[value] = self.b.add(self.sums[value], adjoint) if value in self.sums else adjoint

    # Statements

    def statement(self, op: Op) -> None:
        b, adjoint = self.b, self.sums.pop(op, None)
        if adjoint is not None and isinstance(op, ops.Atomic | ops.AtomicLocal):
            require_zero(b, adjoint, "the old value of an atomic that iterations share", ORDER_HINT)
        if isinstance(op, ops.Store | ops.Atomic):
            self.write(op)
        elif isinstance(op, ops.Var):
            self.contribute(op.args[0], b.get(self.adjoints[op]))
        elif isinstance(op, ops.Set | ops.AtomicLocal):
            self.assignment(op)
        elif adjoint is None:
            return
        elif isinstance(op, ops.Get):
            self.add_to(self.adjoints[op.args[0]], adjoint)
        elif isinstance(op, ops.Load):
            self.waiting.append((op, adjoint))
        elif isinstance(op, ops.Arith):
            self.arithmetic(op, adjoint)
        else:
            if isinstance(op, UndefinedAtTie):
                refuse_at_tie(b, adjoint, self.value(op.args[1]))
            self.contribute(op.args[-1], adjoint)

    def arithmetic(self, op: ops.Arith, adjoint: Op) -> None:
        def values(at: int) -> Op:
            return self.value(rules.value_at(op, at))

        for at in self.activity.active_positions(op):
            diverges = self.activity.may_diverge(op, at)
            part = rules.chained(self.b, op.kind, at, adjoint, values, may_diverge=diverges)
            self.contribute(op.args[at], self.b.cast(part, op.args[at].dtype))

    def assignment(self, op: ops.Set | ops.AtomicLocal) -> None:
        b, (var, value) = self.b, op.args
        adjoint = b.get(self.adjoints[var])
        if isinstance(op, ops.AtomicLocal) and op.kind == "add":
            self.contribute(value, adjoint)
        elif self.is_shared(self.adjoints[var]):
            problem = "a change other than `+=` to a local that iterations share"
            require_zero(b, adjoint, problem, f"for a sum, write `+=`; otherwise {ORDER_HINT}")
        else:
            self.contribute(value, adjoint)
            b.set(self.adjoints[var], b.const(0, var.dtype))

    def write(self, op: ops.Store | ops.Atomic) -> None:
        b, value, gradient = self.b, op.args[0], self.activity.pairs[op.place]
        indices, zero = self.args(op)[1:], b.const(0, value.dtype)
        is_active = value in self.activity.active
        if any(read.place.resource is op.place.resource for read, _ in self.waiting):
            self.flush()
        if isinstance(op, ops.Atomic):
            if op.kind == "add":
                self.contribute(value, b.load(gradient, indices))
            elif op.kind == "mul" and not is_active:
                b.atomic("mul", gradient, indices, self.value(value), activates=False)
            else:
                problem = f"an atomic `{op.kind}` on a cell that iterations share"
                require_zero(b, b.load(gradient, indices), problem, ORDER_HINT)
        elif is_active and self.loop and not self.loop.writes_are_disjoint([op]):
            # Several iterations may store here, and only the last of them may take the gradient.
            self.contribute(value, b.atomic("mul", gradient, indices, zero, activates=False))
        else:
            self.contribute(value, b.load(gradient, indices))
            b.store(gradient, indices, zero, activates=False)

    def flush(self) -> None:
        """Add the waiting adjoints to memory, with one range test for the components of a cell.

        A cell that is out of range or inactive reads as a constant, and gets none.
        """
        b, span, groups = self.b, self.b.span, defaultdict(list)
        for read, adjoint in reversed(self.waiting):
            indices = [self.value(index) for index in indices_of(read)]
            groups[in_range(b, read.place, indices)].append((read, indices, adjoint))
        for inside, members in groups.items():
            with b.branch(inside, taken=True) as region:
                for read, indices, adjoint in members:
                    b.span, gradient = read.span, self.activity.pairs[read.place]
                    b.atomic(
                        "add", gradient, indices, adjoint, activates=not shares_sparsity(read.place, gradient)
                    )
            if constant(inside) != 0:
                b.join(inside, region, Region())
        self.waiting, b.span = [], span

    # Control

    def structure(self, op: ops.Structure, entry: Locals) -> None:
        b, active = self.b, self.activity.active
        self.flush()
        inside = [inner for region in op.regions for inner in region.walk()]
        used = dict.fromkeys(arg for inner in inside for arg in inner.args if arg in active)
        for inner in inside:
            used.pop(inner, None)
        outward = {value: self.declare(value) for value in used if not isinstance(value, ops.Var)}
        if isinstance(op, ops.If):
            condition, sides = self.value(op.args[0]), []
            for region, taken in zip(op.regions, (True, False), strict=True):
                with b.branch(condition, taken=taken) as side:
                    self.reverse(region, entry, outward)
                sides.append(side)
            b.join(condition, *sides)
        elif isinstance(op, ops.Parallel):
            self.parallel(op, entry, outward)
        else:
            self.serial(op, entry, outward)
        for value, var in outward.items():
            self.contribute(value, b.get(var))

    def parallel(self, op: ops.Parallel, entry: Locals, outward: Mapping[Op, Op]) -> None:
        is_ordered, plain = op in self.plan.ordered, op.clone(op.args, bit_vectorize=False)
        with self.last_to_first(op) if is_ordered else self.parallel_like(plain) as indices:
            self.values.update(zip(op.body.indices, indices, strict=True))
            self.loop = LoopAccesses(op)
            self.reverse(op.body, entry, outward)
            self.loop = None

    @contextmanager
    def last_to_first(self, loop: ops.Parallel) -> Iterator[Sequence[Op]]:
        b, layout = self.b, loop.follows.layout if loop.follows else None
        bounds = self.bounds(loop)
        bounds = dense.counter_bounds(b, layout) if layout else bounds
        with b.parallel(bounds, loop.plan) as counters:
            pairs = zip(bounds, counters, strict=True)
            mirrored = [b.sub(b.add(b.add(begin, end), -1), at) for (begin, end), at in pairs]
            indices, is_cell = dense.cell_at(b, layout, mirrored) if layout else (mirrored, b.all([]))
            with b.if_(is_cell):
                yield indices

    def serial(self, op: ops.Structure, entry: Locals, outward: Mapping[Op, Op]) -> None:
        b, carried = self.b, self.plan.carried[op]
        bounds = (
            (self.value(op.args[1]), b.get(self.counters[op])) if isinstance(op, While) else self.args(op)
        )

        def at(index: Op, state: list[Op]) -> Locals:
            self.values[op.body.indices[0]] = index
            return {**entry, **dict(zip(carried.state, state, strict=True))}

        def step(index: Op, state: list[Op]) -> list[Op]:
            self.enter(op.body, at(index, state))
            self.kept = carried.kept
            self.inline(op.body)
            return [b.get(self.values[var]) for var in carried.state]

        def visit(index: Op, state: list[Op]) -> None:
            self.reverse(op.body, at(index, state), outward)

        backwards(b, bounds[0], bounds[1], [entry[var] for var in carried.state], step, visit)
