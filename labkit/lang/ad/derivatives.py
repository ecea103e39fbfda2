"""A kernel, compiled for one mode of differentiation."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from labkit.compiler.autodiff.activity import Activity
from labkit.compiler.autodiff.audit import audit, refuse_evident_overwrites
from labkit.compiler.autodiff.forward import tangent_kernel
from labkit.compiler.autodiff.jumps import remove_jumps
from labkit.compiler.autodiff.plan import Plan
from labkit.compiler.autodiff.prepare import MarkingBuilder, overwritten, prepare, shares_sparsity
from labkit.compiler.autodiff.reverse import gradient_kernel
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import Buffer, FieldPlace, Place, is_packed, is_sparse
from labkit.compiler.passes.bounds_checks import insert_bounds_checks
from labkit.compiler.passes.order_notes import base_name
from labkit.compiler.passes.random import lower_random, uses_random
from labkit.compiler.passes.simplify import simplify
from labkit.lang.differentiation import ProgramOf
from labkit.lang.fields import companions
from labkit.lang.fields.field import ScalarField
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.mistakes import hinted
from labkit.runtime.program import Program
from labkit.types.errors import TaichiRuntimeError
from labkit.types.span import Span

Key = Hashable
"""Names memory across kernels: the `Leaf` of a scalar field, or the position of an array argument."""


class Touch(NamedTuple):
    """One access, and whether its place has a derivative."""

    key: Key
    name: str
    span: Span | None
    is_paired: bool


class Derivative:
    """`program` runs in the kernel's place.

    `flows` has the pairs of a read and a write that depends on it, where one has no derivative. `renewed`
    is what the kernel overwrites as a whole. `sparse_trees` are those whose deactivation would lose
    derivatives, and `deactivations` those that it deactivates, each by its position among the buffers.
    """

    program: Program

    def __init__(self, compilation: Compilation, kernel: Kernel, kind: companions.Kind) -> None:
        self.name, self.kind = kernel.name, kind
        self._absent: list[ScalarField] = []
        self._keys: dict[Place, Key] = {place: leaf for leaf, place in compilation.places.items()}
        self._keys |= {array.place: position for position, array in enumerate(compilation.arrays)}
        self.pairs = self._pair(compilation, kernel)
        self.companion_keys = [
            (leaf, place.name) for leaf, place in compilation.places.items() if place in self.pairs.values()
        ]
        assert isinstance(compilation.b, MarkingBuilder)
        self._kernel = prepare(
            replace(kernel, buffers=compilation.buffers), self.pairs, compilation.b.stopped
        )

    @property
    def written_arrays(self) -> list[int]:
        return self.program.written_arrays

    def is_current(self) -> bool:
        """False once a field has gained the companion that it lacked."""
        return not any(companion.is_placed for companion in self._absent)

    def _pair(self, compilation: Compilation, kernel: Kernel) -> dict[Place, Place]:
        pairs: dict[Place, Place] = {}
        accessed = {op.place for op in kernel.body.walk() if isinstance(op, ops.Access)}
        for leaf, place in list(compilation.places.items()):
            field = companions.placed.get(leaf) if place in accessed else None  # type: ignore[arg-type]
            if field is None or (companion := field.companion(self.kind)) is None:
                continue
            name = base_name(place)
            if companion.is_placed:
                pairs[place] = compilation.place(companion, f"{name}.{self.kind}", place.name[len(name) :])
                if companion.placement.limits != field.placement.limits:
                    raise TaichiRuntimeError(
                        f"`{name}.{self.kind}` must be placed with the shape of `{name}`"
                    )
            elif self.kind in field.needs:
                problem = f"`{name}` needs a {self.kind}, but `{name}.{self.kind}` has not been placed"
                raise TaichiRuntimeError(
                    hinted(problem, f"place it too, or call `ti.root.lazy_{self.kind}()`")
                )
            else:
                self._absent.append(companion)
        if self.kind == "grad":
            pairs |= {array.place: array.grad.place for array in compilation.arrays if array.grad}
        return pairs

    def touch(self, place: Place, span: Span | None) -> Touch:
        return Touch(self._keys.get(place), base_name(place), span, place in self.pairs)

    def _analyse(self, kernel: Kernel) -> Activity:
        activity, every = Activity(kernel, self.pairs), list(kernel.body.walk())
        self.flows = [tuple(self.touch(op.place, op.span) for op in flow) for flow in activity.flows()]
        writes = {op.place: op for op in reversed(every) if isinstance(op, ops.Store | ops.Atomic)}
        self.writes = [self.touch(place, op.span) for place, op in writes.items()]
        read = {op.place for op in every if isinstance(op, ops.Load)}
        self.reads = [self._keys.get(place) for place in read if place in self.pairs]
        self.renewed = [self._keys.get(place) for place in overwritten(kernel) if place not in read]
        position: dict[Buffer, int] = {buffer: at for at, buffer in enumerate(kernel.buffers)}
        moved = {op.place for op in activity.involved if isinstance(op, ops.Access) and is_sparse(op.place)}
        self.sparse_trees = {
            position[place.buffer]
            for place in moved
            if self.kind == "grad" or not shares_sparsity(place, self.pairs[place])
        }
        self.deactivations = [
            (position[op.place.buffer], op.span) for op in every if type(op) is ops.Deactivate
        ]
        return activity


class Tangent(Derivative):
    def __init__(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> None:
        super().__init__(compilation, kernel, "dual")
        self.program = program_of(
            tangent_kernel(self._kernel, self._analyse(self._kernel)), compilation.config
        )


class _Reverse(Derivative):
    """If the kernel `draws` random numbers, its key follows its parameters, so that it can be used again."""

    def __init__(self, compilation: Compilation, kernel: Kernel) -> None:
        super().__init__(compilation, kernel, "grad")
        self.draws, settings = uses_random(kernel), compilation.config
        kernel = lower_random(self._kernel)
        if settings.options.debug:  # Simplifying moves reads, so their checks must exist first.
            kernel = insert_bounds_checks(kernel, debug=True)
        self._settings = replace(settings, options=replace(settings.options, debug=False))
        self._kernel = remove_jumps(simplify(kernel))

    def _planned(self) -> Plan:
        return Plan(self._kernel, self._analyse(self._kernel))


class Gradient(_Reverse):
    """For `kernel.grad`. It `redraws` if it needs the random numbers that the kernel drew."""

    def __init__(self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf) -> None:
        super().__init__(compilation, kernel)
        plan = self._planned()
        refuse_evident_overwrites(self._kernel, plan)
        self.program = program_of(gradient_kernel(self._kernel, plan), self._settings)
        self.no_results = (0,) * len(kernel.results)
        self.redraws = self.draws and self._kernel.params[-1] in plan.inputs


class Taped(_Reverse):
    """The results of `program` end in those of `checking`. There is no `gradient` if it would do nothing."""

    def __init__(
        self, compilation: Compilation, kernel: Kernel, program_of: ProgramOf, *, strict: bool
    ) -> None:
        super().__init__(compilation, kernel)
        plan = self._planned()
        recording, checking, self.sums = audit(self._kernel, plan, strict=strict)
        self.result_count = len(kernel.results)
        self.program = program_of(recording, self._settings)
        self._checking = checking
        audited = [place for covered in self.sums for place in covered.places]
        self.audited = [self._keys.get(place) for place in audited]
        self.always_audits = not all(map(_is_only_written_in_sight, audited, self.audited))
        self.gradient = None
        if plan.activity.involved:
            self.gradient = program_of(gradient_kernel(self._kernel, plan), self._settings)

    @cached_property
    def checking(self) -> Program:
        """The audit. It is compiled when something has first written to what the kernel read."""
        assert self._checking is not None
        trees = dict(zip(self._checking.buffers, self.program.storages(), strict=False))
        return Program(self._checking, trees, self.program.config, source=self.program.source)


def _is_only_written_in_sight(place: Place, key: Any) -> bool:
    """Whether a tape hears of each change to a place. Not so for arrays, activation or gradients."""
    field = companions.placed.get(key) if isinstance(place, FieldPlace) else None
    return field is not None and not (field.role or is_sparse(place) or is_packed(place))
