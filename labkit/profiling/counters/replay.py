"""A step that is set up to be run again under a counter."""

import dataclasses
import functools
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labkit.base.errors import TaichiRuntimeTypeError
from labkit.lang.fields.arranging import Arrangement
from labkit.profiling.counters.counts import CountersUnavailableError
from labkit.profiling.sandbox.chunks import Budget
from labkit.profiling.sandbox.isolation import Guard, Sandbox, exclusive, no_printing
from labkit.profiling.trial import Trial
from labkit.profiling.workload import SetUpFunction
from labkit.runtime.launch_hook import LaunchRunner

_TIMED_ROUNDS = 5


class Replay(Trial):
    """A trial that always runs on the host, even if it is `for_gpu`."""

    def __init__(self, sandbox: Sandbox, guard: Guard, settings: Mapping[str, Any]) -> None:
        self._arch = settings.get("arch")
        self.for_gpu = False
        try:
            on_host = {name: each for name, each in settings.items() if name != "arch"}
            super().__init__(sandbox, guard, on_host, budget=Budget())
            self.prepare()
        except TaichiRuntimeTypeError as error:
            if not self.for_gpu:
                raise
            problem = str(error).partition("\n")[0]
            raise CountersUnavailableError(
                f"counting runs the step on the host, and there {problem}"
            ) from error

    def _set_up(self, budget: Budget) -> tuple[object, Arrangement]:
        prepared = super()._set_up(budget)
        self.for_gpu = (self._arch or self.config.backend) == "cuda"
        if self.config.on_gpu:
            self.config = dataclasses.replace(self.config, backend="cpu")
        return prepared

    @property
    def launches_by_name(self) -> Counter[str]:
        return Counter(program.name for program in self.launches.elements())

    def run(self, runner: LaunchRunner) -> None:
        """Run the step once, from the state that the set-up left."""
        self._changed.restore()
        with self._entered(runner):
            self._hook.plans_for = "cuda" if self.for_gpu else "cpu"
            try:
                self._run()
            finally:
                self._hook.plans_for = None

    @property
    def is_fused(self) -> bool:
        return self._hook.fused_remarks is not None

    def run_as_timed(self, runner: LaunchRunner) -> None:
        """Run the step as the timing does, which disturbs the real caches least."""
        with self._entered(runner):
            self._repeat()

    def time_launches(self) -> dict[str, float]:
        """The median seconds of a launch of each kernel."""
        for _ in range(_TIMED_ROUNDS):
            self.time_one_round()
        return {name: statistics.median(seconds) for name, seconds in self.launch_seconds.items()}


@contextmanager
def replaying(step: Callable[[], object], settings: Mapping[str, Any]) -> Iterator[Replay]:
    """Whatever runs inside prints nothing and leaves no trace. `settings` has values of knobs."""
    if not callable(step):
        hint = "pass `kernel` or `lambda: kernel(x)`, without calling it"
        raise TypeError(f"the step must be a function, not {type(step).__name__}; {hint}")
    with exclusive:
        sandbox = Sandbox(SetUpFunction(functools.partial(_same, step)), no_printing)
        with sandbox.repeats(None) as guard:
            yield Replay(sandbox, guard, settings)


def _same(step: Callable[[], object]) -> Callable[[], object]:
    return step
