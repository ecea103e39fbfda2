"""Lets a loop that only adds to quantized integers or fixed-point numbers add to plain integers instead.

Those take the processor's own atomics, and the reductions and private copies of later passes, where a
saturating sum would need a compare-and-swap for each term.
"""

from collections.abc import Callable, Sequence

from labkit.base.quantized import QuantFixed, QuantFloat
from labkit.base.scalars import DataType, i64
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace, is_packed
from labkit.compiler.passes.quant import codec, edits
from labkit.compiler.passes.quant.edits import Edit, Part
from labkit.compiler.passes.quant.words import Words, packing_of
from labkit.compiler.passes.reductions.copies import SumCopies, sums_of
from labkit.compiler.schedule import cost_model

MAX_FIXED_BITS = 32  # An i64 then holds 2**31 terms of any size.


def sums_for(loop: ops.Parallel, is_contended: Callable[[FieldPlace], bool]) -> SumCopies:
    """An integer copy of each quantized field for which it pays."""
    dtypes, room = {}, cost_model.MAX_INTEGER_COPY_BYTES
    for place, accesses, updates, trips, _ in sums_of(loop):
        if not (is_packed(place) and is_contended(place)):
            continue
        cells, dtype = place.layout.cells, _sum_type(place)
        activates = not place.layout.is_sparse or all(op.activates for op in accesses)
        pays = cells <= (cost_model.FEW_CELLS if trips is None else trips * updates)
        if dtype and activates and pays and cells * dtype.nbytes <= room:
            dtypes[place], room = dtype, room - cells * dtype.nbytes
    return SumCopies(dtypes)


def _sum_type(place: FieldPlace) -> DataType | None:
    kind = packing_of(place).member.type
    if place.layout.word_extents or isinstance(kind, QuantFloat):
        return None
    return kind.compute if not isinstance(kind, QuantFixed) else i64 if kind.bits <= MAX_FIXED_BITS else None


def term(b: Builder, place: FieldPlace, value: Op) -> Op:
    """What goes to the sum in the place of a value."""
    kind = packing_of(place).member.type
    return codec.signed_steps(b, kind, value) if isinstance(kind, QuantFixed) else value


def merge(b: Builder, sums: SumCopies, words: Words) -> None:
    """Emit the tasks that add the sums to their fields."""

    def add_total(b: Builder, place: FieldPlace, cell: Sequence[Op], total: Op) -> None:
        packing, word = packing_of(place), words.of(place)
        change = {Part(packing.number): Edit("add", total)}
        b.store(word, cell, edits.edited(b, packing.word, b.load(word, cell), change), activates=False)

    for group in sums.groups:
        with b.task():
            sums.merge(b, group, stored=words.of(group[0]), add_total=add_total)
