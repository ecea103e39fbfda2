"""Chooses the lanes of a vector loop, its unrolling, and the versions of its body. It looks at lowered IR."""

from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function, called_ops
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import tree_role
from labkit.compiler.schedule import cost_model
from labkit.compiler.schedule.cpu_target import Target


def why_scalar(body: Region) -> str | None:
    arrays = [op for op in cost.usual_ops(body) if isinstance(op, LocalArray)]
    fit = sum(op.length * op.dtype.nbytes for op in arrays) <= cost_model.MAX_LANE_ARRAY_BYTES
    for op in cost.usual_ops(body):
        if isinstance(op, ops.Print):
            return "it prints"
        if isinstance(op, GetAt | SetAt) and not (fit and op.args[0] in arrays):
            return "it takes run-time indices into a large vector or matrix"
        if isinstance(op, ops.Loop):
            inside = [*cost.usual_ops(op.body), *called_ops(op.body)]
            used = {arg for inner in inside for arg in inner.args}
            if any(isinstance(inner, ops.Update) and inner in used for inner in inside):
                return "one iteration may wait for another's atomic"
    return None


def lane_count(body: Region, row: int | None, target: Target, *, is_nested: bool) -> int:
    """`row` is the extent of the innermost counter, if that is known."""
    native, size = target.vector_bytes // 4, cost.size(body)
    is_short = row is not None and native < row < cost_model.SHORT_ROW_VECTORS * native
    leaves_a_long_tail = is_short and (row or 0) % (2 * native)
    may_be_short = row is None and is_nested
    compares_all_lanes = any(isinstance(op, ops.ConflictTest) and op.both_ways for op in body.walk())
    if size > cost_model.SMALL_BODY or leaves_a_long_tail or may_be_short or compares_all_lanes:
        return native
    if _has_loaded_address(body):
        return min(2 * native, cost_model.MAX_GATHERING_LANES)
    return 2 * native


def stays_in_one_block(per_block: Region, rest: Region, cells: int) -> bool:
    """Whether a strip should be one sparse block of so many cells, though a vector could hold several.

    Lanes that choose among the neighbours of several blocks must gather, which only much arithmetic repays.
    """
    found = set(per_block.ops)
    chooses = any(
        isinstance(op, ops.Arith) and op.kind == "select" and found.issuperset(op.args[1:])
        for op in rest.walk()
    )
    accesses = sum(isinstance(op, ops.Access) for op in cost.usual_ops(rest))
    return (
        chooses
        and cells >= cost_model.MIN_LANES
        and cost.work(rest) <= cost_model.LIGHT_WORK_PER_ACCESS * accesses
    )


def lanes_within(distance: int) -> int:
    """The lanes of a loop whose iterations depend on those so far back."""
    return 1 << distance.bit_length() - 1 if distance >= cost_model.MIN_LANES else 1


def vectors_per_block(body: Region) -> int:
    """How far to unroll inside a sparse block, where the choices between neighbours then fold away."""
    return min(cost_model.MAX_UNROLLED_SIZE // max(cost.size(body), 1), cost_model.MAX_UNROLLED_VECTORS)


def masks_cost_little(body: Region) -> bool:
    """Whether a second version for whole vectors would double the time to compile, and be no faster."""
    others = [op for op in body.ops if not isinstance(op, ops.Arith | ops.Trace)]
    is_straight = all(isinstance(op, ops.Read | ops.Write) for op in others)
    if any(isinstance(op, Function) for op in others):
        return True  # Functions take a mask in any case.
    return is_straight and cost.size(body) >= cost_model.OPS_PER_MASKED_ACCESS * len(others)


def vectorizes_rare_edges(loop: ops.Parallel, interior: Region, lanes: int, *, is_nested: bool) -> bool:
    """Whether a version that rarely runs is small enough to compile as vector code, as `interior` is."""
    size = cost.size(loop.body)
    if not is_nested and cost.size(interior) > cost_model.GATHERING_GROWTH * size:
        size = cost.size(interior)
    is_long = (loop.usual_trips or 0) >= cost_model.RARE_TAIL_STRIPS * lanes
    return size <= (cost_model.LARGE_BODY // 2 if is_long else cost_model.LARGE_BODY)


def _has_loaded_address(body: Region) -> bool:
    """Whether an address differs between iterations by what they have read from a field."""
    varying: set[Op] = set(body.indices)
    loaded: set[Op] = set()
    for op in cost.usual_ops(body):
        if isinstance(op, GetAt) or (isinstance(op, ops.Access) and op.args[0] in loaded):
            return True
        if not varying.isdisjoint(op.args):
            varying.add(op)
            if not loaded.isdisjoint(op.args) or (isinstance(op, ops.Read) and not tree_role(op.place)):
                loaded.add(op)
    return False
