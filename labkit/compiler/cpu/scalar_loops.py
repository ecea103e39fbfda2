"""Tightens each innermost loop that stays scalar. It runs last, on vector IR.

What no iteration changes moves in front of the loop, also out of branches. A small branch on loaded data,
which the processor would often guess wrongly, becomes a `select`. And the loop's range is split:

    loop:
      if i == first: for i in first:last: the body without the bounds tests that follow the index
      if i == end: leave
      the whole body, for one i
"""

from dataclasses import replace
from functools import reduce

from labkit.base.scalars import i32, i64, u1
from labkit.compiler.analysis import cost
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.if_conversion import IfConversion, is_safe_anywhere
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import as_interval, conjuncts, info_of, linear_form
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.schedule import cost_model

_LOOPS = (ops.For, ops.Loop, vector_ops.EachLane, vector_ops.Chunks, Function)
_FAR = 1 << 61  # Sums of a few values below this cannot wrap.


def tighten_loops(kernel: Kernel) -> Kernel:
    body = _visit(kernel.body)
    return kernel if body is kernel.body else remove_dead_code(replace(kernel, body=body))


def _visit(region: Region) -> Region:
    """The region itself, if it has no loop to tighten."""
    members: list[Op] = []
    for op in region.ops:
        if not isinstance(op, ops.Structure) or isinstance(op, ops.Scalarized | ops.Cleanup):
            members.append(op)
        elif isinstance(op, ops.For) and (kinds := _loops_and_vectors(op.body)) != (True, False):
            # A scalar loop among vector code is that code's rare way out.
            members += [op] if any(kinds) else _Tightener(op).ops()
        else:
            inner = tuple(map(_visit, op.regions))
            members.append(op if inner == op.regions else op.with_regions(*inner))
    return region if members == region.ops else Region(members, region.indices)


def _loops_and_vectors(body: Region) -> tuple[bool, bool]:
    """Whether the body has a loop, and whether it has vectors outside its loops."""
    has_loop = has_vector = False
    for op in body.ops:
        has_loop, has_vector = has_loop or isinstance(op, _LOOPS), has_vector or op.lanes > 1
        for region in () if isinstance(op, (*_LOOPS, ops.Scalarized)) else op.regions:
            loops, vectors = _loops_and_vectors(region)
            has_loop, has_vector = has_loop or loops, has_vector or vectors
    return has_loop, has_vector


