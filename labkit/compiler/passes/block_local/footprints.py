"""Works out which cells of a field one block is likely to touch: a box at a fixed offset from the block."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from labkit.compiler.analysis.references import indices_of
from labkit.compiler.analysis.subscripts import subscript
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import Linear, constant, info_of
from labkit.compiler.ir.ops import Op

Anchor = frozenset[tuple[Op, int]]
"""A sum of `factor * term`, which is the same for all the cells of a block."""


class AxisRange(NamedTuple):
    """Along one axis, the indices from `anchor + low` to `anchor + high`."""

    anchor: Anchor
    low: int
    high: int

    @property
    def extent(self) -> int:
        return self.high - self.low + 1


Box = tuple[AxisRange, ...]


def cells_of(box: Box) -> int:
    return math.prod(reach.extent for reach in box)


def sum_of(index: Op) -> Linear:
    """An index as a sum, modulo 2**32."""
    form = subscript(index)
    return Linear(dict(form.terms), form.low)


class Footprints:
    """Estimates each field's footprint. An access that is not proved to hit its tile is still tested."""

    def __init__(self, cells: ops.Parallel) -> None:
        self.varying: set[Op] = set(cells.body.indices)
        for op in cells.body.walk():
            self.varying.update(index for region in op.regions for index in region.indices)
            if type(op) is not ops.Arith or not self.varying.isdisjoint(op.args):
                self.varying.add(op)
        self._terms: dict[Op, AxisRange] = {}

    def of(self, accesses: Sequence[ops.Access], most_cells: int) -> tuple[Box, list[ops.Access]] | None:
        """The box around the largest set of accesses that move together, and that set."""
        boxes = {op: tuple(map(self.reach, indices_of(op))) for op in accesses}
        anchors = {
            op: tuple(r.anchor for r in box) for op, box in boxes.items() if cells_of(box) <= most_cells
        }
        if not anchors:
            return None
        ((usual, _),) = Counter(anchors.values()).most_common(1)
        members = [op for op, anchor in anchors.items() if anchor == usual]
        axes = zip(usual, zip(*(boxes[op] for op in members), strict=True), strict=True)
        box = tuple(
            AxisRange(anchor, min(r.low for r in reaches), max(r.high for r in reaches))
            for anchor, reaches in axes
        )
        return box, members

    def reach(self, index: Op) -> AxisRange:
        form = sum_of(index)
        anchor: Counter[Op] = Counter()
        low = high = form.constant
        for term, factor in form.terms.items():
            if term not in self._terms:
                self._terms[term] = self._reach_of_term(term)
            part = self._terms[term]
            anchor.update({each: factor * scale for each, scale in part.anchor})
            least, most = sorted((factor * part.low, factor * part.high))
            low, high = low + least, high + most
        return AxisRange(frozenset(item for item in anchor.items() if item[1]), low, high)

    def _reach_of_term(self, term: Op) -> AxisRange:
        if term not in self.varying:
            return AxisRange(frozenset({(term, 1)}), 0, 0)
        if isinstance(term, ops.Expect):
            base = self.reach(term.args[1])
            # A range around a block's corner that is narrower than the block means any cell of it.
            stride = math.gcd(*(factor for _, factor in base.anchor)) if base.extent == 1 else 1
            slack = stride - 1 if term.high - term.low + 1 < stride else 0
            return AxisRange(base.anchor, base.low + term.low, base.high + term.high + slack)
        known = info_of(term)
        whole = AxisRange(frozenset(), known.low, known.high)
        if isinstance(term, ops.Arith) and _acts_only_at_edges(term):
            unchanged = self.reach(term.args[0])
            return unchanged if unchanged.extent < whole.extent else whole
        return whole


def _acts_only_at_edges(op: ops.Arith) -> bool:
    """Whether it clamps an index, or wraps it round a periodic domain."""
    limit = constant(op.args[1]) if op.kind in ("min", "max", "mod") else None
    value = info_of(op.args[0])
    return limit is not None and (op.kind != "mod" or -limit <= value.low <= value.high < 2 * limit)
