"""What running a kernel backwards must compute again, region by region."""

from collections.abc import Iterable
from typing import NamedTuple

from labkit.compiler.analysis.conflict_tests import conflict_tests
from labkit.compiler.analysis.dependence import dependences
from labkit.compiler.analysis.references import LoopBody, indices_of
from labkit.compiler.autodiff import rules
from labkit.compiler.autodiff.activity import Activity
from labkit.compiler.autodiff.markers import UndefinedAtTie, While, refusal
from labkit.compiler.autodiff.slices import Slice, slice_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import is_sparse


class LoopCarried(NamedTuple):
    """The locals that a loop hands from one iteration to the next and that its gradient needs."""

    state: list[Op]
    kept: set[Op]


class ReversePlan:
    """`replays` has what each region runs before it is reversed. `entering` has the locals that a structure
    needs as they were before it. `needed` is every op that runs again anywhere. The gradients of the
    `ordered` parallel loops must take the iterations last to first.
    """

    def __init__(self, kernel: Kernel, activity: Activity) -> None:
        self.kernel, self.activity = kernel, activity
        self.order = {op: position for position, op in enumerate(activity.ops)}
        self.replays: dict[Region, Slice] = {}
        self.carried: dict[Op, LoopCarried] = {}
        self.entering: dict[Op, list[Op]] = {}
        self.needed: set[Op] = set()
        self.ordered: set[Op] = set()
        self.inputs = self._region(kernel.body)

    def in_order(self, found: Iterable[object]) -> list[Op]:
        """The locals among these. The order of a set would change the code, and so its key in the cache."""
        return sorted((op for op in found if isinstance(op, ops.Var)), key=self.order.__getitem__)

    def _region(self, region: Region) -> set[Op]:
        counted = [op for op in region.ops if isinstance(op, While) and op in self.activity.involved]
        replay = self.replays[region] = slice_of(region, forced=counted, demands=self._demands)
        self.needed |= replay.kept
        return replay.inputs

    def _demands(self, op: Op) -> Iterable[Op]:
        if op not in self.activity.involved:
            return ()
        if isinstance(op, ops.Arith):
            return [value for at in self.activity.active_positions(op) for value in rules.values_read(op, at)]
        if isinstance(op, UndefinedAtTie):
            return op.args[1:2]
        if isinstance(op, ops.Access):
            return op.args if isinstance(op, ops.Atomic) and op.kind == "mul" else indices_of(op)
        return self._structure(op) if isinstance(op, ops.Structure) else ()

    def _structure(self, op: ops.Structure) -> set[Op]:
        needs = set[Op]().union(*map(self._region, op.regions))
        if isinstance(op, ops.For | While):
            carried = LoopCarried([], set())
            while (state := self.in_order(needs & op.effects().writes)) != carried.state:
                step = slice_of(op.body, wanted=state)
                carried = LoopCarried(state, step.kept)
                needs |= step.inputs
            self.carried[op] = carried
            self.needed |= carried.kept
        elif isinstance(op, ops.Parallel):
            if _is_ordered(op, self.activity):
                self.ordered.add(op)
            if self.in_order(needs & op.effects().writes):
                problem = "a parallel loop that needs the value of a variable which its iterations change"
                raise refusal(op, problem, "put `ti.loop_config(serialize=True)` before a loop over a range")
        self.entering[op] = self.in_order(needs)
        return needs.union(op.args[isinstance(op, While) :])


def _is_ordered(loop: ops.Parallel, activity: Activity) -> bool:
    """Whether derivatives may pass between iterations. A loop over a sparse field cannot run backwards."""
    body = LoopBody(loop)
    found = (each for each in dependences(body) if loop.is_serial or each.first.place in activity.pairs)
    used = (op.args[0] for op in loop.body.walk() if isinstance(op, ops.Get | ops.Set))
    shared = [var for var in used if var not in body.positions and var in loop.effects().writes]
    carries = any(loop.is_serial or var in activity.active for var in shared)
    if not is_sparse(loop.follows):
        return carries or any(found)
    if loop.is_serial:
        depends = any(found)
    else:
        # Threads take its blocks in no fixed order, so indices that are loaded are trusted to differ.
        depends = not all(test.per_launch or test.both_ways for test in conflict_tests(body, found))
    if carries or depends:
        problem = "a loop over a sparse field whose iterations depend on each other"
        raise refusal(loop, problem, "loop over a range, and test `ti.is_active`")
    return False
