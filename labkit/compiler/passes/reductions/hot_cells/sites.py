"""Finds the updates that may have a hot cell, and where in the loop to sample them."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from labkit.base.scalars import f16, f32
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import info_of, split_constant
from labkit.compiler.ir.ops import Op, Region
from labkit.compiler.ir.places import ArrayPlace, Place
from labkit.compiler.passes.reductions.copies import PrivateCopy
from labkit.compiler.passes.reductions.hot_cells.table import HOT_SAMPLES

PERIODS = {f32: 2048, f16: 16}
"""One iteration in so many is sampled."""

UNCOUNTED = (ops.Loop, Function)
"""Nothing says how often these run their bodies."""

_LOOPS = (ops.Parallel, ops.For, *UNCOUNTED)


class UpdateSite(NamedTuple):
    """An update. `path` leads from the parallel loop down to it. Its cell is `bases` plus `offsets`."""

    path: tuple[Op, ...]
    op: ops.Atomic
    bases: tuple[Op, ...]
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, op: ops.Atomic, above: tuple[Op, ...]) -> "UpdateSite":
        indices = indices_of(op)[isinstance(op.place, PrivateCopy) :]
        parts = [split_constant(at) if at.dtype.bits >= 32 else (at, 0) for at in indices]  # Those may wrap.
        return cls((*above, op), op, tuple(base for base, _ in parts), tuple(offset for _, offset in parts))

    @property
    def loops(self) -> list[ops.Structure]:
        return [op for op in self.path if isinstance(op, _LOOPS)]


class Box(NamedTuple):
    """Neighbouring cells that an iteration updates together, such as the 27 of a particle."""

    bases: tuple[Op, ...]
    first: tuple[int, ...]
    shape: tuple[int, ...]


def _paths(structure: Op, above: tuple[Op, ...] = ()) -> Iterator[tuple[Op, tuple[Op, ...]]]:
    above = (*above, structure)
    for region in structure.regions:
        for op in region.ops:
            yield op, above
            if op.regions:
                yield from _paths(op, above)


def most_trips(loop: ops.Structure) -> float:
    if isinstance(loop, UNCOUNTED):
        return math.inf
    return math.prod(info_of(index).high - info_of(index).low + 1 for index in loop.body.indices)


def long_sums(task: ops.Task, loop: ops.Parallel) -> list[UpdateSite]:
    """The updates that may have a hot cell, and whose cells the task only adds to."""
    sites: defaultdict[object, list[UpdateSite]] = defaultdict(list)
    for op, above in _paths(loop):
        if not (type(op) is ops.Atomic and op.kind == "add" and op.dtype in PERIODS):
            continue
        # What threads add without atomics to a shared field is the sum of a whole patch of a mesh.
        if op.contended or loop.plan.threads == 1 or isinstance(op.place, PrivateCopy):
            sites[op.place.resource].append(UpdateSite.of(op, above))
    accesses = functools.cache(LoopAccesses)
    terms: dict[object, float] = {}

    def most_terms(site: UpdateSite) -> float:
        """How often it can add to one cell. Constant offsets do not change that."""
        key = site.path[:-1], site.op.place, site.bases
        if key not in terms:
            shared = [
                each
                for each in site.loops
                if isinstance(each, UNCOUNTED) or not accesses(each).writes_are_disjoint([site.op])
            ]
            terms[key] = math.prod(map(most_trips, shared))
        return terms[key]

    found = []
    for resource, group in sites.items():
        every = accesses(task).by_resource[resource]
        looking = {op for op in every if accesses(task).reduction_op([op]) != "add"}
        unseen = [
            site for site in group if all(_are_apart(site.op, op, accesses(loop).inside) for op in looking)
        ]
        if sum(map(most_terms, unseen)) > HOT_SAMPLES * PERIODS[group[0].op.dtype]:
            found += unseen
    return found


def _are_apart(a: ops.Access, b: ops.Access, varying: set[Op]) -> bool:
    """Whether they never name one cell, in any iterations and whichever branches those take."""
    if a.place is not b.place or (isinstance(a.place, ArrayPlace) and a.place.overlaps):
        return False
    for x, y in zip(indices_of(a), indices_of(b), strict=True):
        (base, offset), (other_base, other_offset) = split_constant(x), split_constant(y)
        if base is other_base and base not in varying and offset != other_offset:
            return True
        if info_of(x).high < info_of(y).low or info_of(y).high < info_of(x).low:
            return True
    return False


def boxes_of(sites: list[UpdateSite]) -> dict[Box, list[Place]]:
    """Cover the cells of these updates exactly."""
    offsets: defaultdict[tuple[Place, tuple[Op, ...]], set[tuple[int, ...]]] = defaultdict(set)
    for site in sites:
        offsets[site.op.place, site.bases].add(site.offsets)
    boxes: defaultdict[Box, list[Place]] = defaultdict(list)
    for (place, bases), cells in offsets.items():
        axes = list(zip(*cells, strict=True))
        shape = tuple(max(axis) - min(axis) + 1 for axis in axes)
        if math.prod(shape) == len(cells):
            boxes[Box(bases, tuple(map(min, axes)), shape)].append(place)
        else:
            for cell in sorted(cells):
                boxes[Box(bases, cell, (1,) * len(cell))].append(place)
    return boxes


@dataclass
class SampleGroup:
    """Updates that share one test for being sampled. `depth` structures enclose the test."""

    depth: int
    sites: list[UpdateSite] = field(default_factory=list)


class SampleGrouper:
    """Puts the tests of a loop as far out of branches as the indices allow, so that they are few."""

    def __init__(self, loop: ops.Parallel) -> None:
        self.depths: dict[Op, int] = dict.fromkeys(loop.body.indices, 1)
        self.earliest = dict(self.depths)  # The least depth at which each value could be computed.
        self.stretch_of: dict[Op, object] = {}
        self._scan(loop.body, 1)

    def _scan(self, region: Region, depth: int) -> None:
        stretch = object()
        for op in (*region.indices, *region.ops):
            self.depths[op], self.stretch_of[op] = depth, stretch
            if type(op) is ops.Arith:
                self.earliest[op] = max(self.earliest.get(arg, 0) for arg in op.args)
                continue
            self.earliest[op] = depth
            for inner in op.regions:
                self._scan(inner, depth + 1)
            if op.effects().leaves:
                stretch = object()

    def of(self, sites: list[UpdateSite]) -> dict[Op, SampleGroup]:
        """Group the updates. Each group is keyed by its last op that holds an update."""
        found: dict[object, SampleGroup] = {}
        position = {op: at for at, op in enumerate(self.depths)}
        for site in sorted(sites, key=lambda site: position[site.op]):
            depth = max(
                [site.path.index(site.loops[-1]) + 1, *(self.earliest.get(at, 0) for at in site.bases)]
            )
            found.setdefault(self.stretch_of[site.path[depth]], SampleGroup(depth)).sites.append(site)
        return {each.sites[-1].path[each.depth]: each for each in found.values()}

    def recomputed(self, stretch: SampleGroup) -> list[Op]:
        """The arithmetic for the indices that lies inside branches, in order."""
        needed, pending = set(), [base for site in stretch.sites for base in site.bases]
        while pending:
            op = pending.pop()
            if self.depths.get(op, 0) > stretch.depth and op not in needed:
                needed.add(op)
                pending += op.args
        return [op for op in self.depths if op in needed] if needed else []
