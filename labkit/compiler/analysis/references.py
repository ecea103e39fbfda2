"""What the body of a loop reads and writes: cells of fields and arrays, and the state of sparse nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from labkit.compiler.analysis.subscripts import Subscript, subscript
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.calls import Call, Function
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import FieldPlace, Place, is_sparse
from labkit.layouts.nodes import SparseNode

READ, WRITE = "read", "write"


def indices_of(access: ops.Access) -> tuple[Op, ...]:
    """The indices of a whole access."""
    return access.args if isinstance(access, ops.Load) else access.args[1 : 1 + access.place.ndim]


@dataclass(frozen=True, eq=False)
class Condition:
    """A u1 `value` that `holds` or not wherever some code runs, inside the `outer` conditions."""

    value: Op
    holds: bool
    outer: "Condition | None"


class Reference(NamedTuple):
    """One op's use of one resource.

    `mode` is READ, WRITE, or names a write that commutes with itself: the kind of an update whose result
    is unused, or the value of a store that is the same in all iterations. `position` counts ops from the
    start of the body, and `inner_loop` is the outermost loop or function of the body around the op.
    """

    op: Op
    place: Place
    mode: str | Op
    subscripts: tuple[Subscript, ...]
    condition: Condition | None = None
    position: int = 0
    inner_loop: Op | None = None


class LoopBody:
    """The references of a loop by resource, and how its values behave.

    A `varying` value may differ between iterations. A `late` one cannot be computed at the start of its
    iteration. All others can, and `positions` has their order. `definitions` has the value that a `Get`
    gives, with a `select` in place of each branch that assigned the local.
    """

    def __init__(self, loop: ops.Structure) -> None:
        self.loop = loop
        self.references: defaultdict[object, list[Reference]] = defaultdict(list)
        self.varying: set[Op] = set(loop.body.indices)
        self.late: set[Op] = set()
        self.positions: dict[Op, int] = {}
        self.definitions: dict[Op, Op] = {}
        self._locals: dict[object, Op | None] = {}  # What those of the body hold, if that is known.
        self._b = Builder()
        self._written = loop.effects().writes
        self._written_so_far: set[object] = set()
        self._subscripts: dict[Op, Subscript] = {}
        self._found: list[tuple[ops.Access | ops.TreeOp, Condition | None, Op | None]] = []
        self._used: set[Op] = set()
        self._scan(loop.body, None, None)
        for op, condition, inner_loop in self._found:
            if isinstance(op, ops.Access):
                self._add(op.place.resource, self.reference(op), condition, inner_loop)
        if self._changes_trees():
            self._add_sparse_nodes()

    def reference(self, access: ops.Access) -> Reference:
        """An access, with nothing known of where in the body it stands."""
        mode: str | Op = READ if isinstance(access, ops.Load) else WRITE
        if isinstance(access, ops.Atomic) and access not in self._used and access.kind != "swap":
            mode = access.kind
        elif isinstance(access, ops.Store) and access.args[0] not in self.varying:
            mode = access.args[0]
        return Reference(access, access.place, mode, tuple(map(self.subscript, indices_of(access))))

    def subscript(self, index: Op) -> Subscript:
        if index not in self._subscripts:
            self._subscripts[index] = subscript(index)
        return self._subscripts[index]

    def include(self, arithmetic: Iterable[Op]) -> None:
        """Take in ops that were built on the body's values, outside the kernel."""
        for op in arithmetic:
            self.late.add(op)
            if not self.varying.isdisjoint(op.args):
                self.varying.add(op)

    def literals(self, condition: Condition | None) -> Iterator[tuple[Op, bool]]:
        """Each test whose outcome is known under a condition, with `not`, `and` and `or` taken apart."""
        pending, seen = [], set()
        while condition:
            pending.append((condition.value, condition.holds))
            condition = condition.outer
        while pending:
            value, holds = literal = pending.pop()
            kind = value.kind if isinstance(value, ops.Arith) else None
            if literal in seen:
                continue
            seen.add(literal)
            if value in self.definitions:
                pending.append((self.definitions[value], holds))
            elif kind == "not":
                pending.append((value.args[0], not holds))
            elif kind == ("and" if holds else "or"):
                pending += [(arg, holds) for arg in reversed(value.args)]
            else:
                yield literal

    def operands(self, op: Op) -> tuple[Op, ...]:
        return (self.definitions[op],) if op in self.definitions else op.args

    def _scan(self, region: Region, condition: Condition | None, inner_loop: Op | None) -> None:
        for op in region.ops:
            self._used.update(op.args)
            if type(op) is ops.Get and (value := self._locals.get(op.args[0])):
                self.definitions[op] = value
            self._classify(op)
            if type(op) is ops.Arith:
                continue
            if isinstance(op, ops.If):
                condition = self._scan_branches(op, condition, inner_loop)
            elif isinstance(op, Function):  # It may be called after any write of the body.
                before, self._written_so_far = self._written_so_far, set(self._written)
                self._scan_labelled(op, condition, inner_loop)
                self._written_so_far = before
            elif isinstance(op, ops.Structure):
                self._scan_labelled(op, condition, inner_loop)
            else:
                self._written_so_far |= op.effects().writes
                if isinstance(op, ops.Access | ops.TreeOp):
                    self._found.append((op, condition, inner_loop))
                elif isinstance(op, Call):
                    self._locals.update(dict.fromkeys(op.effects().writes & self._locals.keys()))
                elif isinstance(op, ops.Var):
                    self._locals[op] = op.args[0]
                elif isinstance(op, ops.Set | ops.AtomicLocal) and op.args[0] in self._locals:
                    self._locals[op.args[0]] = op.args[1] if isinstance(op, ops.Set) else None

    def _scan_branches(self, op: ops.If, outer: Condition | None, inner_loop: Op | None) -> Condition | None:
        """Returns the condition of the code that follows."""
        sides, after = [Condition(op.args[0], holds, outer) for holds in (True, False)], outer
        declared = (var for var in op.effects().writes if isinstance(var, ops.Var) and var in self.positions)
        assigned = sorted(declared, key=self.positions.__getitem__)
        before, outcomes = [self._locals[var] for var in assigned], []
        for side, region, other in zip(sides, op.regions, sides[::-1], strict=True):
            self._locals.update(zip(assigned, before, strict=True))
            self._scan(region, side, inner_loop)
            outcomes.append([self._locals[var] for var in assigned])
            if region.ops and isinstance(region.ops[-1], ops.Leave):
                after = other
        built = len(self._b.body.ops)
        for var, yes, no in zip(assigned, *outcomes, strict=True):
            self._locals[var] = self._b.select(op.args[0], yes, no) if yes and no else None
        for each in self._b.body.ops[built:]:
            self._classify(each)
        return after

    def _scan_labelled(self, op: ops.Structure, condition: Condition | None, inner_loop: Op | None) -> None:
        writes = op.effects().writes
        if not isinstance(op, ops.Block):
            inner_loop = inner_loop or op
            self._locals.update(dict.fromkeys(writes & self._locals.keys()))
            self._written_so_far |= writes
            self.varying.update(op.body.indices)
            self.late.update(op.body.indices)
        self._scan(op.body, condition, inner_loop)
        self._locals.update(dict.fromkeys(writes & self._locals.keys()))

    def _classify(self, op: Op) -> None:
        self.positions[op] = len(self.positions)
        is_value, args = isinstance(op, ops.Arith | ops.Expect | ops.Load | ops.Get), self.operands(op)
        reads = op.effects().reads if is_value and op not in self.definitions else frozenset()
        if not (is_value and self.varying.isdisjoint(args) and self._written.isdisjoint(reads)):
            self.varying.add(op)
        if not (is_value and self.late.isdisjoint(args) and self._written_so_far.isdisjoint(reads)):
            self.late.add(op)

    def _add(self, resource: object, found: Reference, condition: Condition | None, loop: Op | None) -> None:
        position = self.positions.get(found.op, -1)
        self.references[resource].append(
            found._replace(condition=condition, position=position, inner_loop=loop)
        )

    # Sparse nodes

    def _changes_trees(self) -> bool:
        return any(isinstance(op, ops.TreeOp) and op.effects().writes for op, *_ in self._found)

    def _add_sparse_nodes(self) -> None:
        """Add the references to sparse nodes: to their activity, and to what deactivation clears."""
        b, uses = Builder(), list(self._node_uses())
        watched = {
            (place.buffer, node.number, role) for _, place, _, node, role, mode in uses if _watches(mode)
        }
        places: dict[Op, tuple[Condition | None, Op | None]] = {each[0]: each[1:] for each in self._found}
        for op, place, indices, node, role, mode in uses:
            if (resource := (place.buffer, node.number, role)) in watched:
                cell = tuple(map(subscript, _node_cell(b, place, node, indices)))
                self._add(resource, Reference(op, place, mode, cell), *places.get(op, (None, None)))
        self.include(b.body.ops)

    def _node_uses(self) -> Iterator[tuple[Op, FieldPlace, Sequence[Op], SparseNode, str, str]]:
        loop = self.loop
        if isinstance(loop, ops.Parallel) and is_sparse(loop.follows):
            # A loop over a field tests its own cell, at each node that was not listed beforehand.
            for _, node in loop.follows.layout.sparse_nodes:
                yield loop, loop.follows, loop.body.indices, node, "contents", "use"
                if not node.is_listed or node.kind.is_list:
                    yield loop, loop.follows, loop.body.indices, node, "active", READ
        for op, *_ in self._found:
            if is_sparse(op.place):
                indices = indices_of(op) if isinstance(op, ops.Access) else op.args
                for _, node in op.place.layout.sparse_nodes:
                    for role, mode in self._modes(op, op.place, node):
                        yield op, op.place, indices, node, role, mode

    def _modes(self, op: Op, place: FieldPlace, node: SparseNode) -> Iterator[tuple[str, str]]:
        is_last = node is place.layout.sparse_nodes[-1][1]
        if is_last and isinstance(op, ops.Deactivate):
            yield from (("active", "deactivate"), ("contents", "deactivate"))
            return
        yield "contents", "use"
        if is_last and isinstance(op, ops.IsActive | ops.Length | ops.Append):
            yield "active", WRITE if isinstance(op, ops.Append) else READ
        elif isinstance(op, ops.Activate | ops.Append) and not (is_last and self._was_appended(op, place)):
            yield "active", "activate"

    def _was_appended(self, activation: Op, place: FieldPlace) -> bool:
        """Whether it activates the cell that an append has just added to its list."""
        axis = place.layout.list_axis
        terms = () if axis is None else self.subscript(activation.args[axis]).terms
        return any(
            isinstance(term, ops.Append)
            and term.place.layout.sparse_nodes == place.layout.sparse_nodes
            and all(
                a is b or at == axis for at, (a, b) in enumerate(zip(term.args, activation.args, strict=True))
            )
            for term, _ in terms
        )


def _watches(mode: str) -> bool:
    return mode not in ("use", "activate")


def _node_cell(b: Builder, place: FieldPlace, node: SparseNode, indices: Sequence[Op]) -> list[Op]:
    """The coordinates of the node's cell above a field's cell. A whole dynamic list counts as one cell."""
    layout = place.layout
    depth = next(at for at, each in layout.sparse_nodes if each is node) + (not node.kind.is_list)
    scales = layout.cells_below(depth)
    return [
        b.arith("floordiv", b.sub(indices[axis], layout.origin[axis]), scales[axis])
        for axis in layout.axes_above(depth)
    ]
