"""The spine of a block's code: its collectives, and the control flow that leads to them.

The whole block walks the spine together, and computes there what is the same in all its threads. The rest
is thread code, which hangs on the spine in segments.
"""

from collections.abc import Collection

from labkit.compiler.analysis.divergence import Divergence, Path
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.rewriter import Rewriter

_AS_UNIFORM_AS_OPERANDS = (ops.Arith, ops.Var, ops.Get, ops.Set, ops.Leave, ops.Structure, simt.Barrier)


class _ThreadDivergence(Divergence):
    def _update(self, op: Op, path: Path) -> None:
        if not isinstance(op, simt.Barrier):  # Its count is the same for all.
            super()._update(op, path)

    @property
    def paths(self) -> dict[Op, Path]:
        return self._paths


class Spine:
    """The analysis of a body whose index is the thread. The `uniform` locals are known to be on the spine."""

    def __init__(self, body: Region, uniform: Collection[Op] = ()) -> None:
        everything, written = body.walk(), body.effects().writes
        self.users: dict[Op, set[Op]] = {}
        for op in everything:
            for arg in op.args:
                self.users.setdefault(arg, set()).add(op)
        seeds: set[Op] = {*body.indices}
        seeds.update(
            op
            for op in everything
            if not isinstance(op, _AS_UNIFORM_AS_OPERANDS)
            and not (isinstance(op, ops.Load) and written.isdisjoint(op.effects().reads))
        )
        sets = [op for op in everything if isinstance(op, ops.Set)]
        anchors = [op for op in everything if isinstance(op, simt.Collective)]
        anchors_of_locals = [op for op in sets if op.args[0] in uniform]
        while True:
            self.divergence = _ThreadDivergence(body, seeds)
            self.structures = self._around([*anchors, *anchors_of_locals])
            # Each thread runs its code by itself, and so needs its own copy of what that assigns.
            private = {op.args[0] for op in sets if self.is_on_spine(op.args[0]) and not self.is_on_spine(op)}
            if private <= self.divergence.varying:
                break
            seeds |= private
        self.regions = {region for op in self.structures for region in op.regions}

    def _around(self, anchors: list[Op]) -> set[Op]:
        """The structures around these ops, and around the jumps that the whole block makes out of those."""
        paths, found = self.divergence.paths, set[Op]()
        jumps = [op for op in paths if isinstance(op, ops.Leave) and op not in self.divergence.masked_leaves]
        while not found >= (wider := {outer for op in anchors for outer in paths[op]}):
            found |= wider
            labels = {op.label for op in found if isinstance(op, ops.Labelled)}
            anchors = [op for op in jumps if op.label in labels]
        return found

    def is_on_spine(self, op: Op) -> bool:
        return self.structures.issuperset(self.divergence.paths[op])

    def varies(self, value: Op) -> bool:
        return value in self.divergence.varying

    def escapes(self, value: Op, segment: set[Op], also: Op | None = None) -> bool:
        """Whether anything uses it but the ops of its segment, and that one."""
        return any(user not in segment and user is not also for user in self.users.get(value, ()))

    def ends_segment(self, op: Op) -> bool:
        is_jump = isinstance(op, ops.Leave) and op not in self.divergence.masked_leaves
        return is_jump or op in self.structures or isinstance(op, simt.Collective)

    def is_uniform(self, op: Op) -> bool:
        if isinstance(op, ops.Set):
            return not self.varies(op.args[0])
        return isinstance(op, ops.Arith | ops.Var | ops.Get | ops.Load) and not self.varies(op)


class SpineRewriter(Rewriter):
    """Walks a spine. Uniform ops go ahead of the segment in which they stand."""

    spine: Spine

    def region(self, region: Region) -> None:
        b, span = self.b, self.b.span
        waiting: list[Op] = []
        for op in region.ops:
            if not b.reachable:
                break
            if self.spine.ends_segment(op):
                b.span = op.span
                if (result := self.meet(waiting, op)) is not None:
                    self.values[op] = result
                waiting = []
            elif self.runs_once(op, waiting):
                if isinstance(op, ops.Set) and op.args[0] in Region(waiting).effects().reads:
                    self.segment(waiting)
                    waiting = []
                self.inline(Region([op]))
            else:
                waiting.append(op)
        self.segment(waiting)
        b.span = span

    def runs_once(self, op: Op, waiting: list[Op]) -> bool:
        return self.spine.is_uniform(op)

    def segment(self, members: list[Op]) -> None:
        """Emit some thread code."""
        raise NotImplementedError

    def meet(self, members: list[Op], op: Op) -> Op | None:
        """Emit a segment, and the op of the spine that ends it."""
        raise NotImplementedError
