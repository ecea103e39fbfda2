"""Which values lie on a path from one field with a derivative to another."""

from labkit.compiler.autodiff import rules
from labkit.compiler.autodiff.dataflow import Dataflow, smooth_positions
from labkit.compiler.autodiff.markers import Pairs, refusal
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op


class Activity(Dataflow):
    """Activity analysis. `active` has values and locals; `involved` adds statements that move derivatives."""

    def __init__(self, kernel: Kernel, pairs: Pairs) -> None:
        super().__init__(kernel)
        self.pairs = pairs
        self.active = self.between(
            (op for op in self.reads if op.place in pairs),
            (op.args[0] for op in self.writes if op.place in pairs),
        )
        self._diverging = _diverging(self.ops)
        self.involved = set(self.active)
        for op in reversed(self.ops):
            if op in self.active and isinstance(op, ops.Arith) and op.kind == "bitcast":
                raise refusal(op, "through the bits of a float", "compute with floats instead")
            if self._moves_derivatives(op):
                self.involved.add(op)

    def _moves_derivatives(self, op: Op) -> bool:
        if isinstance(op, ops.Store | ops.Atomic):
            only_adds = isinstance(op, ops.Atomic) and op.kind == "add"
            return op.place in self.pairs and (op.args[0] in self.active or not only_adds)
        if isinstance(op, ops.Set | ops.AtomicLocal):
            return op.args[0] in self.active
        return any(not self.involved.isdisjoint(region.ops) for region in op.regions)

    def active_positions(self, op: Op) -> list[int]:
        return [at for at in smooth_positions(op) if op.args[at] in self.active]

    def may_diverge(self, op: ops.Arith, position: int) -> bool:
        """Whether the derivative of `op` by one operand may be infinite or NaN."""
        return op.kind in rules.SINGULAR or not self._diverging.isdisjoint(rules.values_read(op, position))


def _diverging(every: list[Op]) -> set[Op]:
    """The values that may be infinite or NaN although every field is finite."""
    found: set[Op] = set()
    for op in every:
        is_source = isinstance(op, ops.Get) or (isinstance(op, ops.Arith) and op.kind in rules.SINGULAR)
        if op.dtype.is_float and (is_source or not found.isdisjoint(op.args)):
            found.add(op)
    return found
