"""Decides which fields of a loop get a tile, and says so, or why not."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from labkit.base.scalars import i32
from labkit.compiler.analysis import cost
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.passes.block_local.blocks import Blocked
from labkit.compiler.passes.block_local.footprints import Box, Footprints, cells_of
from labkit.compiler.passes.local_storage import MAX_SHARED_BYTES, executions, refusals
from labkit.compiler.schedule import cost_model

_MOST_KNOWN_CELLS = 1 << 30  # An index of which nothing is known has a wider range than this.


@dataclass(eq=False)
class Tile:
    """Fields of one type and footprint, which are read, or else added to.

    A tile that `activates` records which cells were touched, and activates them when it is flushed.
    """

    box: Box
    adds: bool
    places: list[FieldPlace] = field(default_factory=list)
    accesses: set[Op] = field(default_factory=set)
    activates: bool = False


def _last_node(place: FieldPlace) -> object:
    """What a write to the field must activate. Writes under one node may share an `Activate`."""
    nodes = place.layout.sparse_nodes
    return (place.buffer, nodes[-1][1]) if nodes else None


def _activation(place: FieldPlace) -> object:
    """A key that is equal for fields in which equal indices activate the same cells."""
    layout = place.layout
    if not layout.is_sparse:
        return None
    return _last_node(place), layout.activated_together, layout.origin, layout.limits


class TilePlan:
    """The tiles of one loop: for the `hinted` fields and, with `auto`, for all that are reused."""

    def __init__(self, blocked: Blocked, hinted: Iterable[FieldPlace], *, auto: bool) -> None:
        self.blocked, self.found = blocked, LoopAccesses(blocked.cells)
        self.footprints = Footprints(blocked.cells)
        self.uses = dict(executions(blocked.cells.body, cost.UNKNOWN_TRIPS))
        self.remarks: list[Remark] = []
        self._tiles: dict[object, Tile] = {}
        self._room = MAX_SHARED_BYTES
        used = [place for place in self.found.by_resource if isinstance(place, FieldPlace)]
        names, hinted = set(map(base_name, used)), dict.fromkeys(hinted)
        for place in hinted:
            if place in used:
                if reason := self._add(place, wanted=True):
                    self.remarks += refusals("block_local", [place], reason)
            elif base_name(place) not in names:
                self.remarks += refusals("block_local", [place], "no cell of it is accessed in the loop")
        for place in used if auto else ():
            if place not in hinted:
                self._add(place, wanted=False)
        self._defer_activations()
        self._describe()

    @property
    def tiles(self) -> list[Tile]:
        return list(self._tiles.values())

    def _add(self, place: FieldPlace, *, wanted: bool) -> str | None:
        """Give the field a tile, or the reason why it gets none."""
        accesses = self.found.by_resource[place]
        adds = self.found.reduction_op(accesses) == "add"
        if not adds and not all(isinstance(op, ops.Load) for op in accesses):
            if self.found.writes_are_disjoint(accesses) and all(
                type(op) is not ops.Atomic for op in accesses
            ):
                return (
                    "the loop writes it, and only a field that is read, or added to by several cells, gains"
                )
            return "the loop neither only reads it nor only adds to it"
        if adds and place.dtype.bits < 32:
            return f"sums of {place.dtype} are too narrow for a tile"
        if not place.ndim:
            return "it has a single cell"
        footprint = self.footprints.of(accesses, MAX_SHARED_BYTES // place.dtype.nbytes)
        footprint = footprint or self.footprints.of(accesses, _MOST_KNOWN_CELLS)  # To say how large it is.
        if footprint is None:
            problem = f"its indices are not known to stay within {MAX_SHARED_BYTES:,} bytes for a block"
            return f"{problem}; use smaller blocks, or `ti.assume_in_range`"
        box, members = footprint
        uses = self.blocked.size * sum(self.uses[op] for op in members)
        if not wanted and (
            uses < cost_model.MIN_REUSE * cells_of(box) or not any(reach.anchor for reach in box)
        ):
            return "it is not reused"
        key = (box, adds, place.dtype, _activation(place) if adds else None)
        needs_marks = key[-1] is not None and key not in self._tiles
        nbytes = cells_of(box) * (place.dtype.nbytes + i32.nbytes * needs_marks)
        if nbytes > self._room:
            reason = (
                f"its tile of {_shape(box)} cells does not fit: it needs {nbytes:,} bytes, and a block has"
                f" {self._room:,} left; use smaller blocks"
            )
            if not wanted:  # `auto` is silent only about fields that would gain nothing.
                self.remarks += refusals("block_local", [place], reason)
            return reason
        self._room -= nbytes
        tile = self._tiles.setdefault(key, Tile(box, adds))
        tile.places.append(place)
        tile.accesses.update(members)
        if len(members) < len(accesses):
            self.remarks.append(_remark(Kind.BEYOND_TILE, base_name(place)))
        return None

    def _defer_activations(self) -> None:
        """Activation can wait for the flush if nothing in the loop could tell."""
        inside = list(self.blocked.cells.body.walk())
        summed = {place for tile in self.tiles if tile.adds for place in tile.places}
        watched = {op.place.buffer for op in inside if isinstance(op, ops.IsActive | ops.Length | ops.Append)}
        written = [op.place for op in inside if isinstance(op, ops.Store | ops.Atomic)]
        needed = {
            _last_node(place) for place in written if isinstance(place, FieldPlace) and place not in summed
        }
        activated = {
            _last_node(op.place) for op in inside if isinstance(op, ops.Activate) and op.place in summed
        }
        for tile in self.tiles:
            place = tile.places[0]
            if tile.adds and _last_node(place) in activated:
                tile.activates = place.buffer not in watched and _last_node(place) not in needed
                if not tile.activates:
                    self.remarks += [_remark(Kind.ACTIVATES_AT_ONCE, base_name(each)) for each in tile.places]

    def _describe(self) -> None:
        sizes: defaultdict[tuple[str, str, str], int] = defaultdict(int)
        for tile in self.tiles:
            for place in tile.places:
                key = base_name(place), "adding" if tile.adds else "reading", _shape(tile.box)
                sizes[key] += cells_of(tile.box) * place.dtype.nbytes
        self.remarks[:0] = [
            _remark(Kind.CACHED, name, purpose=purpose, size=f"{shape} cells", nbytes=nbytes)
            for (name, purpose, shape), nbytes in sizes.items()
        ]


def _remark(kind: Kind, field: str, **data: object) -> Remark:
    return Remark.of(kind, None, field, hint="block_local", **data)


def _shape(box: Box) -> str:
    return " x ".join(str(reach.extent) for reach in box)
