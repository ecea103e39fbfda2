"""One configuration, set up and ready to have its step timed again and again."""

import collections
import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

from labkit.base.scalars import Number
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import FieldPlace, is_sparse
from labkit.compiler.ir.remarks import Remark
from labkit.compiler.ir.simt import is_shared
from labkit.compiler.options import Options
from labkit.lang.fields.arranging import Arrangement, arranging
from labkit.layouts.presets import Preset
from labkit.profiling.fields import name_fields, storages_of
from labkit.profiling.knobs import KNOBS, configure
from labkit.profiling.layout_choice import parse_layout
from labkit.profiling.loop_choice import check_loops
from labkit.profiling.relayout import relayout, tree_choices
from labkit.profiling.results.measurement import Timing, described
from labkit.profiling.sandbox.chunks import Budget
from labkit.profiling.sandbox.first_accesses import FirstAccesses
from labkit.profiling.sandbox.isolation import Guard, Sandbox, collect_until
from labkit.profiling.sandbox.listing import list_active_cells, sparse_paths
from labkit.profiling.sandbox.reachability import Reached, reach
from labkit.profiling.sandbox.snapshot import Snapshot, Tree, part_for
from labkit.profiling.verdicts.appending import storages_by_buffer
from labkit.profiling.verdicts.effects import RETURNED, kernel_values
from labkit.profiling.verdicts.inventory import Inventory
from labkit.profiling.verdicts.outcome import Outcome, detached
from labkit.profiling.verdicts.pieces import Result
from labkit.profiling.versions import VERSION, Version
from labkit.runtime import config, workspace
from labkit.runtime.backends import BACKENDS, Backend
from labkit.runtime.cuda.arrays import Array
from labkit.runtime.fusion.block import FusedBlock
from labkit.runtime.launch_hook import LaunchHook, LaunchRunner, observing
from labkit.runtime.program import Launch, Memory, Program
from labkit.runtime.storage.memory import Storage

_ROUND_SECONDS = 0.008
_FEWEST_SAMPLES_PER_ROUND, _MOST_SAMPLES_PER_ROUND = 3, 200
# A step this long outlasts the warming of caches and threads, so each run of it is a sample.
_LONG_STEP_SECONDS = 0.05
# Timing a launch costs microseconds, or tens of them on a GPU. Launches longer than this do not show it.
_SHORT_LAUNCH_SECONDS = 0.0005
# What a trial may copy to undo its step, while others are in memory beside it.
_UNDO_BYTES = 48 << 20
_IRREGULAR = "the launches differ from sample to sample"


class _OtherLaunchesError(RuntimeError):
    """A repeat of the step left out a kernel. The text completes "a repeat of the step ..."."""


class _StepHook(LaunchHook):
    """Notes the launches of one run of the step, and saves each tree before the first run that writes it."""

    def __init__(self, start: Snapshot, guard: Guard) -> None:
        self._start, self._guard = start, guard
        self.handled: weakref.WeakSet[Storage] = weakref.WeakSet()
        self.accesses: FirstAccesses | None = FirstAccesses(lambda array: start.holds(part_for(array)))
        """Of the first run. The later ones have none, and save no arrays."""
        self.returns: list[tuple[str, Sequence[Number]]] = []
        """What the kernels of the first run returned."""
        self.runner: LaunchRunner | None = None
        self.tree_writes = 0
        self.launches: list[tuple[Program, float]] = []
        self.fused_remarks: dict[Remark, None] | None = None
        """Those of the step's `ti.fused` blocks, if it has any."""

    def entered_fused_block(self, block: FusedBlock) -> None:
        if self.fused_remarks is None:
            self.fused_remarks = {}
        block.remarks = self.fused_remarks

    def allocated(self, storage: Storage) -> None:
        self._guard.allocated(storage)
        self.handled.add(storage)

    def launch(self, launch: Launch) -> tuple[Number, ...]:
        if self.accesses:
            self.accesses.launches(launch.program, launch.array_memory)
        for target in launch.written:
            self._save(target)
        results = self.runner(launch) if self.runner and not launch.program.config.on_gpu else launch.run()
        self.launches.append((launch.program, launch.seconds))
        if results and self.accesses:
            self.returns.append(
                (launch.program.name, results[: len(results) - launch.program.kernel.checksums])
            )
        return results

    def before_write(self, target: Memory) -> None:
        if self.accesses and isinstance(target, Storage):
            self.accesses.python_writes(target)
        self._save(target)

    def _save(self, target: Memory) -> None:
        if isinstance(target, Storage):
            self.tree_writes += 1
            if target not in self.handled:
                self.handled.add(target)
                self._guard.before_write(target)
                self._start.add([Tree(target)])
        elif self.accesses:
            self._guard.before_write(target)
            self._start.add([part_for(target)])


