"""How many iterations of a parallel loop run at once."""

from labkit.compiler.analysis import cost
from labkit.compiler.cpu.vectorize.partial_sums import narrow_term
from labkit.compiler.ir import ops
from labkit.compiler.ir.local_arrays import GetAt, SetAt
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import tree_role
from labkit.compiler.schedule.cpu_target import Target

SMALL_BODY = 160  # Up to this many ops, two registers' worth of lanes hide latency without spilling.
MAX_GATHERING_LANES = 16  # A gather has code for each lane, so more would only take longer to compile.
MIN_BLOCK_LANES = 4
LIGHT_WORK_PER_ACCESS = 24
TINY_BODY = 12  # In a sum of up to this many, widening the terms would be much of the work.


def why_scalar(body: Region) -> str | None:
    for op in cost.usual_ops(body):
        if isinstance(op, ops.Print):
            return "it prints"
        if isinstance(op, GetAt | SetAt):
            return "it takes run-time indices into a large vector or matrix"
        if isinstance(op, ops.Loop):
            inside = list(cost.usual_ops(op.body))
            used = {arg for inner in inside for arg in inner.args}
            if any(isinstance(inner, ops.Update) and inner in used for inner in inside):
                return "one iteration may wait for another's atomic"
    return None


def best_count(body: Region, row: int | None, target: Target, *, is_nested: bool, fast_math: bool) -> int:
    """`row` is the extent of the innermost counter, if that is known."""
    native, size = target.vector_bytes // 4, cost.size(body)
    leaves_a_long_tail = row is not None and native < row < 8 * native and row % (2 * native)
    may_be_short = row is None and is_nested
    compares_all_lanes = any(isinstance(op, ops.ConflictTest) and op.both_ways for op in body.walk())
    if size > SMALL_BODY or leaves_a_long_tail or may_be_short or compares_all_lanes:
        return native
    if _has_loaded_address(body):
        return min(2 * native, MAX_GATHERING_LANES)
    is_mostly_a_sum = fast_math and size <= TINY_BODY and any(map(narrow_term, body.ops))
    return 4 * native if is_mostly_a_sum and (row or 0) >= 64 * native else 2 * native


def stays_in_one_block(per_block: Region, rest: Region, cells: int) -> bool:
    """Whether a step should be one sparse block of so many cells, though a vector could hold several.

    Lanes that choose among the neighbours of several blocks must gather, which only much arithmetic repays.
    """
    found = set(per_block.ops)
    chooses = any(
        isinstance(op, ops.Arith) and op.kind == "select" and found.issuperset(op.args[1:])
        for op in rest.walk()
    )
    accesses = sum(isinstance(op, ops.Access) for op in cost.usual_ops(rest))
    return chooses and cells >= MIN_BLOCK_LANES and cost.work(rest) <= LIGHT_WORK_PER_ACCESS * accesses


def _has_loaded_address(body: Region) -> bool:
    """Whether an address differs between iterations by what they have read from a field."""
    varying: set[Op] = set(body.indices)
    loaded: set[Op] = set()
    for op in cost.usual_ops(body):
        if isinstance(op, ops.Access) and op.args[0] in loaded:
            return True
        if not varying.isdisjoint(op.args):
            varying.add(op)
            if not loaded.isdisjoint(op.args) or (isinstance(op, ops.Read) and not tree_role(op.place)):
                loaded.add(op)
    return False
