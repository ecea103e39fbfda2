"""What a kernel reads and writes, and what flows from one to the other."""

from collections.abc import Collection, Hashable, Mapping
from functools import cached_property
from typing import NamedTuple

from labkit.base.span import Span
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.autodiff.checks.boxes import filled_boxes, unconditional_accesses
from labkit.compiler.autodiff.checks.sections import sections_of
from labkit.compiler.autodiff.dataflow import Dataflow
from labkit.compiler.autodiff.prepare import shares_sparsity
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import Buffer, FieldPlace, Place, base_name, is_sparse

Key = Hashable
"""The caller's name for a place."""


class FieldUse(NamedTuple):
    """One access, and whether its place has a derivative."""

    key: Key
    name: str
    span: Span | None
    is_paired: bool = False

    @property
    def where(self) -> str:
        return self.span.where if self.span else "a kernel"


class Footprint:
    """`flows` pairs a read with a write that depends on it. `results` has the reads for each result.

    `renewed` is what the kernel overwrites as a whole and never reads.
    `boxes` has the fields of which it only fills some, and `written_sections` bounds all its writes.
    `deactivations` has positions among the buffers. What is read from a `stopped` place is a constant.
    """

    def __init__(
        self,
        kernel: Kernel,
        dependence: Dataflow,
        keys: Mapping[Place, Key],
        paired: Collection[Place] = (),
        stopped: Collection[Place] = (),
    ) -> None:
        def touches(accesses: list[ops.Access]) -> list[FieldUse]:
            firsts = {op.place: op for op in reversed(accesses) if op.place in keys}
            return [
                FieldUse(keys[place], base_name(place), op.span, place in paired)
                for place, op in firsts.items()
            ]

        loads: list[ops.Access] = [op for op in dependence.reads if isinstance(op, ops.Load)]
        self.reads, self.writes = touches(loads), touches([*dependence.writes])
        self.flows = [
            (read, write)
            for flow in dependence.flows()
            if flow.read.place not in stopped
            for read in touches([flow.read])
            for write in touches([flow.write])
        ]
        self.results = [
            touches([op for op in dependence.returned(at) if op.place not in stopped])
            if dtype.is_float
            else []
            for at, dtype in enumerate(kernel.results)
        ]
        read = {op.place for op in loads}
        self.renewed = [keys[place] for place in _overwritten(kernel) if place not in read and place in keys]
        self.boxes = {keys[place]: boxes for place, boxes in filled_boxes(kernel).items() if place in keys}
        written = sections_of(kernel, dependence.writes)
        self.written_sections = {
            keys[place]: sections for place, sections in written.items() if place in keys
        }
        position: dict[Buffer, int] = {buffer: at for at, buffer in enumerate(kernel.buffers)}
        self.deactivations = [
            (position[op.place.buffer], op.span) for op in dependence.ops if type(op) is ops.Deactivate
        ]

    @cached_property
    def inflows(self) -> dict[Key, set[Key]]:
        """The `flows` as what each written memory depends on."""
        found: dict[Key, set[Key]] = {}
        for read, write in self.flows:
            found.setdefault(write.key, set()).add(read.key)
        return found


def _overwritten(kernel: Kernel) -> list[Place]:
    """The fields to whose every cell the kernel evidently stores."""
    return [
        access.place
        for access, loop in unconditional_accesses(kernel)
        if isinstance(access, ops.Store) and _covers(access, loop)
    ]


def _covers(access: ops.Access, loop: ops.Parallel | None) -> bool:
    place = access.place
    if not isinstance(place, FieldPlace) or loop is None:
        return isinstance(place, FieldPlace) and not place.ndim
    covered = [(constant(begin), (constant(end) or 0) - 1) for begin, end in loop.bounds]
    is_all = indices_of(access) == loop.body.indices and covered == list(place.layout.limits)
    return is_all and (not is_sparse(loop.follows) or shares_sparsity(loop.follows, place))
