"""Runs a scalar loop body on many lanes at once.

A value stays a scalar while it is the same in all lanes, a `PiecewiseRamp` while its lanes follow a known
pattern, and is a vector otherwise. Branches that lanes take differently become masks.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext

from labkit.base.errors import InternalError
from labkit.base.scalars import u1
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.divergence import Divergence
from labkit.compiler.analysis.loop_patterns import narrow_term
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vector_ops import all_lanes, any_lane
from labkit.compiler.cpu.vectorize import lane_arrays, piecewise_ramp
from labkit.compiler.cpu.vectorize.lane_conflicts import leave_on_conflict
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.partial_sums import accumulate
from labkit.compiler.cpu.vectorize.piecewise_ramp import PiecewiseRamp, Value
from labkit.compiler.cpu.vectorize.scalarization import scalarized
from labkit.compiler.cpu.vectorize.vector_calls import vector_call, vector_function
from labkit.compiler.cpu.vectorize.vector_reads import VectorReads
from labkit.compiler.cpu.vectorize.vector_writes import VectorWrites
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call, Declaration, Function, HasStack
from labkit.compiler.ir.int_info import as_interval, constant, split_constant
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.ops import Label, Op, Region
from labkit.compiler.ir.places import tree_role
from labkit.compiler.ir.simt import Fence
from labkit.compiler.schedule import cost_model

_HARMLESS_WHEN_IDLE = (ops.Arith, ops.Var, ops.Get, ops.Set, ops.Accumulate, ops.Leave)


def vectorize(body: Region, lanes: Lanes, values: Mapping[Op, Value], give_up: Label | None = None) -> None:
    """Emit the body. `values` binds what it takes from outside, and a failed `Require` leaves `give_up`."""
    with lanes.masked(lanes.mask):
        _Vectorizer(body, lanes, dict(values), give_up).region(body, None)


class _Vectorizer:
    def __init__(self, body: Region, lanes: Lanes, values: dict[Op, Value], give_up: Label | None) -> None:
        self.b, self.lanes, self.values, self.give_up = lanes.b, lanes, values, give_up
        seeds = [old for old, new in values.items() if isinstance(new, PiecewiseRamp) or new.lanes > 1]
        self.divergence = Divergence(body, seeds)
        self.used = {arg for op in body.walk() for arg in op.args}
        self.reads = VectorReads(lanes, body)
        self.writes = VectorWrites(lanes, self.reads)
        self.results: dict[Op, Value] = {}  # Of each `Scalarized`, by its local.
        self.left: dict[Label, Op] = {}  # For each label that lanes leave one by one, those that have.

    def value(self, old: Op) -> Value:
        if type(old) is ops.Const:
            return self.b.const(old.value, old.dtype)
        return self.values.get(old, old)

    def operand(self, old: Op) -> Op:
        return self.lanes.op(self.value(old))

    def flush_writes(self) -> None:
        """Emit the buffered writes and drop the loads, before code that may touch any memory."""
        self.writes.flush()
        self.reads.forget()

    def region(self, region: Region, exit_label: Label | None) -> None:
        """Emit a region. Once all lanes have left, go on after `exit_label`, or else after the region."""
        b, lanes = self.b, self.lanes
        with self.reads.nested(), ExitStack() as rest:
            for op in region.ops:
                if not b.reachable:
                    break
                b.span = op.span
                result = self.rewrite(op)
                if result is not None:
                    self.values[op] = result
                if type(op) is ops.Arith or (op is region.ops[-1] and exit_label is None):
                    continue
                leaves = op.effects().leaves
                for label, left in self.left.items():
                    if label in leaves:
                        lanes.mask = lanes.active(b.arith("not", b.get(left)))
                if lanes.mask is not None and not leaves.isdisjoint(self.left):
                    if exit_label is None:
                        exit_label = Label("skip")
                        rest.enter_context(b.block(exit_label))
                    self.leave_unless(any_lane(b, lanes.mask), exit_label)
            self.writes.flush()

    def leave_unless(self, condition: Op, label: Label) -> None:
        if constant(condition) == 0:
            self.b.leave(label)
        elif constant(condition) != 1:
            with self.b.if_(self.b.arith("not", condition)):
                self.b.leave(label)

    def rewrite(self, op: Op) -> Value | None:
        b = self.b
        match op:
            case ops.Arith():
                return self.arith(op)
            case ops.Access():
                return self.access(op)
            case ops.Var():
                varies = op in self.divergence.varying
                return b.var(
                    op.name, (self.lanes.vector if varies else self.lanes.op)(self.value(op.args[0]))
                )
            case ops.Get():
                return self.results.get(op.args[0]) or b.get(self.operand(op.args[0]))
            case ops.Set():
                masked = self.divergence.must_keep_idle_lanes(op)
                self.assign(self.operand(op.args[0]), self.operand(op.args[1]), masked=masked)
            case ops.Accumulate(args=(ops.Accumulator(kind=kind) as accumulator, term)):
                partials, lanes = self.operand(accumulator), self.lanes
                term = narrow_term(op) or term if partials.lanes < lanes.count else term
                accumulate(b, kind, partials, self.operand(term), lanes.mask, lanes.count)
            case LocalArray():
                return lane_arrays.declare(op, self.lanes)
            case GetAt():
                return lane_arrays.get(self.lanes, *map(self.operand, op.args))
            case SetAt():
                lane_arrays.put(self.lanes, *map(self.operand, op.args))
            case ops.Trace():
                offset, guard = map(self.operand, op.args)
                b.emit(op.clone((self.lanes.vector(offset), self.lanes.active(guard) or guard)))
            case ops.Check():
                self.check(op)
            case vector_ops.Require() if self.give_up:
                self.leave_unless(self.holds_in_all_lanes(op.args[0]), self.give_up)
            case ops.InAllLanes():
                fails = self.lanes.active(b.arith("not", self.operand(op.args[0])))
                return b.arith("not", any_lane(b, fails or b.const(1, u1)))
            case ops.ActiveLanes():
                mask = self.lanes.vector(self.lanes.mask or b.const(1, u1))
                return b.emit(vector_ops.CountLanes(op.dtype, (mask,)))
            case ops.ConflictTest() if self.lanes.on_conflict:
                leave_on_conflict(op, [*map(self.value, op.args)], self.lanes, self.lanes.on_conflict)
            case ops.Leave():
                self.leave(op)
            case ops.Scalarized():
                self.flush_writes()
                self.results.update(scalarized(op, self.lanes, self.value))
            case Function():
                self.flush_writes()
                declaration = self.operand(op.args[0])
                with vector_function(op, declaration, self.lanes, self.divergence.varying) as params:
                    self.values.update(params)
                    self.region(op.body, None)
            case Call():
                self.flush_writes()
                vector_call(op, [*map(self.value, op.args)], self.lanes, self.divergence.varying)
            case ops.For() | ops.Loop():
                self.flush_writes()
                self.structure(op)
            case ops.Structure():
                self.writes.flush()
                self.structure(op)
            case Fence():
                self.flush_writes()
                b.emit(op.clone(()))
            case ops.Worker() | Declaration() | HasStack():
                return b.emit(op.clone(()))
            case _:
                raise InternalError(f"the vectorizer cannot run {op!r} under a mask")
        return None

    def arith(self, op: ops.Arith) -> Value:
        args = [self.value(arg) for arg in op.args]
        if PiecewiseRamp in map(type, args):
            result = piecewise_ramp.apply(self.b, op.kind, op.dtype, args)
            if result is not None:
                return result
        return self.b.apply(op.kind, tuple(map(self.lanes.op, args)), op.dtype)

    def assign(self, var: Op, value: Op, *, masked: bool) -> None:
        if masked and self.lanes.mask is not None:
            value = self.b.select(self.lanes.mask, value, self.b.get(var))
        self.b.set(var, vector_ops.splat(self.b, value, var.lanes))

    def access(self, op: ops.Access) -> Value | None:
        if isinstance(op, ops.Read) and tree_role(op.place) in ("topology", "lists"):
            self.writes.flush(op.place.resource)
            if found := self.reads.look_up(op, *map(self.value, op.args)):
                return found
        old_base, displacement = split_constant(op.args[0])
        base, guard = self.value(old_base), self.operand(op.args[1])
        if constant(guard) == 0:
            return None if isinstance(op, ops.Write) else self.b.const(0, op.dtype)
        if isinstance(op, ops.Read):
            self.writes.flush(op.place.resource)
            return self.reads.read(op, base, displacement, guard)
        value = self.operand(op.args[2])
        is_uniform = isinstance(base, Op) and base.lanes == 1
        if isinstance(op, ops.Update) and (op.contended or op in self.used or is_uniform):
            return self.writes.update(op, self.operand(op.args[0]), guard, value, result_used=op in self.used)
        self.writes.write(op, base, displacement, guard, value)
        return None

    def check(self, op: ops.Check) -> None:
        b, condition = self.b, self.operand(op.args[0])
        if constant(condition) == 1:
            return
        if op.fatal:
            self.writes.flush()
        failed = self.lanes.active(b.arith("not", condition))
        with b.if_(b.const(1, u1) if failed is None else any_lane(b, failed)):
            shown = [self.operand(arg) for arg in op.args[1:]]
            with self.lanes.each(failed) as lane:
                b.emit(op.clone((b.const(0, u1), *(vector_ops.extract(b, value, lane) for value in shown))))

    def holds_in_all_lanes(self, condition: Op) -> Op:
        """Whether a condition holds in every lane. For a ramp, only the extreme lanes are tested."""
        b = self.b
        if (interval := as_interval(condition)) and isinstance(
            value := self.value(interval[0]), PiecewiseRamp
        ):
            return value.all_within(b, *interval[1:])
        if isinstance(condition, ops.Arith) and condition.kind in ("lt", "le"):
            match tuple(map(self.value, condition.args)):
                case (PiecewiseRamp() as value, Op(lanes=1) as limit):
                    below = [
                        b.arith(condition.kind, b.add(base, max(at)), limit)
                        for base, at in value.groups.items()
                    ]
                    return b.all([value.all_within(b, limit.dtype.min, limit.dtype.max), *below])
        return all_lanes(b, self.operand(condition))

    def leave(self, op: ops.Leave) -> None:
        self.writes.flush()
        if op in self.divergence.masked_leaves:
            left = self.left[op.label]
            self.b.set(left, self.b.arith("or", self.b.get(left), self.lanes.mask or self.b.const(1, u1)))
        else:
            self.b.leave(op.label)

    def structure(self, op: ops.Structure) -> None:
        b, lanes = self.b, self.lanes
        if isinstance(op, ops.If):
            self.branch(op, self.operand(op.args[0]))
            return
        assert isinstance(op, ops.Labelled)
        if op.label in self.divergence.partly_left:
            self.left[op.label] = b.var("left", lanes.vector(b.const(0, u1)))
        with lanes.masked(lanes.mask):
            if isinstance(op, ops.Block):
                with b.block(op.label):
                    self.region(op.body, op.label)
            else:
                self.loop(op)
        self.left.pop(op.label, None)

    def branch(self, op: ops.If, condition: Op) -> None:
        b, lanes = self.b, self.lanes
        if isinstance(condition, ops.Const):
            with lanes.masked(lanes.mask):
                self.region(op.regions[0 if condition.value else 1], None)
        elif condition.lanes == 1:
            sides = []
            for region, taken in zip(op.regions, (True, False), strict=True):
                with b.branch(condition, taken=taken) as side, lanes.masked(lanes.mask):
                    self.region(region, None)
                sides.append(side)
            b.join(condition, *sides)
        else:
            for region, holds in zip(op.regions, (condition, b.arith("not", condition)), strict=True):
                mask = lanes.active(holds) or holds
                with self.skipped_when_idle(region, mask), lanes.masked(mask):
                    self.region(region, None)

    def skipped_when_idle(self, region: Region, mask: Op) -> AbstractContextManager[None]:
        is_harmless = all(isinstance(op, _HARMLESS_WHEN_IDLE) for op in region.ops)
        if is_harmless and cost.work(region) <= cost_model.MAX_UNSKIPPED_WORK:
            return nullcontext()
        return self.b.if_(any_lane(self.b, mask))

    def loop(self, op: ops.Labelled) -> None:
        b, lanes = self.b, self.lanes
        bounds = [self.operand(bound) for bound in op.args]
        in_step = all(bound.lanes == 1 for bound in bounds)
        rounds = None if in_step else b.var("rounds", b.const(0, bounds[0].dtype))
        # Lanes stay out once past their end, even if their index wraps round later.
        going = None if in_step else b.var("going", lanes.vector(b.const(1, u1)))
        with b.for_(bounds[0], bounds[1], op.label) if bounds and in_step else b.loop(op.label) as index:
            leaves = op.body.effects().leaves
            for label, left in self.left.items():
                if label in leaves:
                    lanes.mask = lanes.active(b.arith("not", b.get(left)))
            position: Value | None = index
            if rounds and going:
                begin, done = self.value(op.args[0]), b.get(rounds)
                b.set(rounds, b.add(done, 1))
                position = (
                    piecewise_ramp.apply(b, "add", done.dtype, (begin, done))
                    if isinstance(begin, PiecewiseRamp)
                    else None
                )
                position = position or b.add(bounds[0], done)
                b.set(going, b.arith("and", b.get(going), b.arith("lt", lanes.op(position), bounds[1])))
                lanes.mask = lanes.active(b.get(going))
                self.leave_unless(any_lane(b, lanes.mask or b.get(going)), op.label)
            if position is not None:
                self.values[op.body.indices[0]] = position
            self.region(op.body, op.label)
