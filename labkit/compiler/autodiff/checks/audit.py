"""Finds out whether the cells that a gradient reads again still hold what the kernel read.

An audit kernel makes those reads and nothing else, and returns a checksum for each field and source line.
Before the gradient runs, it must come to the same sums as before the cells could change. A recording kernel
gives those first sums while it does the kernel's work. This needs no shadow memory, and does not care who
wrote to a field, nor whether the old values were put back.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from labkit.base.scalars import i64, integer_type, u32, u64
from labkit.base.span import Span
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.autodiff.markers import While, refusal
from labkit.compiler.autodiff.plan import ReversePlan
from labkit.compiler.autodiff.slices import Replay, slice_of
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Kernel, Op, Param, Region
from labkit.compiler.ir.places import Place, TablePlace, base_name, is_sparse
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.define.random import mix_bits

OVERWRITE_HINT = "write the new values to other cells, as in `x[t + 1, i] = f(x[t, i])`"

_READS = (ops.Load, ops.IsActive, ops.Length)
_ODD = 0x9E3779B1
_FUSIBLE = {"mul", "div", *semantics.TRANSCENDENTAL}


class Checksum(NamedTuple):
    """What one checksum covers: the values that a line reads from `places`, or else which are active."""

    span: Span | None
    places: list[Place]
    of_values: bool


def _paths(region: Region, above: tuple[Op, ...] = ()) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    """Every op, with the structures around it."""
    for op in region.ops:
        yield op, above
        for inner in op.regions:
            yield from _paths(inner, (*above, op))


def _sparse_loop(above: tuple[Op, ...]) -> ops.Parallel | None:
    return next((op for op in above if isinstance(op, ops.Parallel) and is_sparse(op.follows)), None)


class Audit:
    """The checksums of a kernel. `strict` covers every read of a field with a gradient.

    Its two kernels take two more parameters: a zero, and the limit on the trips of a `while`. Their last
    results are that limit, which only the recording kernel finds, and then the `sums`.
    """

    def __init__(self, plan: ReversePlan, *, strict: bool) -> None:
        self._kernel, pairs, forced, sums = (
            plan.kernel,
            plan.activity.pairs,
            set[Op](),
            dict[object, Checksum](),
        )
        self._groups: dict[Op, object] = {}
        self.reads: list[ops.Access] = []
        for op, above in _paths(plan.kernel.body):
            loop, is_watched = _sparse_loop(above), strict and getattr(op, "place", None) in pairs
            if (
                isinstance(op, _READS)
                and (op in plan.needed or is_watched)
                and type(op.place) is not TablePlace
            ):
                group = self._groups[op] = op.span and op.span[:2], base_name(op.place), type(op)
                sums.setdefault(group, Checksum(op.span, [], isinstance(op, ops.Load))).places.append(
                    op.place
                )
                forced.update([op, *above])
                if isinstance(op, ops.Load):
                    self.reads.append(op)
            elif loop and loop.follows and _is_felt_outside(op, loop, plan):
                # More active cells do no harm while the iterations for them do nothing.
                self._groups[op] = loop
                sums.setdefault(loop, Checksum(loop.span, [loop.follows], of_values=False))
                forced.update(above)
        self.sums = list(sums.values())
        self._kept = slice_of(plan.kernel.body, forced=forced).kept

    @property
    def needs_recording(self) -> bool:
        """Whether the audit kernel cannot give the first sums, because it needs the limit on the trips."""
        return any(isinstance(op, While) and not op.is_bounded for op in self._kept)

    def recording(self) -> Kernel:
        return self._with_sums(self._kernel, only_checks=False)

    def checking(self) -> Kernel:
        kernel = replace(self._kernel, name=f"{self._kernel.name}.audit", results=(), remarks=())
        return self._with_sums(kernel, only_checks=True)

    def _with_sums(self, kernel: Kernel, *, only_checks: bool) -> Kernel:
        extra = Param(u64, name="zero"), Param(i64, name="most_trips")
        tallies = (i64, *[u32] * len(self.sums))
        kernel = replace(
            kernel, params=(*kernel.params, *extra), results=kernel.results + tallies, checksums=len(tallies)
        )
        return remove_dead_code(
            _Checksummer(self._groups, self._kept, extra, only_checks=only_checks).run(kernel)
        )


def _is_felt_outside(op: Op, loop: ops.Parallel, plan: ReversePlan) -> bool:
    if isinstance(op, ops.Set | ops.AtomicLocal):
        is_outer = plan.order[op.args[0]] < plan.order[loop]
        return is_outer and (op in plan.activity.involved or op in plan.needed)
    return isinstance(op, ops.Store | ops.Atomic) and op in plan.activity.involved


class _Checksummer(Replay):
    """Adds checksums to a kernel. The audit runs the `deciding` ops. `groups` maps each op to its sum."""

    def __init__(
        self, groups: dict[Op, object], deciding: Collection[Op], extra: tuple[Op, Op], *, only_checks: bool
    ) -> None:
        super().__init__(deciding if only_checks else None)
        b = self.b
        self.groups, self.deciding, self.only_checks = groups, deciding, only_checks
        self.zero, self.most_trips = extra
        self.trips = b.var("most_trips", b.const(0, i64))
        self.totals = {group: b.var("checksum", b.const(0, u32)) for group in dict.fromkeys(groups.values())}
        self.salts = {op: number for number, op in enumerate(groups, 1)}
        self.sparse_indices: Sequence[Op] = ()

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        if isinstance(op, ops.Parallel):
            self.sparse_indices = indices if is_sparse(op.follows) else ()
        super().loop_body(op, indices)
        if isinstance(op, ops.Parallel):
            self.sparse_indices = ()

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        if isinstance(op, ops.Return):
            own = () if self.only_checks else self.args(op)
            b.return_([*own, *map(b.get, (self.trips, *self.totals.values()))])
            return None
        result = super().rewrite(op)
        if op in self.groups:
            b.atomic_local("add", self.totals[self.groups[op]], self.digest(op, result))
        elif result is not None and op in self.deciding and isinstance(op, ops.Arith):
            return self.rounded(result) if op.dtype.is_float and op.kind in _FUSIBLE else result
        return result

    def digest(self, op: Op, value: Op | None) -> Op:
        b, is_read = self.b, isinstance(op, _READS)
        key: Op = b.const(0, u32)
        for index in self.args(op) if is_read else self.sparse_indices:
            key = b.mul(b.add(key, b.cast(index, u32)), _ODD)
        key = b.add(key, self.salts[op] * 0x632BE5AB)
        if not is_read or value is None:
            return mix_bits(b, key)
        bits = _bits(b, value)
        if bits.dtype.bits == 64:
            key = mix_bits(b, b.add(key, b.cast(b.arith("shr", bits, 32), u32)))
        digest = mix_bits(b, b.add(key, b.cast(bits, u32)))
        return b.select(b.arith("eq", bits, 0), 0, digest) if self.sparse_indices else digest

    def rounded(self, value: Op) -> Op:
        """Keeps a product out of a fused multiply-add, so that both kernels take the same branches."""
        bits = _bits(self.b, value)
        return self.b.bitcast(self.b.arith("xor", bits, self.b.cast(self.zero, bits.dtype)), value.dtype)

    def repeat(self, loop: While) -> None:
        super().repeat(loop)
        if not (self.only_checks or loop.is_bounded) and loop in self.deciding:
            self.b.atomic_local("max", self.trips, self.b.get(self.counters[loop]))

    def continues(self, loop: While, running: Op, index: Op) -> Op:
        """The loop's condition, with a limit on the trips: on changed fields a `while` might never end."""
        if loop.is_bounded or not self.only_checks:
            return running
        return self.b.all([running, self.b.arith("le", index, self.most_trips)])


