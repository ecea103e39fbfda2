"""Which fields and arrays one run of a step writes, and which it reads before it writes them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from labkit.compiler.ir import ops
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.lang.fields.field import Field
from labkit.layouts.placement import Placement
from labkit.profiling.fields import storages_of
from labkit.profiling.verdicts.appending import storages_by_buffer
from labkit.runtime.cuda.arrays import Array
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

_Cells = tuple[Any, Placement | None]
"""A tree, or the `id` of an array, and one scalar field in it. None stands for all of it."""


class _Access(NamedTuple):
    buffer: Buffer
    layout: Placement | None
    reads: bool
    writes: bool


class FirstAccesses:
    """Follows a step's launches and Python's writes to trees, which it must be told of in order.

    Python's writes to an array cannot be observed, so `is_intact` says whether one is still unchanged.
    """

    def __init__(self, is_intact: Callable[[Array], bool]) -> None:
        self._is_intact = is_intact
        self._read_first: dict[_Cells, bool] = {}
        self._written: set[_Cells] = set()
        self._of_program: dict[Program, list[_Access]] = {}

    def python_writes(self, storage: Storage) -> None:
        self._read_first.setdefault((storage, None), False)
        self._written.add((storage, None))

    def launches(self, program: Program, arrays: Sequence[Storage | Array]) -> None:
        if program not in self._of_program:
            self._of_program[program] = _accesses(program.kernel)
        buffers = [each for each in program.kernel.buffers if each.kind == "array"]
        bound = {**(storages_by_buffer(program) or {}), **dict(zip(buffers, arrays, strict=False))}
        for buffer, layout, reads, writes in self._of_program[program]:
            if (target := bound.get(buffer)) is None:
                continue
            cells = target if isinstance(target, Storage) else id(target), layout
            if cells not in self._read_first:
                self._read_first[cells] = reads and self._is_as_found(target)
            if writes:
                self._written.add(cells)

    def _is_as_found(self, target: Storage | Array) -> bool:
        return (target, None) not in self._written if isinstance(target, Storage) else self._is_intact(target)

    def writes(self, target: Field | Array) -> bool:
        return not self._written.isdisjoint(_cells_of(target))

    def updates(self, target: Field | Array) -> bool:
        """Whether the step builds on the old values, and does not start by overwriting them."""
        return any(self._read_first.get(cells, False) for cells in _cells_of(target))


def _cells_of(target: Field | Array) -> list[_Cells]:
    if not isinstance(target, Field):
        return [(id(target), None)]
    scalars = [(each.storage, each.placement) for each in target.scalar_fields()]
    return [*scalars, *((storage, None) for storage in storages_of(target))]


def _accesses(kernel: ops.Kernel) -> list[_Access]:
    """The kernel's distinct accesses, in source order."""
    found: list[_Access] = []
    for op in kernel.body.walk():
        if isinstance(op, ops.Access):
            layout = op.place.layout if isinstance(op.place, FieldPlace) else None
            reads, writes = not isinstance(op, ops.Writing), not isinstance(op, ops.Reading)
            found.append(_Access(op.place.buffer, layout, reads, writes))
        elif isinstance(op, ops.Deactivate | ops.Append):
            found.append(_Access(op.place.buffer, None, reads=False, writes=True))
    return list(dict.fromkeys(found))
