"""Replaces `Leave` and `Return` by flags, so that every region runs to its end and can be run backwards.

A loop that can be left becomes a `While`. The kernel's results are returned by its last op.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from labkit.base.scalars import i64, u1, void
from labkit.compiler.autodiff.markers import While
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import NOTHING
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.rewriter import Rewriter

_END = Label("return")
_MOST_NESTED = 2  # Each level of nesting is computed again once more.


def remove_jumps(kernel: Kernel) -> Kernel:
    return _JumpRemoval().run(kernel)


def _exits(op: Op) -> frozenset[Label]:
    if not op.regions:
        return frozenset({_END}) if type(op) is ops.Return else op.effects().leaves
    return _exits_of(*op.regions) - {getattr(op, "label", None)}


def _exits_of(*regions: Region) -> frozenset[Label]:
    return frozenset[Label]().union(*(_exits(op) for region in regions for op in region.ops))


def _always_jumps(region: Region) -> bool:
    return bool(region.ops) and isinstance(region.ops[-1], ops.Leave | ops.Return)


def _stretches(rest: Sequence[Op]) -> Iterator[Region]:
    """Split ops into runs that end where an op may jump. A parallel loop is a run by itself."""
    stretch: list[Op] = []
    for op, following in zip_longest(rest, rest[1:]):
        stretch.append(op)
        if following is None or _exits(op) or ops.Parallel in (type(op), type(following)):
            yield Region(stretch)
            stretch = []


class _JumpRemoval(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.flags: dict[Label, Op] = {}
        self.results: list[ops.Var] = []

    def run(self, kernel: Kernel) -> Kernel:
        b = self.b
        self.declare(_END)
        self.results = [b.var("result", b.const(0, dtype)) for dtype in kernel.results]
        self.inline(kernel.body)
        b.return_([b.get(result) for result in self.results])
        return self.finish(kernel)

    def declare(self, label: Label) -> None:
        self.flags[label] = self.b.var("left", self.b.const(0, u1))

    def stays(self, labels: frozenset[Label]) -> Op:
        b = self.b
        return b.all([b.arith("not", b.get(flag)) for label, flag in self.flags.items() if label in labels])

    def inline(self, region: Region) -> None:
        jumps = [at for at, op in enumerate(region.ops[:-1]) if _exits(op)]
        if not jumps:
            super().inline(region)
            return
        *before, jumping = region.ops[: jumps[0] + 1]
        rest = region.ops[jumps[0] + 1 :]
        nests = len(jumps) <= _MOST_NESTED and not any(isinstance(op, ops.Parallel) for op in rest)
        if nests and isinstance(jumping, ops.If) and any(map(_always_jumps, jumping.regions)):
            sides = (side if _always_jumps(side) else Region(side.ops + rest) for side in jumping.regions)
            super().inline(Region([*before, jumping.with_regions(*sides)]))
        else:
            super().inline(Region([*before, jumping]))
            self.guarded(rest, _exits(jumping))

    def guarded(self, rest: Sequence[Op], exits: frozenset[Label]) -> None:
        """Run each stretch of ops unless one before it has jumped. Values reach later ones in locals."""
        b, stretches = self.b, list(_stretches(rest))
        last_use = {arg: at for at, part in enumerate(stretches) for op in part.walk() for arg in op.args}
        for at, stretch in enumerate(stretches):
            last, continues = stretch.ops[-1], self.stays(exits)
            if isinstance(last, ops.Parallel):  # It must stay at the top level.
                guard = ops.If(void, (continues,), regions=(Region(last.body.ops), Region()), span=last.span)
                super().inline(Region([last.with_regions(Region([guard], last.body.indices))]))
                continue
            carried = {
                op: b.var("carried", b.const(0, op.dtype)) for op in stretch.ops if last_use.get(op, 0) > at
            }
            with b.if_(continues):
                super().inline(stretch)
                for op, var in carried.items():
                    b.set(var, b.get(self.value(op)) if isinstance(op, ops.Var) else self.value(op))
            self.values |= {op: var if isinstance(op, ops.Var) else b.get(var) for op, var in carried.items()}
            exits |= _exits(last)

    def rewrite(self, op: Op) -> Op | None:
        b = self.b
        match op:
            case ops.Leave():
                b.set(self.flags[op.label], b.const(1, u1))
            case ops.Return():
                for result, value in zip(self.results, self.args(op), strict=True):
                    b.set(result, value)
                b.set(self.flags[_END], b.const(1, u1))
            case ops.Block():
                self.declare(op.label)
                self.inline(op.body)
            case ops.Loop():
                self.repeat(op, b.const(0, i64), None)
            case ops.For() if _exits_of(op.body):
                self.repeat(op, *self.args(op))
            case _:
                return super().rewrite(op)
        return None

    def repeat(self, loop: ops.Labelled, begin: Op, end: Op | None) -> None:
        b = self.b
        running = b.var("running", b.const(1, u1) if end is None else b.arith("lt", begin, end))
        index = ops.Index(i64) if end is None else b.index(begin, end)
        with b.region((index,), keeps=NOTHING) as body:
            self.declare(loop.label)
            self.loop_body(loop, (index,)[: len(loop.body.indices)])
            more = [] if end is None else [b.arith("lt", b.add(index, 1), end)]
            b.set(running, b.all([self.stays(_exits_of(loop.body)), *more]))
        b.emit(While(void, (running, begin), regions=(body,), is_bounded=end is not None))
