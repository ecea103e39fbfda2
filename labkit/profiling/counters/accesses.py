"""Every access of a small step, in order, with the level that served it. The pictures are drawn from this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.compiler.cpu.llvm.trace import OFFSET_BITS, ZERO_OFFSET
from labkit.layouts.active_cells import cell_addresses
from labkit.profiling.counters.counts import Counts
from labkit.profiling.counters.geometry import Caches, parse_caches
from labkit.profiling.counters.replay import replaying
from labkit.profiling.counters.sources import knob_values

if TYPE_CHECKING:
    from labkit.profiling.counters.simulation import BoundSite

MOST_ACCESSES = 1 << 20
MOST_CELLS = 1 << 22
_COLUMNS = ("thread", "kernel", "field", "line", "kind", "cell", "address", "cache_line", "served_by")


@dataclass(frozen=True, repr=False)
class Accesses:
    """`frame` has a row for each access. Its `cell` is a flat row-major index, or -1 outside `grids`.

    `grids` has the address of each cell of each field; of its first component used, if it has several.
    A cell that is inactive after the step has -1.
    """

    frame: pd.DataFrame
    grids: dict[str, NDArray[np.int64]]
    caches: Caches
    counts: Counts

    def __repr__(self) -> str:
        return repr(self.frame)


def trace(
    step: Callable[[], object], *, caches: Caches | str = "machine", warm: bool = False, threads: int = 1
) -> Accesses:
    """Run `step()` through the cache model, by default from empty caches. It leaves no trace."""
    from labkit.profiling.counters.models import CacheModel
    from labkit.profiling.counters.simulation import simulate

    settings = knob_values(arch="cpu", threads=threads)
    model = CacheModel(parse_caches(caches), settings["threads"])
    model.log = np.zeros((MOST_ACCESSES + 1, 3), np.int64)
    launches: list[tuple[list[BoundSite], int]] = []

    def note(sites: "list[BoundSite]") -> None:
        launches.append((sites, model.log[0, 0] + 1))

    with replaying(step, settings) as replay:
        counts = simulate(replay, model, lambda *_: None, warm=warm, after_launch=note)
        threads_, records, served = model.log[1 : model.log[0, 0] + 1].T
        numbers: dict[BoundSite, int] = {}
        which, start = np.empty(len(records), np.int64), 1
        for sites, end in launches:
            own = np.array([numbers.setdefault(site, len(numbers)) for site in sites], np.int64)
            which[start - 1 : end - 1], start = own[model.log[start:end, 1] >> OFFSET_BITS], end
        frame, grids = _describe(list(numbers), which, (records & 2 * ZERO_OFFSET - 1) - ZERO_OFFSET)
    levels = [*(f"L{depth + 1}" for depth in range(len(model.caches.levels))), "memory"]
    frame["thread"], frame["cache_line"] = threads_, frame.address // model.line_bytes
    frame["served_by"] = pd.Categorical.from_codes(served, dtype=pd.CategoricalDtype(levels, ordered=True))
    return Accesses(frame[list(_COLUMNS)], grids, model.caches, counts)


def _describe(
    sites: "list[BoundSite]", which: NDArray[np.int64], offsets: NDArray[np.int64]
) -> tuple[pd.DataFrame, dict[str, NDArray[np.int64]]]:
    rows = [(site.origin.kernel, site.origin.field, site.origin.line, site.access.kind) for site in sites]
    frame = pd.DataFrame(rows, columns=["kernel", "field", "line", "kind"]).iloc[which].reset_index(drop=True)
    bases = np.array([site.base for site in sites], np.int64)
    sizes = np.array([site.access.element_bytes for site in sites], np.int64)
    frame["address"] = bases[which] + offsets * sizes[which]
    by_place: dict[object, list[int]] = {}
    for number, site in enumerate(sites):
        by_place.setdefault((site.origin.field, site.base, site.access.layout), []).append(number)
    cells, grids = np.full(len(which), -1), dict[str, NDArray[np.int64]]()
    for numbers in by_place.values():
        site, own = sites[numbers[0]], np.isin(which, numbers)
        layout = site.access.layout
        if layout and site.storage and site.storage.alive and layout.cells <= MOST_CELLS and own.any():
            grid = cell_addresses(site.storage.for_reading(), layout)
            drawn = grids.setdefault(site.origin.field or "", np.where(grid < 0, -1, site.base + grid))
            if drawn.shape == grid.shape:
                order, wanted = grid.ravel().argsort(), offsets[own] * layout.dtype.nbytes
                nearest = order.take(np.searchsorted(grid.ravel(), wanted, sorter=order), mode="clip")
                cells[own] = np.where(grid.flat[nearest] == wanted, nearest, -1)
    frame["cell"] = cells
    return frame, grids
