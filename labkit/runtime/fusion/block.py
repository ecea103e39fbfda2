"""`ti.fused`: a block whose launches are recorded, and run together when their results are needed."""

import ctypes
from collections.abc import Sequence
from contextvars import Token
from typing import Any, Self

from labkit.base.locks import new_lock
from labkit.base.nesting import room_for_nesting
from labkit.base.scalars import Number
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.schedule import cost_model
from labkit.runtime import config, pending, workspace
from labkit.runtime.fusion.batch import Batch
from labkit.runtime.fusion.gpu_batch import GpuBatch
from labkit.runtime.fusion.plan import cpu_plan, gpu_plan, plain_plan
from labkit.runtime.fusion.recordable import Recordable, recordable_of
from labkit.runtime.program import Program

_PLANS_KEPT = 8  # For each kernel that starts a sequence.


class FusedBlock:
    """Inside `with`, launches wait until the block ends or Python needs a result.

    They may then run interleaved, without the stores that nothing reads. The fields end as they would without
    the block. `notes` says what was done, and why not more.
    """

    def __init__(self) -> None:
        self.remarks: dict[Remark, None] = {}
        self._tokens: list[Token[workspace.Workspace]] = []
        self._at_once: set[Program] = set()
        self._work = 0.0

    @property
    def notes(self) -> list[str]:
        return [*map(str, self.remarks)]

    def __enter__(self) -> Self:
        outer = workspace.current()
        is_on = config.current().fuse != "off"
        self._tokens.append(workspace.enter(fused_block=self if is_on else outer.fused_block))
        if is_on and outer.hook:
            outer.hook.entered_fused_block(self)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            try:
                _queue.run()
            finally:
                if pending.launches:  # Planning was interrupted.
                    _queue.run(optimizes=False)
        finally:
            workspace.leave(self._tokens.pop())

    def record(self, program: Program, params: Sequence[Number], trees: list[Any]) -> bool:
        """Returns False if the launch must run at once."""
        found = program.recordable
        if found is None:
            with room_for_nesting():
                found = program.recordable = recordable_of(program)
        if type(found) is not Recordable:
            if program not in self._at_once:  # Hashing a remark would cost as much as the launch.
                self._at_once.add(program)
                self.remarks[found] = None
            return False
        for at, low, high in found.limits:
            if not low <= params[at] <= high:
                reason = "an argument may take it out of range"
                self.remarks[Remark.of(Kind.RUNS_AT_ONCE, None, kernel=program.name, reason=reason)] = None
                return False
        work = found.work + (self._work if pending.launches else 0)
        if work > cost_model.MAX_RECORDED_WORK:
            _queue.run()
            work = found.work
        self._work = work
        pending.launches.append((found, params, trees))  # The trees stay alive until it has run.
        return True


class _Queue:
    """Runs `pending.launches`. Any thread may, and the others wait for it.

    An interrupt may come between any two steps, so the native code itself marks the launches as done.
    """

    def __init__(self) -> None:
        self._lock, self._done = new_lock(), ctypes.c_int64()
        self._taken: list[Any] = []

    def run(self, *, optimizes: bool = True) -> None:
        with self._lock:
            if self._taken:
                self._drop_finished()
            if not (launches := pending.launches[:]):
                return
            sequence, params, _ = zip(*launches, strict=True)
            space = workspace.current()
            counts_for = space.hook and space.hook.plans_for
            batch = _batch(sequence, counts_for, optimizes)
            if space.fused_block and batch.plan.remarks:
                space.fused_block.remarks.update(batch.plan.remarks)
            if not _are_pending(launches):
                return  # A signal handler has needed them meanwhile.
            if counts_for and isinstance(batch, Batch):
                del pending.launches[: len(launches)]  # A counter's run is thrown away if it fails.
                for launch in batch.launches(params):
                    space.hook.launch(launch)
                return
            self._taken = launches
            try:
                batch.run(params, self._done)
            finally:
                self._drop_finished()

    def _drop_finished(self) -> None:
        if self._done.value and _are_pending(self._taken):
            del pending.launches[: len(self._taken)]
        self._done.value, self._taken = 0, []


def _are_pending(launches: list[Any]) -> bool:
    return bool(launches and pending.launches) and launches[0] is pending.launches[0]


def _batch(sequence: tuple[Recordable, ...], counts_for: str | None, optimizes: bool) -> Batch | GpuBatch:
    """A counter runs on the CPU what is planned for the back end that it `counts_for`."""
    plans, key = sequence[0].plans, (counts_for, optimizes, sequence)
    batch: Batch | GpuBatch | None = plans.get(key)
    if batch is None:
        on_gpu = any(each.config.on_gpu for each in sequence)
        planner = gpu_plan if on_gpu or counts_for == "cuda" else cpu_plan
        with room_for_nesting():
            plan = planner(sequence) if optimizes else plain_plan(sequence)
            batch = GpuBatch(plan) if on_gpu else Batch(plan, sequence)
        plans[key] = batch
        if len(plans) > _PLANS_KEPT:
            plans.popitem(last=False)
    return batch


_queue = _Queue()
pending.run = _queue.run
