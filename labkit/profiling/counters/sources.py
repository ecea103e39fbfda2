"""Chooses the source of counters, and counts a step."""

import contextlib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from labkit.profiling.counters import ncu, perf_event
from labkit.profiling.counters.counts import CountersUnavailableError, Counts
from labkit.profiling.counters.geometry import Caches, machine_caches, parse_caches
from labkit.profiling.counters.replay import Replay, replaying
from labkit.profiling.knobs import KNOBS, one_of
from labkit.runtime.progress import Progress, console_progress

SOURCES = ("auto", "hardware", "simulated")


@dataclass(frozen=True)
class Method:
    """How to count. Only the model can take other `caches`, or start without `warm` ones."""

    source: str = "auto"
    caches: Caches | None = None
    warm: bool = True

    @classmethod
    def checked(cls, source: str, caches: Caches | str | None = None, warm: bool = True) -> "Method":
        needs_model = caches is not None or not warm
        if needs_model and source in ("hardware", "off"):
            raise ValueError(f"other caches, or cold ones, are for simulated counters, not for {source}")
        one_of(*SOURCES)(source)
        return cls(
            "simulated" if needs_model else source, None if caches is None else parse_caches(caches), warm
        )

    @classmethod
    def for_lab(cls, counters: str, caches: Caches | str | None = None) -> "Method | None":
        """As `checked`, but `counters` may also be `off`."""
        if one_of(*SOURCES, "off")(counters) == "off" and caches is None:
            return None
        return cls.checked(counters, caches)

    def count(self, replay: Replay, progress: Progress) -> Counts:
        if self.source == "hardware" and replay.launches:
            return ncu.profile(replay, progress) if replay.for_gpu else perf_event.count_events(replay)
        # Numba takes a while to import, which a program that counts nothing should not pay.
        from labkit.profiling.counters.models import CacheModel, WarpModel
        from labkit.profiling.counters.simulation import simulate

        if replay.for_gpu:
            return simulate(replay, WarpModel(), progress)
        model = CacheModel(self.caches or machine_caches(), replay.config.options.threads)
        counts = simulate(replay, model, progress, warm=self.warm)
        if self.source == "auto" and replay.launches:
            with contextlib.suppress(CountersUnavailableError):
                return counts.beside(perf_event.count_events(replay))
        return counts

    @property
    def models_time(self) -> bool:
        """The time model needs the simulated misses of this machine's own caches."""
        return self.source != "hardware" and self.caches in (None, machine_caches())


def prepare() -> None:
    """Load the models, and the first time ever compile them, so that the first count does not wait."""
    importlib.import_module("labkit.profiling.counters.simulation")


def count(
    step: Callable[[], object],
    *,
    source: str = "auto",
    caches: Caches | str | None = None,
    warm: bool = True,
    arch: str | None = None,
    threads: int | None = None,
) -> Counts:
    """The counters of the kernels that `step()` launches. It prints nothing and leaves no trace.

    `arch="cuda"` needs no GPU unless the source is `hardware`. With `warm=False` the caches start empty.
    """
    method = Method.checked(source, caches, warm)
    with console_progress() as progress, replaying(step, knob_values(arch=arch, threads=threads)) as replay:
        return method.count(replay, progress)


def knob_values(**given: Any) -> dict[str, Any]:
    return {name: KNOBS[name].parse(value) for name, value in given.items() if value is not None}
