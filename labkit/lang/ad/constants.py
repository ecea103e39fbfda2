"""`ti.ad.no_grad`: finds the cells that a function has replaced, and makes constants of them."""

import functools
import math
import weakref
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.autodiff import write_log
from labkit.compiler.autodiff.boxes import Box
from labkit.compiler.autodiff.dependence import Dependence
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import Place
from labkit.lang import differentiation
from labkit.lang.ad import cells
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.custom import Replaced
from labkit.lang.ad.followed import Link
from labkit.lang.ad.footprint import Footprint, program_beside
from labkit.lang.ad.keys import Key, field_of, has_companion, keys_of, quoted
from labkit.lang.ad.tape import Tape
from labkit.lang.ad.unrecorded import Origin, Unrecorded, is_all_of
from labkit.lang.ad.watching import Watching
from labkit.lang.differentiation import Call
from labkit.lang.fields.field import Field, ScalarField
from labkit.lang.mistakes import hinted
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program
from labkit.types.scalars import Number

_LEAST_ROWS, _MOST_ROWS = 1 << 12, 1 << 24

_loggers: "weakref.WeakKeyDictionary[Program, dict[frozenset[Place], tuple[write_log.Logging, Program]]]"
_loggers = weakref.WeakKeyDictionary()


def no_grad(func: Callable[..., Any]) -> Callable[..., Any]:
    """The kernels that this function calls are not differentiated. What it overwrites becomes a constant."""

    @functools.wraps(func, updated=())
    def undifferentiated(*args: Any, **kwargs: Any) -> Any:
        mode, call = differentiation.active.get(), functools.partial(func, *args, **kwargs)
        if isinstance(mode, Replaced):
            with mode.constant():
                return call()
        if not isinstance(mode, Watching):
            return call()
        if isinstance(mode, Tape) and mode.check:
            mode.check.journal.add_call(call)
        heard = _Constant(mode, func.__name__ if hasattr(func, "__name__") else repr(func))
        try:
            with differentiation.under(heard):
                return call()
        finally:
            heard.finish()

    vars(undifferentiated)["grad"] = lambda *args, **kwargs: None
    return undifferentiated


class _New(IntEnum):
    """What a cell's new value is to the one from before the function."""

    SCALED = 0  # A function of what the cell held just then. Any of the others takes precedence.
    CONSTANT = 1
    SAME = 2  # The same, but for a constant.
    DERIVED = 3  # It depends on the field, by way of other memory or of Python.
    UNKNOWN = 4  # Python has read the field, and then written a plain value.


class _Change(NamedTuple):
    """For each cell, its number in row-major order, what it held before, and a `_New`."""

    numbers: NDArray[np.int64]
    old: NDArray[np.float64]
    new: NDArray[Any]