class Trial:
    """Runs the set-up and one step, inside `Sandbox.repeats`, and notes what that step did.

    Only the layout and the variables reach the set-up. The other knobs apply to the step alone, so they
    cannot change its inputs. In an `exact` trial, the fields that they declare are not quantized.

    Everything stays as that step left it until `start_values` or `time_one_round` is called. It copies no
    more than its `budget`. If it then cannot undo its step (`can_undo`), it is set up again to be timed.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        guard: Guard,
        settings: Mapping[str, Any],
        *,
        exact: bool = False,
        budget: Budget | None = None,
    ) -> None:
        self._exact = exact
        self.step_seconds: list[float] = []
        self.launch_seconds: dict[str, list[float]] = collections.defaultdict(list)
        self.timing_notes: dict[str, None] = {}
        """How it had to be timed, where that is not the usual way."""
        self.fused_remarks: dict[Remark, None] = {}
        """Those of the step's `ti.fused` blocks, once it has been timed."""
        self.version: Version | None = settings.get(VERSION)
        """What it runs in place of the experiment's own workload."""
        self.outputs = sandbox.outputs
        self.returned_names: tuple[str, ...] = ()
        """Those of the outputs of an added function, which are all the results that it has."""
        self._sandbox = sandbox.for_workload(self.version.workload) if self.version else sandbox
        self._guard, self._settings = guard, settings
        self.layout = parse_layout(settings.get("layout", "as_written"))
        self._preset = self.layout.default
        self._can_repeat = True
        started = perf_counter()
        self._begin(budget or Budget(_UNDO_BYTES))
        self.set_up_seconds = perf_counter() - started

    @property
    def _backend(self) -> Backend:
        return BACKENDS[self.config.backend]

    def _set_up(self, budget: Budget) -> tuple[object, Arrangement]:
        sandbox = self._sandbox
        overrides = {name: it for name, it in self._settings.items() if name not in (*KNOBS, VERSION)}
        sandbox.rewind()
        sandbox.require_room(overrides)
        self._guard.kernel_names.clear()
        with config.using(sandbox.config), observing(self._guard), self._workspace(self._guard.own):
            # A struct-for over an empty sparse field would fill nothing.
            with arranging(Preset() if self._preset.is_sparse else self._preset) as created:
                self._step, root, self.values = (self.version or sandbox.workload).set_up(overrides)
            self.set_up_kernels = tuple(self._guard.kernel_names)
            self.config = configure(config.current(), self._settings)
            reached = reach(root)
            # This allocates them, so that the step can be undone.
            self._fields = list(name_fields(reached.fields, created.fields).values())
            self.fields = name_fields(sandbox.with_inputs(reached).fields, created.fields)
            """All that the set-up made or can reach, by name."""
            self.meshes = reached.meshes
            for part in tree_choices(reached, self._guard.own):
                self._guard.save(part)
            if self.layout.named or self.layout.is_sparse:
                # With one thread, the blocks get the same addresses every time.
                with config.using(dataclasses.replace(self.config, options=Options())):
                    relayout(self.layout, created, self.fields, reached)
                self.config = dataclasses.replace(self.config)  # Kernels are compiled anew for a new one.
            self._before = Inventory(reached, created.fields, sandbox.inputs)
        self._guard.adopt(arrays := sandbox.note_set_up(overrides, reached))
        trees = (storage for field in created.fields for storage in storages_of(field))
        self._made = [weakref.ref(each) for each in (*trees, *arrays)]
        self._declared = set().union(*map(storages_of, (*created.declared, *created.moved)))
        self._start = sandbox.inputs.again(budget)
        self._start.add(reached.parts)
        self._hook, self._has_planned_blocks = _StepHook(self._start, self._guard), False
        self.created, self._is_set_up = created, True
        return root, created

    def _begin(self, budget: Budget) -> None:
        """Run the set-up and the first step."""
        root, created = self._set_up(budget)
        with self._entered():
            with arranging(self._preset) as created_by_step:
                value = self._call_step()
            if config.current().options != self.config.options:
                raise RuntimeError("the step calls ti.init, which undoes the knobs; call it in the set-up")
            self._backend.synchronize()
        hook, guard = self._hook, self._guard
        accesses, hook.accesses = hook.accesses, None
        assert accesses is not None
        self.launches = collections.Counter(program for program, _ in hook.launches)
        check_loops(self.config.loop_overrides, self.launches)
        self._sequence = self._launched()
        self._compiled = weakref.WeakSet(self.launches)
        self._changed = self._start.changed()
        # What the step leaves alone needs no copy, unless another trial can change it.
        self.can_undo = not self._changed.lost() and all(
            guard.owns(part.owner) for part in self._start.lost()
        )
        self._is_listed = False
        self._keeps_fields = not _feeds_back(self.launches, hook.tree_writes)
        for program, _ in hook.launches:
            guard.list_orders.launched(program)
        reached = reach(root)
        sized: list[Array] = [*reached.arrays.values(), *reached.device_arrays.values()]
        if self.version and self.version.function:
            reached = self._returned_outputs(value)
        else:
            self._sandbox.with_inputs(reached).add_result(RETURNED, detached(value))
            reached.values |= kernel_values(hook.returns)
            for name in self._sandbox.workload.loop_variables:
                reached.values.pop(name, None)
        guard.adopt(self._sandbox.new_arrays(reached))
        every = created, created_by_step
        after = Inventory(reached, [field for each in every for field in each.fields], self._sandbox.inputs)
        self.outcome = Outcome(
            self._before, after, sized, every, self.launches, self._changed, accesses, guard
        )

    def _returned_outputs(self, outputs: Any) -> Reached:
        self.returned_names, reached = tuple(outputs), Reached()
        for name, output in outputs.items():
            reached.add_result(name, detached(output))
        return reached

    def _list_in_advance(self) -> bool:
        """Builds the lists of active blocks into the state that is restored, so that no sample rebuilds
        them.

        Returns True if the step activates cells, which a second run would find active.
        """
        if self.layout.is_sparse:
            self._start.restore(trees=False)  # Another trial may have put shared fields in other trees.
        used = {storage for program in self.launches for storage in program.storages()}
        scalars = [each for each in sparse_paths(self._fields) if each.storage in used]
        if not scalars:
            return False
        with self._entered():
            after = list_active_cells(scalars)
            self._start.restore()
            before = list_active_cells(scalars)
        for snapshot in (self._start, self._changed):
            snapshot.retake(map(Tree, {each.storage for each in scalars}))
        return before != after

    def release(self) -> None:
        """Free the memory of its fields, arrays and copies. Its samples stay."""
        if self._is_set_up:
            self._is_set_up = self.can_undo = False
            self.outcome.release()
            self._fields, self._declared, self._step = [], set(), lambda: None
            self._start = self._changed = Snapshot()
            del self._before, self._hook, self.created, self.fields, self.meshes
            self._sandbox.rewind()
            collect_until(lambda: not any(each() is not None for each in self._made))

    def start_values(self, names: Collection[str]) -> dict[str, Result]:
        """The values of these results before the step. Read them before anything else runs."""
        if self.can_undo:
            self._start.restore()
        else:
            self.release()
            self._set_up(Budget(0))
        return self._before.read(names)

    def prepare(self) -> None:
        """Get ready to undo and repeat the step."""
        if not self.can_undo:
            self.release()
            self._begin(Budget())
        if not self._is_listed:
            self._is_listed = True
            self._keeps_fields &= not self._list_in_advance()

    def time_one_round(self) -> None:
        """Restores this trial's state, which another may have replaced, and takes some samples."""
        if self._can_repeat:
            self.prepare()
            try:
                return self._time_repeats()
            except MemoryError:
                raise
            except Exception as error:
                # The step uses up something that cannot be restored, such as an iterator.
                why = error if isinstance(error, _OtherLaunchesError) else f"raises {described(error)}"
                note = f"set up again for each sample, with no warm-up, because a repeat of the step {why}"
            self._can_repeat, self.timing_notes = False, {note.removesuffix(": "): None}
            self.discard_samples()
        self._set_up(Budget(0))
        self._hook.accesses = None
        self._hook.handled |= self._guard.own
        with self._entered():
            list_active_cells(sparse_paths(self._fields))
            self._record(self._run())
        if self.outcome.memory_bytes > _UNDO_BYTES:
            self.release()

    def discard_samples(self) -> None:
        self.step_seconds.clear()
        self.launch_seconds.clear()

    def launch_times(self) -> dict[str, Timing]:
        """The time of one launch of each kernel."""
        return {name: Timing.of(seconds) for name, seconds in self.launch_seconds.items()}

    def _time_repeats(self) -> None:
        self._start.restore()
        for program in self.launches:
            program.prefetch()  # The other trial may have taken a shared field to its own back end.
        with self._entered():
            warm_up = self._run_from_start()
            if min([warm_up, *self.step_seconds]) > _LONG_STEP_SECONDS:
                return self._record(self._without_hook_cost(warm_up))
            deadline = perf_counter() + _ROUND_SECONDS
            for taken in range(1, _MOST_SAMPLES_PER_ROUND + 1):
                self._record(self._without_hook_cost(self._repeat()))
                if taken >= _FEWEST_SAMPLES_PER_ROUND and perf_counter() > deadline:
                    break

    @contextlib.contextmanager
    def _entered(self, runner: LaunchRunner | None = None) -> Iterator[None]:
        self._hook.runner = runner
        # The step means to clear neither the trees of other runs, nor fields that were written as dense.
        own = set().union(*map(storages_of, self._fields))
        meant = own - self._declared
        with (
            config.using(self.config),
            observing(self._hook),
            self._workspace(set(self._guard.own) - own, lambda tree: tree.storage in meant),
        ):
            yield
        self._hook.runner = None

    def _workspace(
        self, foreign: Container[Storage], is_cleared: Callable[[Any], bool] = lambda _: True
    ) -> contextlib.AbstractContextManager[None]:
        """A workspace without the trees and gradients of other trials, which are in `foreign`."""
        outer = workspace.current()
        return workspace.using(
            sparse_trees=outer.sparse_trees.subset(lambda t: t.storage not in foreign and is_cleared(t)),
            gradients=outer.gradients.subset(lambda each: each.is_open or each.storage not in foreign),
            quantize=not self._exact,
        )

    def _repeat(self) -> float:
        if self._keeps_fields:
            # Copying fields would disturb the caches. But Python may have read one and taken another path.
            self._changed.restore(trees=False)
            try:
                seconds, why = self._run(), "launches other kernels"
                if self._launched() == self._sequence:
                    return seconds
            except MemoryError:
                raise
            except Exception as error:
                why = f"raises {described(error)}".removesuffix(": ")
            self._keeps_fields = False
            note = f"its fields are restored between samples, because a repeat otherwise {why}"
            self.timing_notes[note] = None
            self._start.restore()
        self._changed.restore()
        return self._run_from_start()

    def _without_hook_cost(self, seconds: float) -> float:
        """Corrects the time of the latest run by one that bypasses the hook, if its launches were short.

        The hook times each launch alone, so a step with a `ti.fused` block always needs such a run.
        """
        hook, launches, is_fused = self._hook, self._hook.launches, self._hook.fused_remarks is not None
        programs = {program for program, _ in launches}
        is_regular = programs <= self.launches.keys() and _IRREGULAR not in self.timing_notes
        if not is_fused and (not is_regular or seconds > _SHORT_LAUNCH_SECONDS * len(launches)):
            return seconds
        self._changed.restore(trees=not self._keeps_fields)
        hook.ignored, hook.launches = programs, []
        try:
            bare = self._run()
            if hook.fused_remarks is not None and not self._has_planned_blocks:
                # That run has planned the blocks. On a GPU, the next one captures their graphs.
                for _ in range(1 + self.config.on_gpu):
                    self._changed.restore(trees=not self._keeps_fields)
                    bare = self._run()
                self.fused_remarks, self._has_planned_blocks = hook.fused_remarks, True
        finally:
            hook.ignored, hook.launches = frozenset(), launches
        # The bounds keep noise from making a step shorter than its kernels.
        return bare if is_fused else min(max(bare, sum(each for _, each in launches)), seconds)

    def _run_from_start(self) -> float:
        """As `_run`, for a run that should do what the first did."""
        seconds = self._run()
        if (launched := self._launched()) != self._sequence:
            if missing := set(self._sequence).difference(launched):
                raise _OtherLaunchesError(f"does not launch `{min(missing)}`")
            self.timing_notes[_IRREGULAR] = None
        return seconds

    def _launched(self) -> list[str]:
        return [program.name for program, _ in self._hook.launches]

    def _call_step(self) -> object:
        with FusedBlock() if self.config.fuse == "on" else contextlib.nullcontext():
            return self._step()

    def _run(self) -> float:
        launches, synchronize = self._hook.launches, self._backend.synchronize
        launches.clear()
        with arranging(self._preset):
            synchronize()
            started = perf_counter()
            self._call_step()
            synchronize()
            seconds = perf_counter() - started
        # A step that makes its own fields or kernels compiles in every run.
        fresh = {program for program, _ in launches if program not in self._compiled}
        self._compiled |= fresh
        return max(seconds - sum(program.compile_seconds for program in fresh), 1e-9)

    def _record(self, seconds: float) -> None:
        self.step_seconds.append(seconds)
        for program, launch in self._hook.launches:
            self.launch_seconds[program.name].append(launch)


def _feeds_back(launches: Mapping[Program, int], tree_writes: int) -> bool:
    """Whether a second run of the step may read what the first wrote to a field.

    It goes by fields and not by trees, so that the answer is the same in every layout.
    """
    read, written, kernel_writes = set(), set(), 0
    for program, count in launches.items():
        if (storage_of := storages_by_buffer(program)) is None:
            return True
        written_trees = set()
        for op in program.kernel.body.walk():
            if isinstance(op, ops.TreeOp) and op.effects().writes:
                return True
            if isinstance(op, ops.Parallel) and is_sparse(op.follows):
                written_trees.add(op.follows.buffer)  # Its lists.
            if isinstance(op, ops.Access) and isinstance(op.place, FieldPlace) and not is_shared(op):
                cells = storage_of[op.place.buffer], op.place.layout
                if not isinstance(op, ops.Writing):
                    read.add(cells)
                if not isinstance(op, ops.Reading):
                    written.add(cells)
                    written_trees.add(op.place.buffer)
        kernel_writes += count * len(written_trees)
    written_from_python = tree_writes > kernel_writes
    return written_from_python or not read.isdisjoint(written)
