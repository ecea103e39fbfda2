"""From the cells of a quantized field to the plain field of words that holds them."""

from collections.abc import Sequence
from dataclasses import replace

from labkit.base.scalars import i32, i64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.layouts.packing import Packing


def packing_of(place: FieldPlace) -> Packing:
    assert place.layout.packing is not None
    return place.layout.packing


class Words:
    """Maps all the quantized fields of a word to one place for that word."""

    def __init__(self) -> None:
        self._places: dict[object, FieldPlace] = {}

    def of(self, place: FieldPlace) -> FieldPlace:
        words = replace(place, name=base_name(place), layout=place.layout.words)
        return self._places.setdefault((words.buffer, words.layout), words)


def locate(b: Builder, place: FieldPlace, indices: Sequence[Op]) -> tuple[tuple[Op, ...], Op]:
    """The indices of a cell's word, which are in range if the cell's are, and its position in the word."""
    layout, outer = place.layout, list(indices)
    position: Op = b.const(0, i32)
    for axis, count in layout.word_extents:
        index = indices[axis]
        at = b.sub(b.cast(index, i32 if index.dtype.max <= i32.max else i64), layout.origin[axis])
        outer[axis] = b.arith("floordiv", at, count)
        position = b.add(b.mul(position, count), b.cast(b.arith("mod", at, count), i32))
    return tuple(outer), position
