"""Lets a loop that only adds to quantized integers or fixed-point numbers add to plain integers instead.

Those take the processor's own atomics, and the reductions and private copies of later passes, where a
saturating sum would need a compare-and-swap for each term. One pass after the loop adds them to the field.
The sums of a sparse field are dense: the loop still activates its cells, and the pass visits only those.
"""

from collections import defaultdict
from collections.abc import Callable

from labkit.base.quantized import QuantFixed, QuantFloat
from labkit.base.scalars import DataType, i64
from labkit.compiler import scratch
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace, is_packed, is_sparse
from labkit.compiler.passes import dense
from labkit.compiler.passes.quant import codec, edits
from labkit.compiler.passes.quant.edits import Edit, Part
from labkit.compiler.passes.quant.words import Words, packing_of
from labkit.layouts.placement import Placement

MAX_SUM_BYTES = 1 << 28
MAX_FIXED_BITS = 32  # An i64 then holds 2**31 terms of any size.


def sums_for(loop: ops.Parallel, is_contended: Callable[[FieldPlace], bool]) -> dict[FieldPlace, FieldPlace]:
    """A scratch field for each member for which it pays. Those of one type and cells are interleaved."""
    found, trips = LoopAccesses(loop), cost.constant_trips(loop)
    updates = cost.updates_per_iteration(loop.body)
    groups: defaultdict[tuple[DataType, object], list[FieldPlace]] = defaultdict(list)
    room = MAX_SUM_BYTES
    for place, accesses in found.by_resource.items():
        if not is_packed(place) or not is_contended(place) or found.reduction_op(accesses) != "add":
            continue
        layout, dtype = place.layout, _sum_type(place)
        if layout.is_sparse and not all(op.activates for op in accesses):
            continue
        # A sparse loop's trips are those of its whole domain, and say nothing of what will be active.
        known = None if layout.is_sparse and is_sparse(loop.follows) else trips
        pays = layout.cells <= (cost.FEW_CELLS if known is None else known * updates[place])
        if dtype and pays and layout.cells * dtype.nbytes <= room:
            room -= layout.cells * dtype.nbytes
            groups[dtype, scratch.cell_set(place)].append(place)
    sums: dict[FieldPlace, FieldPlace] = {}
    for (dtype, _), group in groups.items():
        each = Placement.plain(dtype, group[0].layout.shape, group[0].layout.origin)
        names = [place.name for place in group]
        sums.update(zip(group, scratch.interleaved("sums", names, each, zeroed=True), strict=True))
    return sums


def _sum_type(place: FieldPlace) -> DataType | None:
    kind = packing_of(place).member.type
    if place.layout.unbounded or place.layout.word_extents or isinstance(kind, QuantFloat):
        return None
    return kind.compute if not isinstance(kind, QuantFixed) else i64 if kind.bits <= MAX_FIXED_BITS else None


def term(b: Builder, place: FieldPlace, value: Op) -> Op:
    """What goes to the sum in the place of a value."""
    kind = packing_of(place).member.type
    return b.cast(codec.signed_steps(b, kind, value), i64) if isinstance(kind, QuantFixed) else value


def merge(b: Builder, sums: dict[FieldPlace, FieldPlace], words: Words) -> None:
    """Emit the tasks that add the sums to their fields, and zero them for the next launch."""
    for buffer in dict.fromkeys(each.buffer for each in sums.values()):
        members = [place for place, each in sums.items() if each.buffer is buffer]
        first = words.of(members[0])
        with b.task(), dense.each_cell(b, first.layout, first if first.layout.is_sparse else None) as cell:
            totals = [b.load(sums[place], cell) for place in members]
            for place, total in zip(members, totals, strict=True):
                packing, word = packing_of(place), words.of(place)
                change = {Part(packing.number): Edit("add", total)}
                b.store(
                    word, cell, edits.edited(b, packing.word, b.load(word, cell), change), activates=False
                )
            for place, total in zip(members, totals, strict=True):
                b.store(sums[place], cell, b.const(0, total.dtype))
