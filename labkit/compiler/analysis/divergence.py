"""Finds which locals can differ between lanes, and which jumps only some lanes take."""

from collections import defaultdict
from collections.abc import Iterable

from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call, Function
from labkit.compiler.ir.local_arrays import LocalArray
from labkit.compiler.ir.ops import Label, Op, Region

Path = tuple[ops.Structure, ...]


class Divergence:
    """The analysis of one loop body, in which the `seeds` differ between lanes.

    A structure diverges if some lanes may skip a part of it that others run.
    """

    def __init__(self, body: Region, seeds: Iterable[Op]) -> None:
        self.varying: set[Op] = set(seeds)
        self.partly_left: set[Label] = set()
        self.masked_leaves: set[Op] = set()
        self._diverging: set[Op] = set()
        self._paths: dict[Op, Path] = {}
        self._gets: defaultdict[object, list[Op]] = defaultdict(list)
        self._record(body, ())
        self._position = {op: position for position, op in enumerate(self._paths)}
        known = -1
        while known != (now := len(self.varying) + len(self._diverging) + len(self.masked_leaves)):
            known = now
            for op, path in self._paths.items():
                self._update(op, path)

    def _record(self, region: Region, path: Path) -> None:
        for op in region.ops:
            self._paths[op] = path
            if type(op) is ops.Get:
                self._gets[op.args[0]].append(op)
            elif type(op) is Call:
                for var in op.effects().reads:
                    self._gets[var].append(op)
            if isinstance(op, ops.Structure):
                for inner in op.regions:
                    self._record(inner, (*path, op))

    def _update(self, op: Op, path: Path) -> None:
        varies = not self.varying.isdisjoint(op.args)
        if type(op) is ops.Set:
            if varies or not self._diverging.isdisjoint(self._since_declaration(op)):
                self.varying.add(op.args[0])
        elif type(op) is ops.Leave:
            depth = max(n for n, outer in enumerate(path) if getattr(outer, "label", None) is op.label)
            if not self._diverging.isdisjoint(path[depth + 1 :]):
                self.masked_leaves.add(op)
                self.partly_left.add(op.label)
                self._diverging.add(path[depth])
        elif type(op) is Call:
            passed = zip(op.callee.params, op.args[1:], strict=True)
            self.varying.update([param for param, value in passed if value in self.varying])
        elif op.regions:
            if varies or type(op) is Function:
                self._diverging.add(op)
            if op.args and op.args[0] in self.varying:
                self.varying.update(op.regions[0].indices)
        elif varies or type(op) in (ops.Update, LocalArray):
            self.varying.add(op)

    def _since_declaration(self, assignment: Op) -> Path:
        return self._paths[assignment][len(self._paths.get(assignment.args[0], ())) :]

    def diverges(self, structure: Op) -> bool:
        return structure in self._diverging

    def must_keep_idle_lanes(self, assignment: Op) -> bool:
        """Whether a lane that skips this `Set` can read the local afterwards.

        It cannot if it has left the only loop that reads the local. The loop's arithmetic then does
        not wait for its exit test.
        """
        between = self._since_declaration(assignment)
        diverging = [outer for outer in between if outer in self._diverging]
        if len(diverging) != 1 or not isinstance(loop := diverging[0], ops.Loop | ops.For):
            return bool(diverging)
        if any(isinstance(outer, ops.Loop | ops.For) for outer in between[: between.index(loop)]):
            return True
        gets = self._gets[assignment.args[0]]
        return any(
            self._position[get] > self._position[loop] and loop not in self._paths[get] for get in gets
        )
