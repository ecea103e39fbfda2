"""A kernel, compiled for one mode of differentiation."""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

from labkit.base.errors import TaichiCompilationError, TaichiRuntimeError
from labkit.base.nesting import room_for_nesting
from labkit.compiler.autodiff.activity import Activity
from labkit.compiler.autodiff.arguments import read_from_array
from labkit.compiler.autodiff.checks.audit import Audit, refuse_evident_overwrites
from labkit.compiler.autodiff.checks.marking import marking_kernel
from labkit.compiler.autodiff.checks.sections import Section, may_be_apart, sections_of
from labkit.compiler.autodiff.dataflow import Dataflow
from labkit.compiler.autodiff.footprint import Footprint
from labkit.compiler.autodiff.forward import tangent_kernel
from labkit.compiler.autodiff.pipeline import BOTH_MODES, REVERSE_MODE, Context
from labkit.compiler.autodiff.plan import ReversePlan
from labkit.compiler.autodiff.prepare import MarkingBuilder, shares_sparsity
from labkit.compiler.autodiff.reverse import gradient_kernel
from labkit.compiler.autodiff.slices import Replay
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import Buffer, Place, base_name, is_sparse
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.define.random import uses_random
from labkit.compiler.passes.manager import result_of
from labkit.lang.ad.keys import Key, field_of, is_watched
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.differentiation import Call
from labkit.lang.fields.component import DerivativeKind
from labkit.lang.fields.field import ScalarField
from labkit.lang.frontend.compilation import Compilation
from labkit.lang.kernels.modes import ProgramOf
from labkit.runtime.config import Config
from labkit.runtime.gc_pause import collection_paused
from labkit.runtime.program import Program

_is_placed = operator.attrgetter("is_placed")


class Primal(NamedTuple):
    """The kernel to differentiate, with its fields. `absent` lists the derivative fields not yet placed."""

    kernel: Kernel
    keys: dict[Place, Key]
    pairs: dict[Place, Place]
    absent: list[ScalarField]
    config: Config
    is_strict: bool
    arguments: Place | None = None

    @classmethod
    def of(cls, compilation: Compilation, kernel: Kernel, kind: DerivativeKind, strict: bool = False) -> Self:
        pairs, absent = _pair(compilation, kernel, kind)
        assert isinstance(compilation.b, MarkingBuilder)
        kernel, options = replace(kernel, buffers=compilation.buffers), compilation.config.options
        kernel = result_of(BOTH_MODES, Context(kernel, options, pairs, compilation.b.stopped))
        settings = replace(compilation.config)  # A copy, or the kernel's instance would keep its key alive.
        return cls(kernel, compilation.info().keys, pairs, absent, settings, strict)

    def with_arguments(self, positions: tuple[int, ...]) -> "Primal":
        kernel, values, derivatives = read_from_array(self.kernel, positions)
        keys = {**self.keys, values: sum(type(key) is int for key in self.keys.values())}
        return self._replace(
            kernel=kernel, keys=keys, pairs={**self.pairs, values: derivatives}, arguments=values
        )


def _pair(
    compilation: Compilation, kernel: Kernel, kind: DerivativeKind
) -> tuple[dict[Place, Place], list[ScalarField]]:
    pairs: dict[Place, Place] = {}
    absent = []
    accessed = {op.place for op in kernel.body.walk() if isinstance(op, ops.Access)}
    for leaf, place in list(compilation.places.items()):
        field = field_of(leaf) if place in accessed else None
        if field is None or (derivative := field.derivative_field(kind)) is None:
            continue
        name = base_name(place)
        if derivative.is_placed:
            component = place.name[len(name) :]
            pairs[place] = compilation.place(
                derivative.leaf, derivative.node.tree, f"{name}.{kind}", component
            )
            if derivative.placement.limits != field.placement.limits:
                raise TaichiRuntimeError(f"`{name}.{kind}` must be placed with the shape of `{name}`")
        elif kind in field.needs:
            problem = f"`{name}` needs a {kind}, but `{name}.{kind}` has not been placed"
            raise TaichiRuntimeError(hinted(problem, f"place it too, or call `ti.root.lazy_{kind}()`"))
        else:
            absent.append(derivative)
    if kind == "grad":
        pairs |= {array.place: array.grad.place for array in compilation.arrays if array.grad}
    return pairs, absent


