"""`ti.ad.no_grad`: finds the cells that a function has replaced, and makes constants of them."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labkit.base.scalars import Number
from labkit.compiler.autodiff.checks import write_log
from labkit.compiler.autodiff.checks.boxes import FilledBox
from labkit.compiler.autodiff.dataflow import Dataflow
from labkit.compiler.autodiff.footprint import Footprint
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import Place
from labkit.lang.ad import cells
from labkit.lang.ad.cells import Cells, Index
from labkit.lang.ad.custom_gradients import ReplacedCall
from labkit.lang.ad.derivatives import sibling_program
from labkit.lang.ad.flow_tracker import FlowTracker, Sources
from labkit.lang.ad.keys import Key, keys_of, quoted
from labkit.lang.ad.mode import ADMode
from labkit.lang.core import differentiation
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.lang.fields.field import Field, ScalarField
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

_LEAST_ROWS, _MOST_ROWS = 1 << 12, 1 << 24


def no_grad(func: Callable[..., Any]) -> Callable[..., Any]:
    """The kernels that this function calls are not differentiated. What it overwrites becomes a constant."""

    @functools.wraps(func, updated=())
    def undifferentiated(*args: Any, **kwargs: Any) -> Any:
        mode, call = differentiation.active.get(), functools.partial(func, *args, **kwargs)
        if isinstance(mode, ReplacedCall):
            with mode.constant():
                return call()
        if not isinstance(mode, ADMode):
            return call()
        if mode.check:
            mode.check.add_call(call)
        listener = _NoGradCall(mode, getattr(func, "__name__", "it"))
        try:
            with differentiation.under(listener):
                return call()
        finally:
            listener.finish()

    vars(undifferentiated)["grad"] = lambda *args, **kwargs: None
    return undifferentiated


class _NewValue(IntEnum):
    """How a cell's new value relates to the value that it had before the `no_grad` call."""

    SCALED = 0  # A function of what the cell held just then. Any of the others takes precedence.
    CONSTANT = 1
    DERIVED = 2  # It may depend on the field, by way of other memory or of Python.


class _Change(NamedTuple):
    """For each cell, its number in row-major order, what it held before, and a `_NewValue`."""

    numbers: NDArray[np.int64]
    old: NDArray[np.float64]
    new: NDArray[Any]


