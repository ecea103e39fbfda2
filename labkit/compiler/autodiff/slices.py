"""Finds the part of a region that computes some values, and runs that part again without its writes."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from labkit.compiler.autodiff.markers import CustomJVP, While, refusal
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Label, Op, Region
from labkit.compiler.ir.rewriter import Rewriter

Demands = Callable[[Op], Iterable[Op]]


class Slice(NamedTuple):
    """The ops to run, and the values and locals from outside that they read."""

    kept: set[Op]
    inputs: set[Op]


def slice_of(
    region: Region, wanted: Collection[Op] = (), forced: Collection[Op] = (), demands: Demands = lambda _: ()
) -> Slice:
    """The locals `wanted` at the end are right, `forced` ops run, and so does what each own op `demands`.

    A structure demands values and locals as they are before it.
    """
    kept: set[Op] = set()
    return Slice(kept, _sweep(region, set(wanted), kept, forced, demands))


def _sweep(region: Region, live: set[Op], kept: set[Op], forced: Collection[Op], demands: Demands) -> set[Op]:
    for op in reversed(region.ops):
        if op.regions:
            if op in forced or not live.isdisjoint(op.effects().writes):
                kept.add(op)
                live = _through(op, live, kept, forced)
            live.update(demands(op))
            continue
        live.update(demands(op))
        if op in live and op.effects().writes - {op}:
            hint = "its result depends on the order of the iterations; store it in a kernel of its own first"
            raise refusal(op, "what depends on the result of this atomic or `append`", hint)
        if op in live or op in forced or (isinstance(op, ops.Set | ops.AtomicLocal) and op.args[0] in live):
            kept.add(op)
            if isinstance(op, ops.Set):
                live.discard(op.args[0])
                live.add(op.args[1])
            else:
                live.discard(op)
                live.update(op.args[:1] if isinstance(op, CustomJVP) else op.args)
    return live - set(region.indices)


def _through(structure: Op, after: set[Op], kept: set[Op], forced: Collection[Op]) -> set[Op]:
    def before(region: Region, live: set[Op]) -> set[Op]:
        return _sweep(region, set(live), kept, forced, lambda _: ())

    if isinstance(structure, ops.If):
        return set(structure.args).union(*(before(region, after) for region in structure.regions))
    live = after | set(structure.args)
    while not (more := before(structure.regions[0], live)) <= live:
        live |= more
    return live


class Replay(Rewriter):
    """Emits the `kept` ops as ordinary IR, or with None all ops. `counters` count the `While`s."""

    def __init__(self, kept: Collection[Op] | None = None) -> None:
        super().__init__()
        self.kept = kept
        self.counters: dict[Op, Op] = {}

    def rewrite(self, op: Op) -> Op | None:
        if self.kept is not None and op not in self.kept:
            # A local may be assigned and read later, although its first value is not needed.
            return self.b.var(op.name, self.b.const(0, op.dtype)) if isinstance(op, ops.Var) else None
        if isinstance(op, CustomJVP):
            return self.value(op.args[0])
        if isinstance(op, While):
            self.repeat(op)
            return None
        return super().rewrite(op)

    def repeat(self, loop: While) -> None:
        b, label, (running, begin) = self.b, Label("while"), self.args(loop)
        counter = self.counters[loop] = b.var("trips", begin)
        with b.loop(label):
            index = b.get(counter)
            with b.if_(b.arith("not", self.continues(loop, b.get(running), index))):
                b.leave(label)
            self.loop_body(loop, (index,))
            b.set(counter, b.add(index, 1))

    def continues(self, loop: While, running: Op, index: Op) -> Op:
        return running