class _Constant(Unrecorded):
    """`changes` is None for a field that was overwritten as a whole before anything had read it.

    `boxes` has the parts of fields that were overwritten so.
    """

    def __init__(self, mode: Watching, name: str) -> None:
        super().__init__(mode)
        self.name = name
        self.changes: defaultdict[ScalarField, list[_Change] | None] = defaultdict(list)
        self.boxes: list[Cells] = []

    def matters(self, key: Key) -> bool:
        return self.mode.is_in_use(key) and has_companion(field_of(key), self.mode.kind)

    def _changed(self, field: ScalarField, numbers: Any, old: NDArray[np.float64], new: Any) -> None:
        if (changes := self.changes[field]) is not None:
            changes.append(_Change(np.ravel(numbers), old, np.broadcast_to(new, old.shape)))

    def _replacing(self, field: ScalarField, index: Index, new: _New) -> None:
        if index is None and field.leaf not in self.reads:
            self.changes[field] = None
        elif self.changes[field] is not None:
            old = Cells(field, index).get()
            self._changed(field, np.arange(len(old)) if index is None else _numbers(field, [index]), old, new)

    # Python

    def trace_of_read(self, field: Field, index: Index, value: Any) -> Origin | None:
        if trace := super().trace_of_read(field, index, value):
            scalars = field.scalar_fields()
            trace.read = scalars, index, [len(self.changes.get(each) or ()) for each in scalars]
        return trace

    def assigning(self, field: ScalarField, index: Index, link: Link | None, number: Any) -> None:
        if self.matters(field.leaf):
            if link and field.leaf in link.trace.sources:
                changes_then = _changes_before_own_read(field, index, link)
                if changes_then != len(self.changes[field] or ()):
                    self._replacing(field, index, _New.SAME if changes_then == 0 else _New.DERIVED)
            else:
                may_restore = field.leaf in self.read_by_python and (index is not None or number is None)
                self._replacing(field, index, _New.UNKNOWN if may_restore and not link else _New.CONSTANT)
        super().assigning(field, index, link, number)

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        self.mode.losses.deactivating(tree)
        super().deactivating(tree, deactivate)

    # Launches

    def run(self, program: Program, footprint: Footprint, call: Call) -> tuple[Number, ...]:
        for position, span in footprint.deactivations:
            self.mode.losses.deactivating(program.storages()[position], span)
        logged: dict[Key, _New] = {}
        for write in footprint.writes:
            keys = keys_of(write.key, call.given)
            if self.matters(keys[0]):
                others = footprint.inflows.get(write.key, set()) - {write.key}
                sources = self.passed | self.sources_of(
                    key for each in others for key in keys_of(each, call.given)
                )
                new = _New.CONSTANT if sources.isdisjoint(keys) else _New.DERIVED
                if write.key in footprint.renewed:
                    self._replacing(_field(write.key), None, new)
                elif write.key in footprint.boxes and self._may_take_boxes(_field(write.key)):
                    self._fill(_field(write.key), footprint.boxes[write.key], program, call)
                elif any(self.changes[_field(key)] is not None for key in keys):
                    logged[write.key] = new
        return self._run_logging(program, call, logged) if logged else super().run(program, footprint, call)

    def _may_take_boxes(self, field: ScalarField) -> bool:
        """Unless it has been read, no cell can get its old value back."""
        return field.leaf not in self.reads and not field.numbering and not self.changes[field]

    def _fill(self, field: ScalarField, boxes: list[Box], program: Program, call: Call) -> None:
        params: dict[ops.Op, Number] = dict(zip(program.kernel.params, call.params, strict=False))
        for ranges in (box.ranges(params) for box in boxes):
            if all(ranges):
                is_all = math.prod(map(len, ranges)) == math.prod(field.shape)
                self.boxes.append(Cells(field, None if is_all else ranges))

    def _run_logging(self, program: Program, call: Call, logged: dict[Key, _New]) -> tuple[Number, ...]:
        keys, stopped = call.names
        places, known = (
            frozenset(place for place in keys if keys[place] in logged),
            _loggers.setdefault(program, {}),
        )
        if places not in known:
            logging = write_log.log_writes(program.kernel, Dependence(program.kernel), places, stopped)
            known[places] = logging, program_beside(program, logging.kernel, program.config)
        logging, logger = known[places]
        fields = [[_field(key) for key in keys_of(keys[site.place], call.given)] for site in logging.sites]
        rows = min(_LEAST_ROWS + sum(math.prod(each[0].shape) for each in fields), _MOST_ROWS)
        counter, log = cells.scratch(), self.mode.log_of(rows, logging.width)
        results = logger.launch([*call.params, rows], [*call.arrays, counter, log])
        count = int(cells.fetch(counter)[0])
        if count > rows:
            problem = f"`{self.name}` makes too many writes to tell which derivatives they replace"
            for field in {field for each in fields for field in each}:
                hint = "write fewer cells in each launch, or use `ti.stop_grad` in a recorded kernel"
                self.mode.overwritten(Cells(field, None), problem=hinted(problem, hint))
        elif count:
            entries = cells.fetch(log, count * logging.width).reshape(count, -1)
            self._read_log(
                entries, logging.sites, fields, [logged[keys[site.place]] for site in logging.sites]
            )
        return results

    def _read_log(
        self,
        entries: NDArray[np.float64],
        sites: list[ops.Access],
        fields: list[list[ScalarField]],
        new: list[_New],
    ) -> None:
        site, indices = (
            entries[:, write_log.SITE].astype(np.intp),
            entries[:, write_log.INDICES :].astype(np.int64),
        )
        kinds = np.where(entries[:, write_log.SLOPE] == 0, np.take(new, site), _New.SCALED)
        for place, components in {op.place: each for op, each in zip(sites, fields, strict=True)}.items():
            is_here = np.take([op.place is place for op in sites], site)
            ndim = len(components[0].shape)
            element = [int(size.value) for size in getattr(place, "shape", ())[ndim:]]  # Of an ndarray.
            component = np.ravel_multi_index(indices[is_here, ndim : place.ndim].T, element) if element else 0
            for at, field in enumerate(components):
                rows = np.flatnonzero(is_here)[np.broadcast_to(component == at, is_here.sum())]
                numbers = _numbers(field, indices[rows, :ndim])
                if field.numbering:
                    numbers = field.numbering.order.ids[numbers].astype(np.int64)
                self._changed(field, numbers, entries[rows, write_log.OLD], kinds[rows])

    # The end

    def finish(self) -> None:
        super().finish()
        for key, sources in self.sources.items():
            if key not in sources:
                self.mode.losses.lost.pop(key, None)
        for box in self.boxes:
            self.mode.overwritten(box)
        for field, changes in self.changes.items():
            if changes is None:
                self.mode.overwritten(Cells(field, None))
            elif changes:
                self._settle(field, _Change(*map(np.concatenate, zip(*changes, strict=True))))
        for (
            box
        ) in self.boxes:  # A tape comes from this end, and must also clear them before it checks the rest.
            if self.changes[box.field]:
                self.mode.overwritten(box)

    def _settle(self, field: ScalarField, every: _Change) -> None:
        numbers, first, cell = np.unique(every.numbers, return_index=True, return_inverse=True)
        old, last = every.old[first], first.copy()
        np.maximum.at(last, cell, np.where(every.new == _New.SCALED, 0, np.arange(len(cell))))
        new = every.new[last]
        if (new == _New.CONSTANT).all():  # As after a kernel that clears.
            if len(numbers):
                self.mode.overwritten(_cells(field, numbers))
            return
        is_back = _cells(field, numbers).get() == old
        # Scaling leaves a zero as it is, but not its derivative.
        is_kept = (new == _New.SAME) | (
            is_back & (new != _New.CONSTANT) & ((new != _New.SCALED) | (old != 0))
        )
        is_computed = (new == _New.SCALED) | (new == _New.DERIVED)
        is_unclear = ~is_kept & is_computed & (field.leaf in self.mode.outputs)
        problem = hinted(
            f"`{self.name}` computes {quoted(field)} from its old values, which loses a derivative",
            "drop `ti.ad.no_grad`, or use `ti.stop_grad` to mean a constant, or give it a custom gradient",
        )
        for chosen, message in ((is_unclear, problem), (~is_kept & ~is_unclear, None)):
            if chosen.any():
                self.mode.overwritten(_cells(field, numbers[chosen]), problem=message)


def _changes_before_own_read(field: ScalarField, index: Index, link: Link) -> int | None:
    """None unless the link is to a read of the very cells that are written."""
    scalars, read_index, counts = link.trace.read or ((), None, ())
    if field not in scalars or read_index != index:
        return None
    at = scalars.index(field)
    return counts[at] if is_all_of(link, at, len(scalars)) else None


def _field(key: Key) -> ScalarField:
    field = field_of(key)
    assert field is not None
    return field


def _numbers(field: ScalarField, indices: Any) -> NDArray[np.int64]:
    shape = field.shape
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (np.asarray(indices, np.int64) - np.array(field.placement.origin, np.int64)) @ np.array(
        steps, np.int64
    )


def _cells(field: ScalarField, numbers: NDArray[np.int64]) -> Cells:
    """`numbers` rise."""
    if len(numbers) == math.prod(field.shape):
        return Cells(field, None)
    indices = np.stack(np.unravel_index(numbers, field.shape), axis=1) + field.placement.origin
    return Cells(field, tuple(indices[0].tolist()) if len(indices) == 1 else indices)
