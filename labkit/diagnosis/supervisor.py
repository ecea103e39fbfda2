"""Runs steps in another process, so that one which crashes or hangs does not stop the rest.

A new process follows every failure, since after some of CUDA's errors all its later calls fail too.
"""

import multiprocessing
import signal
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any

from labkit.base.processes import kill_descendants
from labkit.diagnosis.outcome import Outcome, Step, attempt


def run_steps(steps: Sequence[Step], most_seconds: float) -> Generator[Outcome, None, None]:
    """Gives an outcome for every step, within so many seconds in all."""
    deadline, worker, obstacle = time.monotonic() + most_seconds, None, ""
    try:
        for step in steps:
            left = deadline - time.monotonic()
            if obstacle or left <= 0:
                yield Outcome("not run", obstacle or "the time was up")
                continue
            worker = worker or _Worker()
            outcome = worker.run(step.run, min(step.most_seconds, left))
            if outcome.status == "FAILED":
                worker.stop()
                worker, obstacle = None, f"`{step.name}` failed" * step.essential
            yield outcome
    finally:
        if worker:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive `fork`.
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end,), daemon=True)
        self._process.start()
        other_end.close()

    def run(self, work: Callable[[], str], most_seconds: float) -> Outcome:
        try:
            self._pipe.send(work)
            if not self._pipe.poll(most_seconds):
                return Outcome("FAILED", f"it was stopped after {most_seconds:.0f} s")
            outcome: Outcome = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(5)
            return Outcome("FAILED", f"its process ended with the code {self._process.exitcode}")
        return outcome

    def stop(self) -> None:
        if self._process.pid and self._process.is_alive():
            kill_descendants(self._process.pid)
        self._process.kill()
        self._process.join(5)  # A process that is stuck in the driver may never end.
        self._pipe.close()


def _serve(pipe: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the supervisor.
    with suppress(EOFError):
        while True:
            pipe.send(attempt(pipe.recv()))
