"""Decides which attributes of a mesh-for get a cache in each patch, and says so, or why not."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from labkit.base.scalars import DataType
from labkit.compiler.analysis.loop_accesses import LoopAccesses, is_swap
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace, Neighbourhood, Patches, TablePlace, base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.passes.local_storage import executions, refusals
from labkit.compiler.schedule import cost_model

_PURPOSES = {None: "reading", "add": "adding"}


class CacheBudget(NamedTuple):
    """The bytes that a patch may take for hinted attributes, and up to which others may join them.

    With `has_own_cache`, the processor's cache holds a patch's part of a reordered attribute as it lies.
    """

    most: int
    spare: int
    has_own_cache: bool = False


class Route(NamedTuple):
    """How an access finds its cell: by the slot or the id of an element in a neighbourhood."""

    neighbourhood: Neighbourhood
    by_id: bool


class Column(NamedTuple):
    """One scalar field in a cache."""

    place: FieldPlace
    by_id: bool


@dataclass(eq=False)
class Cache:
    """Fields of one type that are read, or else updated by atomics of one `kind`.

    `accesses` has for each its column, and the load of its neighbour, or None for the loop's own element.
    """

    neighbourhood: Neighbourhood
    dtype: DataType
    kind: str | None
    columns: list[Column] = field(default_factory=list)
    accesses: dict[Op, tuple[Column, Op | None]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [column.place.name for column in self.columns]


class CachePlan:
    """The caches of a mesh-for: the hinted attributes, then with `auto` the written and the most loaded."""

    def __init__(self, loop: ops.Parallel, patches: Patches, room: CacheBudget, *, auto: bool) -> None:
        self.loop, self.patches, self.found = loop, patches, LoopAccesses(loop)
        self.remarks: list[Remark] = []
        self._caches: dict[object, Cache] = {}
        self._taken = 0
        self._elements = patches.starts.limit - 1
        rows = [each.targets.layout.cells / self._elements for each in patches.neighbourhoods]
        self._executions = dict(executions(loop.body, max(rows, default=1)))
        attributes: defaultdict[object, list[FieldPlace]] = defaultdict(list)
        for place in self.found.by_resource:
            if isinstance(place, FieldPlace) and not isinstance(place, TablePlace):
                attributes[base_name(place), place.layout.shape].append(place)
        hinted = {(base_name(place), place.layout.shape): place for place in loop.caching.mesh_local}
        for key, place in hinted.items():
            if key not in attributes:
                self.remarks += refusals("mesh_local", [place], "the loop does not use it")
            elif reason := self._add(attributes[key], room.most):
                self.remarks += refusals("mesh_local", [place], reason)
        others = [places for key, places in attributes.items() if auto and key not in hinted]
        for places in sorted(filter(self._pays, others), key=self._priority, reverse=True):
            if room.has_own_cache and self._is_read_in_patch_order(places):
                reason = "it is reordered and only read, so a copy would gain nothing"
            else:
                reason = self._add(places, room.spare)
            if reason:
                self.remarks += refusals("mesh_local", places, reason)

    @property
    def caches(self) -> list[Cache]:
        return list(self._caches.values())

    def holds_every_update(self, cache: Cache) -> bool:
        """Whether its fields change in no other way. A patch may then update what it owns without atomics."""
        return all(
            op in cache.accesses and cache.accesses[op][0] == column
            for column in cache.columns
            for op in self.found.by_resource[column.place]
        )

    def _route(self, access: ops.Access) -> tuple[Route, Op | None] | None:
        """An access's route, with the load of its neighbour, which is None for the loop's own element."""
        indices = indices_of(access)
        for each in self.patches.neighbourhoods if len(indices) == 1 else ():
            slot = indices[0]
            by_id = type(slot) is ops.Load and slot.place is each.ids
            slot = slot.args[0] if by_id else slot
            if type(slot) is ops.Load and slot.place is each.targets:
                return Route(each, by_id), slot
            if slot in self.loop.body.indices and each.owned is self.patches.starts:
                return Route(each, by_id), None
        return None

    def _through_neighbours(self, places: list[FieldPlace]) -> list[tuple[ops.Access, Route]]:
        pairs = ((op, self._route(op)) for place in places for op in self.found.by_resource[place])
        return [(op, found[0]) for op, found in pairs if found and found[1]]

    def _priority(self, places: list[FieldPlace]) -> tuple[bool, float]:
        """Whether the attribute is written, and how often an element uses each component of a neighbour's."""
        accesses = [op for op, _ in self._through_neighbours(places)]
        is_written = not all(isinstance(op, ops.Load) for op in accesses)
        return is_written, sum(self._executions[op] for op in accesses) / len(places)

    def _pays(self, places: list[FieldPlace]) -> bool:
        reached = {route.neighbourhood for _, route in self._through_neighbours(places)}
        filled = sum(each.ids.limit + each.halo_starts.limit - 1 for each in reached)
        is_written, uses = self._priority(places)
        return bool(reached) and (is_written or uses * self._elements >= cost_model.MIN_REUSE * filled)

    def _is_read_in_patch_order(self, places: list[FieldPlace]) -> bool:
        return all(type(op) is ops.Load and not route.by_id for op, route in self._through_neighbours(places))

    def _obstacle(self, place: FieldPlace) -> str | None:
        accesses = self.found.by_resource[place]
        if place.layout.is_sparse:
            return "it is sparse"
        if all(isinstance(op, ops.Load) for op in accesses):
            return None
        if any(map(is_swap, accesses)):
            return "its quantized values change one by one, in their words"
        if not self.found.reduction_op(accesses):
            return "the loop neither only reads it nor only accumulates in it"
        return f"sums of {place.dtype} are too narrow for a cache" if place.dtype.bits < 32 else None

    def _add(self, places: list[FieldPlace], room: int) -> str | None:
        """Cache all the components of an attribute, or give the reason why none is."""
        columns = dict.fromkeys((op.place, route) for op, route in self._through_neighbours(places))
        if not columns:
            return "the loop does not use it at the neighbours of its element"
        if reason := next(filter(None, map(self._obstacle, places)), None):
            return reason
        nbytes = sum(place.dtype.nbytes * route.neighbourhood.local.limit for place, route in columns)
        if self._taken + nbytes > room:
            left = max(room - self._taken, 0)
            return f"a patch needs {nbytes:,} bytes for it, and {left:,} are left; use a smaller `patch_size`"
        self._taken += nbytes
        for place, route in columns:
            assert isinstance(place, FieldPlace)
            cache = self._add_column(place, route)
        name, purpose = base_name(places[0]), _PURPOSES.get(cache.kind, f"atomic {cache.kind}")
        size = f"up to {cache.neighbourhood.local.limit:,} elements"
        self.remarks.append(
            Remark.of(Kind.CACHED, None, name, hint="mesh_local", purpose=purpose, size=size, nbytes=nbytes)
        )
        accesses = (op for place in places for op in self.found.by_resource[place])
        if any(self._route(op) is None and not self._is_own(op) for op in accesses):
            self.remarks.append(Remark.of(Kind.BEYOND_PATCH, None, name, hint="mesh_local"))
        return None

    def _is_own(self, access: ops.Access) -> bool:
        slot = indices_of(access)[0]
        return slot in self.loop.body.indices or (
            type(slot) is ops.Load and slot.args == self.loop.body.indices
        )

    def _add_column(self, place: FieldPlace, route: Route) -> Cache:
        accesses = self.found.by_resource[place]
        key = route.neighbourhood, place.dtype, self.found.reduction_op(accesses)
        cache, column = self._caches.setdefault(key, Cache(*key)), Column(place, route.by_id)
        cache.columns.append(column)
        for op in accesses:
            found = self._route(op)
            # The loop's own elements are read from memory, where they lie in order.
            if found and found[0] == route and (found[1] or cache.kind):
                cache.accesses[op] = column, found[1]
        return cache