def sibling_program(program: Program, kernel: Kernel, settings: Config) -> Program:
    """Compile another kernel for the same trees."""
    trees = dict(zip(kernel.buffers, program.storages(), strict=False))
    return Program(kernel, trees, settings, source=program.source)


def footprint_of(program: Program, call: Call) -> Footprint:
    """The cached footprint of a kernel that is not being differentiated."""
    keys, stopped, cache = call.info
    if Footprint not in cache:
        cache[Footprint] = Footprint(program.kernel, Dataflow(program.kernel), keys, stopped=stopped)
    return cache[Footprint]  # type: ignore[no-any-return]


class Probe(NamedTuple):
    """A `marking_kernel`, and the memory that its indices and conditions come from."""

    program: Program
    reads: list[Key]


class Derivative(Footprint):
    """A kernel compiled for one mode of differentiation. `program` runs in place of the original.

    `differentiated` is the memory whose derivatives it uses. `sparse_trees` are the positions of the buffers
    whose deactivation would lose derivatives. Unless it `may_break`, no launch loses a derivative by itself.
    """

    program: Program

    def __init__(self, primal: Primal, program_of: ProgramOf) -> None:
        self.primal, self.name = primal, primal.kernel.name
        self.float_params = [at for at, param in enumerate(primal.kernel.params) if param.dtype.is_float]
        self._with_arguments: dict[tuple[int, ...], Self] = {}
        self._probes: dict[Key, Probe | None] = {}
        self._compile(primal.kernel, program_of)
        self.differentiated = {touch.key for touch in (*self.reads, *self.writes) if touch.is_paired}
        self.may_break = bool(self.deactivations) or any(read.is_paired for read, _ in self.flows)
        self.written_fields = [write.key for write in self.writes if type(write.key) is not int]

    def _compile(self, kernel: Kernel, program_of: ProgramOf) -> None:
        raise NotImplementedError

    @property
    def written_arrays(self) -> list[int]:
        """The positions of the kernel's own array arguments that it writes."""
        own = sum(type(key) is int for key in self.primal.keys.values())
        return [position for position in self.program.written_arrays if position < own]

    @property
    def is_current(self) -> Callable[[], bool] | None:
        """Tests that no `absent` derivative field has been placed since. None if there is nothing to test."""
        absent = self.primal.absent
        return (lambda: not any(map(_is_placed, absent))) if absent else None

    @room_for_nesting()
    def with_arguments(self, positions: tuple[int, ...]) -> Self:
        """The derivative that also goes through these parameters. It takes two more arrays for them."""
        if positions not in self._with_arguments:
            self._with_arguments[positions] = type(self)(self.primal.with_arguments(positions), self._sibling)
        return self._with_arguments[positions]

    @room_for_nesting()
    def probe(self, key: Key) -> Probe | None:
        """The kernel that marks the used cells. None if they depend on random numbers or atomics' order."""
        if key not in self._probes:
            kernel, keys, pairs = self.primal[:3]
            self._probes[key] = None
            with suppress(TaichiCompilationError), collection_paused():
                kernel = marking_kernel(kernel, pairs, next(place for place in keys if keys[place] == key))
                reads = [keys[op.place] for op in Dataflow(kernel).reads if op.place in keys]
                if not uses_random(kernel):
                    self._probes[key] = Probe(self._sibling(kernel, self.primal.config), reads)
        return self._probes[key]

    def _sibling(self, kernel: Kernel, settings: Config) -> Program:
        return sibling_program(self.program, kernel, settings)

    def _analyse(self, kernel: Kernel) -> Activity:
        pairs = self.primal.pairs
        activity = Activity(kernel, pairs)
        Footprint.__init__(self, kernel, activity, self.primal.keys, pairs)
        self.flows = [(read, write) for read, write in self.flows if not (read.is_paired and write.is_paired)]
        self.uses_arguments = any(
            op.place is self.primal.arguments for op in activity.reads if op in activity.active
        )
        position: dict[Buffer, int] = {buffer: at for at, buffer in enumerate(kernel.buffers)}
        moved = {op.place for op in activity.involved if isinstance(op, ops.Access) and is_sparse(op.place)}
        self.sparse_trees = {position[place.buffer] for place in moved if self._needs_cells_of(place)}
        return activity

    def _needs_cells_of(self, place: Place) -> bool:
        return True


