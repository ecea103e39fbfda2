"""Reruns published results. Each module of `programs/` is a benchmark, with `measure(small) -> Findings`."""

import importlib
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labkit.bench.report import Report

NAMES = tuple(each.name for each in pkgutil.iter_modules([str(Path(__file__).parent / "programs")]))


def run(name: str, *, small: bool = False) -> "Report":
    """Run a benchmark on the back end that `ti.init` chose. The times of a `small` one mean little."""
    from labkit.bench.report import Report  # Slow to import, and the command line needs only `NAMES`.

    if name not in NAMES:
        raise ValueError(f"no benchmark is called {name!r}; choose from: {', '.join(NAMES)}")
    return Report.of(name, importlib.import_module(f"labkit.bench.programs.{name}").measure(small))
