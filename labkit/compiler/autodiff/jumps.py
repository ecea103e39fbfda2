"""Replaces `Leave` and `Return` by flags, so that every region runs to its end and can be run backwards.

A loop that can be left becomes a `Repeat`. The kernel's results are returned by its last op.
"""

from collections.abc import Sequence

from labkit.compiler.autodiff.markers import Repeat
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.types.scalars import i64, u1, void

_END = Label("return")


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

    def writes(self, op: Op) -> None:
        return None

    def declare(self, label: Label) -> None:
        self.flags[label] = self.b.var("left", self.b.const(0, u1))

    def stays(self, labels: frozenset[Label]) -> Op:
        b = self.b
        return b.all([b.arith("not", b.get(flag)) for label, flag in self.flags.items() if label in labels])

    def inline(self, region: Region) -> None:
        at = next((at for at, op in enumerate(region.ops[:-1]) if _exits(op)), None)
        if at is None:
            super().inline(region)
            return
        jumping, rest = region.ops[at], region.ops[at + 1 :]
        if any(isinstance(op, ops.Parallel) for op in rest):
            super().inline(Region(region.ops[: at + 1]))
            self.until_return(rest)
        elif isinstance(jumping, ops.If) and any(map(_always_jumps, jumping.regions)):
            sides = tuple(
                side if _always_jumps(side) else Region(side.ops + rest) for side in jumping.regions
            )
            super().inline(Region([*region.ops[:at], jumping.clone(jumping.args, regions=sides)]))
        else:
            super().inline(Region(region.ops[: at + 1]))
            with self.b.if_(self.stays(_exits(jumping))):
                self.inline(Region(rest))

    def until_return(self, rest: Sequence[Op]) -> None:
        """Guard ops one by one, because a parallel loop must stay at the top level."""
        b = self.b
        for op in rest:
            b.span, effects, goes_on = op.span, op.effects(), self.stays(frozenset({_END}))
            if isinstance(op, ops.Parallel):
                body = Region(
                    [ops.If(void, (goes_on,), regions=(Region(op.body.ops), Region()), span=op.span)]
                )
                self.rewrite(op.clone(op.args, regions=(Region(body.ops, op.body.indices),)))
            elif isinstance(op, ops.Var) or not (op.regions or effects.writes or effects.observable):
                super().inline(Region([op]))
            elif op.dtype is void:
                with b.if_(goes_on):
                    self.rewrite(op)
            else:
                old = b.var("old", b.const(0, op.dtype))
                with b.if_(goes_on):
                    b.set(old, self.rewrite(op) or op)
                self.values[op] = b.get(old)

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
        with b.region((index,), forget=None) as body:
            self.declare(loop.label)
            self.loop_body(loop, (index,)[: len(loop.body.indices)])
            more = [] if end is None else [b.arith("lt", b.add(index, 1), end)]
            b.set(running, b.all([self.stays(_exits_of(loop.body)), *more]))
        b.emit(Repeat(void, (running, begin), regions=(body,), is_bounded=end is not None))