class _NoGradCall(FlowTracker):
    """Records what one call of a `no_grad` function overwrites.

    `changes` is None for a field that was wholly overwritten before any read, and `boxes` has parts of fields
    that were. `by_kernels` is all that kernels wrote. `saved` has Python's reads before any write.
    """

    def __init__(self, mode: ADMode, name: str) -> None:
        super().__init__(mode)
        self.name = name
        self.changes: defaultdict[ScalarField, list[_Change] | None] = defaultdict(list)
        self.boxes: list[Cells] = []
        self.by_kernels: set[Key] = set()
        self.saved: defaultdict[ScalarField, list[tuple[Cells, NDArray[np.float64]]]] = defaultdict(list)

    def _changed(self, field: ScalarField, numbers: Any, old: NDArray[np.float64], new: Any) -> None:
        if (changes := self.changes[field]) is not None:
            changes.append(_Change(numbers, old, np.broadcast_to(new, old.shape)))

    def _replacing(self, where: Cells, new: _NewValue) -> None:
        if where.where is None and where.field.leaf not in self.reads:
            self.changes[where.field] = None
        elif self.changes[where.field] is not None:
            self._changed(where.field, where.numbers(), where.get(), new)

    def reading(self, field: Field, index: Index) -> Sources:
        for scalar in field.scalar_fields():
            if scalar.leaf in self.mode.fields and scalar.leaf not in self.sources:
                self.saved[scalar].append((where := Cells(scalar, index), where.get()))
        return super().reading(field, index)

    def assigning(self, field: ScalarField, index: Index, sources: Sources) -> None:
        if field.leaf in self.mode.fields:
            self._replacing(
                Cells(field, index), _NewValue.DERIVED if field.leaf in sources else _NewValue.CONSTANT
            )
        super().assigning(field, index, sources)

    def deactivating(self, tree: Storage, deactivate: Callable[[], None]) -> None:
        self.mode.breaks.deactivating(tree)
        super().deactivating(tree, deactivate)

    def run(self, program: Program, footprint: Footprint, call: Call) -> tuple[Number, ...]:
        for position, span in footprint.deactivations:
            self.mode.breaks.deactivating(program.storages()[position], span)
        logged: dict[Key, _NewValue] = {}
        for write in footprint.writes:
            keys = keys_of(write.key, call.given)
            if field := self.mode.fields.get(keys[0]):
                self.by_kernels.update(keys)
                others = footprint.inflows.get(write.key, set()) - {write.key}
                sources = self.sources_of(key for each in others for key in keys_of(each, call.given))
                new = _NewValue.CONSTANT if (sources | self.passed).isdisjoint(keys) else _NewValue.DERIVED
                if write.key in footprint.renewed:
                    self._replacing(Cells(field, None), new)
                elif write.key in footprint.boxes and self._may_take_boxes(field):
                    self._fill(field, footprint.boxes[write.key], program, call)
                elif any(self.changes[self.mode.fields[key]] is not None for key in keys):
                    logged[write.key] = new
        return self._run_logging(program, call, logged) if logged else super().run(program, footprint, call)

    def _may_take_boxes(self, field: ScalarField) -> bool:
        """Whether filled boxes need no log: cells that were never read cannot get their old values back."""
        return field.leaf not in self.reads and not field.numbering and not self.changes[field]

    def _fill(self, field: ScalarField, boxes: list[FilledBox], program: Program, call: Call) -> None:
        params: dict[ops.Op, Number] = dict(zip(program.kernel.params, call.params, strict=False))
        for ranges in (box.ranges(params) for box in boxes):
            if all(ranges):
                is_all = math.prod(map(len, ranges)) == math.prod(field.shape)
                self.boxes.append(Cells(field, None if is_all else ranges))

    def _run_logging(self, program: Program, call: Call, logged: dict[Key, _NewValue]) -> tuple[Number, ...]:
        keys, stopped, cache = call.info
        places = frozenset(place for place in keys if keys[place] in logged)
        if places not in cache:
            logging = write_log.log_writes(program.kernel, Dataflow(program.kernel), places, stopped)
            cache[places] = logging, sibling_program(program, logging.kernel, program.config)
        logging, logger = cache[places]
        fields = {at: [self.mode.fields[key] for key in keys_of(keys[at], call.given)] for at in places}
        rows = min(
            _LEAST_ROWS + sum(math.prod(fields[op.place][0].shape) for op in logging.sites), _MOST_ROWS
        )
        counter, log = cells.scratch(), self.mode.log_of(rows, logging.width)
        results: tuple[Number, ...] = logger.launch([*call.params, rows], [*call.arrays, counter, log])
        count = int(cells.fetch(counter)[0])
        if count > rows:
            problem = f"`{self.name}` makes too many writes to tell which derivatives they replace"
            hint = "write fewer cells in each launch, or use `ti.stop_grad` in a recorded kernel"
            for field in itertools.chain(*fields.values()):
                self._report(Cells(field, None), hinted(problem, hint))
        elif count:
            entries = cells.fetch(log, count * logging.width).reshape(count, -1)
            for place, components in fields.items():
                self._read_log(logging.entries_of(place, entries), place, components, logged[keys[place]])
        return results

    def _read_log(
        self, entries: NDArray[Any], place: Place, components: list[ScalarField], new: _NewValue
    ) -> None:
        indices, ndim = entries[:, write_log.INDICES :].astype(np.int64), len(components[0].shape)
        element = [int(size.value) for size in getattr(place, "shape", ())[ndim:]]  # Of an ndarray.
        component = np.ravel_multi_index(indices[:, ndim : place.ndim].T, element) if element else 0
        kinds = np.where(entries[:, write_log.SLOPE] == 0, new, _NewValue.SCALED)
        for at, field in enumerate(components):
            rows = np.broadcast_to(component == at, len(entries))
            numbers = Cells(field, indices[rows, :ndim]).numbers()
            if field.numbering:
                numbers = field.numbering.order.ids[numbers].astype(np.int64)
            self._changed(field, numbers, entries[rows, write_log.OLD], kinds[rows])

    def finish(self) -> None:
        for key, sources in self.sources.items():
            if key not in sources:
                self.mode.breaks.broken.pop(key, None)
        for box in self.boxes:
            self._report(box)
        for field, changes in self.changes.items():
            if changes is None:
                self._report(Cells(field, None))
            elif changes:
                self._settle(field, _Change(*map(np.concatenate, zip(*changes, strict=True))))
        # A tape comes from this end, and must also clear the boxes before it checks the rest.
        for box in self.boxes:
            if self.changes[box.field]:
                self._report(box)
        super().finish()

    def _report(self, where: Cells, refusal: str | None = None) -> None:
        resets = where.field.leaf in self.by_kernels or where.where is None
        self.mode.overwritten(where, resets=resets, refusal=refusal)

    def _settle(self, field: ScalarField, every: _Change) -> None:
        numbers, first, cell = np.unique(every.numbers, return_index=True, return_inverse=True)
        old, last = every.old[first], first.copy()
        for where, values in self.saved[field]:  # Additions are not logged, and may have come first.
            _, mine, theirs = np.intersect1d(numbers, where.numbers(), True, return_indices=True)
            old[mine] = values[theirs]
        np.maximum.at(last, cell, np.where(every.new == _NewValue.SCALED, 0, np.arange(len(cell))))
        is_constant = every.new[last] == _NewValue.CONSTANT
        if is_constant.any():
            self._report(Cells.numbered(field, numbers[is_constant]))
        if is_constant.all():
            return
        # Scaling leaves a zero as it is, but not its derivative.
        is_back = (Cells.numbered(field, numbers).get() == old) & (
            (every.new[last] == _NewValue.DERIVED) | (old != 0)
        )
        if (is_computed := ~is_constant & ~is_back).any():
            problem = f"`{self.name}` computes {quoted(field)} from its old values, which loses a derivative"
            hint = (
                "drop `ti.ad.no_grad`, or use `ti.stop_grad` to mean a constant, or give it a custom gradient"
            )
            self._report(Cells.numbered(field, numbers[is_computed]), hinted(problem, hint))
