"""Activates a box of cells by its corners. It runs on whole accesses, just before they are lowered.

Particle-to-grid writes to `corner + (a, b, c)` for 27 offsets, but those lie in at most 8 blocks.
"""

import itertools
import math
from collections import defaultdict

from labkit.base.scalars import i32, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call
from labkit.compiler.ir.int_info import split_constant
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.rewriter import Rewriter

Box = list[range]


def activate_by_corners(kernel: Kernel) -> Kernel:
    regions = [region for op in kernel.body.walk() for region in op.regions]
    boxes = {
        group[0]: (group, box) for region in regions for group in _groups(region) if (box := _box(group))
    }
    return _Corners(boxes).run(kernel) if boxes else kernel


def _groups(region: Region) -> list[list[ops.Activate]]:
    """Activations that differ by constants only, with nothing between that could tell their order."""
    groups: defaultdict[object, list[ops.Activate]] = defaultdict(list)
    barriers = 0
    for op in region.ops:
        if isinstance(op, ops.Activate):
            groups[barriers, op.place, *(split_constant(index)[0] for index in op.args)].append(op)
        elif op.regions or isinstance(op, ops.TreeOp | Call) or (isinstance(op, ops.Check) and op.fatal):
            barriers += 1
    return list(groups.values())


def _samples(offsets: range, block_size: int) -> list[int]:
    """Offsets that meet every block that `offsets` does."""
    return sorted({*offsets[::block_size], offsets[-1]})


def _box(group: list[ops.Activate]) -> Box | None:
    """The box that the offsets fill, if they fill one and fewer activations would do."""
    if any(index.dtype is not i32 for index in group[0].args):
        return None
    offsets = {tuple(split_constant(index)[1] for index in op.args) for op in group}
    box = [range(min(axis), max(axis) + 1) for axis in zip(*offsets, strict=True)]
    if math.prod(map(len, box)) != len(offsets):
        return None
    needed = math.prod(
        len(_samples(*axis)) for axis in zip(box, group[0].place.layout.activated_together, strict=True)
    )
    return box if needed < len(group) else None


class _Corners(Rewriter):
    def __init__(self, boxes: dict[ops.Activate, tuple[list[ops.Activate], Box]]) -> None:
        super().__init__()
        self.boxes = boxes
        self.replaced = {op for group, _ in boxes.values() for op in group}

    def rewrite(self, op: Op) -> Op | None:
        if not isinstance(op, ops.Activate) or op not in self.replaced:
            return super().rewrite(op)
        if op in self.boxes:
            self.activate(op, self.boxes[op][1])
        return None

    def activate(self, first: ops.Activate, box: Box) -> None:
        """Activate the part of the box that is in range."""
        b, axes, overlaps = self.b, [], []
        for index, offsets, block_size, (low, high) in zip(
            first.args, box, first.place.layout.activated_together, first.place.layout.limits, strict=True
        ):
            base = self.value(split_constant(index)[0])
            overlaps.append(b.within(base, low - offsets[-1], high - offsets[0]))
            axes.append(
                [
                    b.arith("max", b.arith("min", b.add(base, at), high), low)
                    for at in _samples(offsets, block_size)
                ]
            )
        with b.if_(b.all(overlaps)):
            for corner in itertools.product(*axes):
                b.emit(ops.Activate(void, corner, place=first.place))