def _bits(b: Builder, value: Op) -> Op:
    return b.bitcast(value, integer_type(value.dtype.bits, signed=False)) if value.dtype.is_float else value


def refuse_evident_overwrites(plan: ReversePlan) -> None:
    """Raise if the kernel overwrites a cell whose old value its gradient needs. It needs no audit."""
    accesses = [(op, above) for op, above in _paths(plan.kernel.body) if isinstance(op, ops.Access)]
    writes: dict[object, list[tuple[Op, tuple[Op, ...]]]] = {}
    for op, above in accesses:
        if not isinstance(op, ops.Load):
            writes.setdefault(_cell(op, above), []).append((op, above))
    sides = {
        op: side
        for each in plan.order
        for side in each.regions
        if isinstance(each, ops.If)
        for op in side.ops
    }
    for read, above in accesses:
        for write, around in writes.get(_cell(read, above), ()) if read in plan.needed else ():
            here, there = (
                {sides[op] for op in path if op in sides} for path in ((read, *above), (write, *around))
            )
            loops = (loop for loop in above if loop in around and isinstance(loop, ops.For | While))
            recurs = any(_is_invariant(read, loop, plan) for loop in loops)
            if (plan.order[read] < plan.order[write] or recurs) and (here <= there or there <= here):
                problem = f"this write to `{base_name(read.place)}`, because the gradient needs the old value"
                raise refusal(write, problem, OVERWRITE_HINT)


def _cell(access: ops.Access, above: tuple[Op, ...]) -> object:
    """A key for an access's cell, equal also across parallel loops with the same constant bounds."""
    named: dict[Op, object] = {}
    if above and isinstance(loop := above[0], ops.Parallel) and None not in map(constant, loop.args):
        named = {index: (axis, *map(constant, loop.args)) for axis, index in enumerate(loop.body.indices)}
    return access.place, *(named.get(index, index) for index in indices_of(access))


def _is_invariant(access: ops.Access, loop: Op, plan: ReversePlan) -> bool:
    inner = {
        index for op in (loop, *loop.regions[0].walk()) for region in op.regions for index in region.indices
    }
    return all(at not in inner and plan.order.get(at, -1) < plan.order[loop] for at in indices_of(access))