class Tangent(Derivative):
    def _compile(self, kernel: Kernel, program_of: ProgramOf) -> None:
        self.program = program_of(tangent_kernel(kernel, self._analyse(kernel)), self.primal.config)

    def _needs_cells_of(self, place: Place) -> bool:
        """Duals that are deactivated with their values are rightly zero."""
        return not shares_sparsity(place, self.primal.pairs[place])


class _Reverse(Derivative):
    """Reverse mode. If the kernel `draws` random numbers, their key is one more parameter."""

    def _planned(self, kernel: Kernel) -> ReversePlan:
        self.draws, settings = uses_random(kernel), self.primal.config
        self._settings = replace(settings, options=replace(settings.options, debug=False))
        kernel = result_of(REVERSE_MODE, Context(kernel, settings.options))
        return ReversePlan(kernel, self._analyse(kernel))

    @cached_property
    def array_gradients(self) -> dict[int, int]:
        """For the position of each array that has a gradient, the gradient's position among the arrays."""
        arrays = [buffer for buffer in self.program.kernel.buffers if buffer.kind == "array"]
        keys = ((self.primal.keys.get(place), its) for place, its in self.primal.pairs.items())
        return {at: arrays.index(gradient.buffer) for at, gradient in keys if type(at) is int}


class Gradient(_Reverse):
    """The program behind `kernel.grad`. `redraws` is True if it needs the kernel's random numbers."""

    def _compile(self, kernel: Kernel, program_of: ProgramOf) -> None:
        plan = self._planned(kernel)
        refuse_evident_overwrites(plan)
        self.program = program_of(gradient_kernel(plan), self._settings)
        self.redraws = self.draws and plan.kernel.params[-1] in plan.inputs

    @cached_property
    def consumed_gradients(self) -> list[int]:
        """The positions of the arrays that the kernel writes, and whose gradients `program` changes."""
        written, changed = {write.key for write in self.writes}, self.program.written_arrays
        return [at for at, its in self.array_gradients.items() if at in written and its in changed]


class TapedKernel(_Reverse):
    """A kernel under a tape. `recording` also returns the checksums that `checking` recomputes later.

    If it `defers` them, `program` takes none, and `checking` can do so before the `deferred_reads` change.
    """

    def _compile(self, kernel: Kernel, program_of: ProgramOf) -> None:
        self._plan = self._planned(kernel)
        self._audit, keys = Audit(self._plan, strict=self.primal.is_strict), self.primal.keys
        self.sums = self._audit.sums
        self.audited = {keys.get(place) for covered in self.sums for place in covered.places}
        self.always_audits = not all(map(is_watched, self.audited))
        reads = sections_of(self._plan.kernel, self._audit.reads)
        self.defers = not (self.always_audits or self._audit.needs_recording) and all(
            may_be_apart(read, write)
            for place, sections in reads.items()
            for read in sections
            for write in self.written_sections.get(keys[place], ())
        )
        self.deferred_reads: dict[Key, list[Section]] = {}
        if self.defers:
            self.deferred_reads = {keys[place]: sections for place, sections in reads.items()}
            # Only the plan's kernel has the random numbers and the bounds checks, but it has lost its jumps.
            forward = self._plan.kernel if self.draws or self.primal.config.options.debug else kernel
            self.program = program_of(remove_dead_code(Replay().run(forward)), self._settings)
        else:
            self.program = self.recording = program_of(self._audit.recording(), self._settings)

    @cached_property
    @room_for_nesting()
    def recording(self) -> Program:
        with collection_paused():
            return self._sibling(self._audit.recording(), self._settings)

    @cached_property
    @room_for_nesting()
    def gradient(self) -> Program | None:
        """The gradient's program, or None if it would do nothing."""
        if not self._plan.activity.involved:
            return None
        with collection_paused():
            return self._sibling(gradient_kernel(self._plan), self._settings)

    @cached_property
    @room_for_nesting()
    def checking(self) -> Program:
        with collection_paused():
            return self._sibling(self._audit.checking(), self._settings)