class _Tightener(IfConversion):
    def __init__(self, loop: ops.For) -> None:
        super().__init__(loop)
        self.loop, (self.index,) = loop, loop.body.indices
        self.inside = {self.index, *loop.body.walk()}
        self.fixed: set[Op] = set()  # The ops whose values are known before the body.

    def ops(self) -> list[Op]:
        b, loop = self.b, self.loop
        self.hoist()
        b.span = loop.span
        is_worth_it = self.index.dtype is i32 and cost.size(loop.body) <= cost_model.LARGE_BODY
        tests = {test: found for test in self.bounds_tests() if is_worth_it and (found := self.passing(test))}
        if any(test not in self.fixed for test in tests):
            self.split(tests)
        else:
            self.rewrite(loop)
        return b.body.ops

    def rewrite(self, op: Op) -> Op | None:
        return self.values[op] if op in self.fixed else super().rewrite(op)

    def is_invariant(self, op: Op) -> bool:
        return op in self.fixed or op not in self.inside

    def hoist(self) -> None:
        written = self.loop.effects().writes
        for op in cost.usual_ops(self.loop.body):
            is_safe = isinstance(op, ops.Read) and is_safe_anywhere(op)
            is_movable = type(op) is ops.Arith or (is_safe and written.isdisjoint(op.effects().reads))
            if is_movable and all(map(self.is_invariant, op.args)):
                self.inline(Region([op]))
                self.fixed.add(op)

    def bounds_tests(self) -> list[Op]:
        usual = list(cost.usual_ops(self.loop.body))
        guards = [op.args[1] for op in usual if isinstance(op, ops.Read | ops.Write | ops.Update)]
        guards += [op.args[0] for op in usual if isinstance(op, ops.Check)]
        parts = (part for guard in guards for part in self.parts(guard))
        return [part for part in dict.fromkeys(parts) if type(part) is not ops.Const]

    def parts(self, guard: Op) -> list[Op]:
        return [guard] if self.is_invariant(guard) else conjuncts(guard)

    def passing(self, test: Op) -> list[tuple[Op, Op]] | None:
        """Ranges of the index, as i64 with the end excluded. In all of them at once, the test holds."""
        b = self.b
        if self.is_invariant(test):
            return [(b.const(-_FAR, i64), b.select(self.value(test), b.const(_FAR, i64), -_FAR))]
        if interval := as_interval(test):
            value, low, high = interval
            return self.within(value, low, b.const(min(high + 1, _FAR), i64))
        if isinstance(test, ops.Arith) and test.kind == "lt" and test.args[0].dtype in (i32, i64):
            value, limit = test.args
            if self.is_invariant(limit):
                end = b.arith("max", b.arith("min", b.cast(self.value(limit), i64), _FAR), -_FAR)
                return self.within(value, value.dtype.min, end)
        return None

    def within(self, value: Op, low: int, end: Op) -> list[tuple[Op, Op]] | None:
        """As `passing`, for `low <= value < end`, if the value goes up by one in each iteration."""
        b, found = self.b, self.offset(value)
        if found is None or low > _FAR:
            return None
        offset, unwrapped = found
        return [(b.sub(max(low, -_FAR), offset), b.sub(end, offset)), *unwrapped]

    def offset(self, value: Op) -> tuple[Op, list[tuple[Op, Op]]] | None:
        """`value` minus the index, as an i64, and the ranges in which no narrower part of it wraps."""
        b = self.b
        if value.dtype not in (i32, i64):
            return None
        terms, constant = linear_form(value, exact=False)
        moving = [term for term in terms if not self.is_invariant(term)]
        if len(moving) != 1 or terms.pop(term := moving[0]) != 1:
            return None
        rest: Op = b.const(constant, value.dtype)
        for each, factor in terms.items():
            rest = b.add(rest, b.mul(self.value(each), factor))
        if max(-info_of(rest).low, info_of(rest).high) > _FAR:
            return None
        if term is self.index:
            return b.cast(rest, i64), []
        is_widened = isinstance(term, ops.Arith) and term.kind in ("widen", "cast") and term.dtype is i64
        if not (is_widened and term.args[0].dtype is i32 and (inner := self.offset(term.args[0]))):
            return None
        unwrapped = (b.sub(i32.min, inner[0]), b.sub(i32.max + 1, inner[0]))
        return b.add(inner[0], rest), [unwrapped]

    def split(self, tests: dict[Op, list[tuple[Op, Op]]]) -> None:
        b, loop = self.b, self.loop
        begin, end = self.args(loop)
        begins, ends = zip(*(each for ranges in tests.values() for each in ranges), strict=True)
        first = reduce(lambda x, y: b.arith("max", x, y), begins, b.cast(begin, i64))
        last = reduce(lambda x, y: b.arith("min", x, y), ends, b.cast(end, i64))
        first = b.arith("min", first, i32.max)
        first, last = b.cast(first, i32), b.cast(b.arith("max", last, first), i32)
        position, general = b.var("position", begin), (dict(self.values), set(self.fixed))
        with b.loop(loop.label):
            with b.if_(b.arith("eq", b.get(position), first)):
                self.values.update(dict.fromkeys(tests, b.const(1, u1)))
                self.fixed |= tests.keys()
                with b.for_(first, last) as index:
                    self.loop_body(loop, (index,))
                b.set(position, last)
            self.values, self.fixed = general
            at = b.get(position)
            with b.if_(b.arith("le", end, at)):
                b.leave(loop.label)
            b.set(position, b.add(at, 1))
            self.loop_body(loop, (at,))
