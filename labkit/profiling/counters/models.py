"""The state of the cache model and of the GPU access model, and the meaning of their counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.passes.trace import AccessKind
from labkit.compiler.schedule.gpu_target import WARP
from labkit.compiler.traced import Build
from labkit.profiling.counters import native
from labkit.profiling.counters.counts import Origin, Traffic
from labkit.profiling.counters.geometry import Caches
from labkit.runtime.cpu.tracer import Streams

MOST_ROWS = native.ROW_MASK
MOST_SLOTS = 1 << 27
_MOST_LINES = (1 << 63 - native.TAG_SHIFT) - 1

Table = NDArray[np.int64]


class CacheModel:
    """Private levels for each of `threads`, over a shared one. `log` is as `native.run_caches` says."""

    build: Build = "accesses"

    def __init__(self, caches: Caches, threads: int) -> None:
        self.caches, self.line_bytes, self.threads = caches, caches.line_bytes, threads
        self.method = f"simulated caches {caches}"
        self.counts: Table = np.zeros((MOST_ROWS + 1, native.COLUMNS), np.int64)
        self.log: Table = np.zeros((0, 3), np.int64)
        levels, ends = [], [0]
        for depth, (sets, (_, ways)) in enumerate(zip(caches.sets, caches.levels, strict=True)):
            is_private = depth < caches.private_levels
            levels.append((sets, ways, ends[-1], sets * ways * is_private))
            ends.append(ends[-1] + sets * ways * (threads if is_private else 1))
        if ends[-1] > MOST_SLOTS:
            raise ValueError(f"caches {caches} for {threads} threads hold more than {MOST_SLOTS:,} lines")
        self._levels = np.array(levels, np.int64)
        self._slots, self._used = np.zeros(ends[-1], np.int64), np.zeros(ends[1], np.int64)
        self._private_slots = ends[caches.private_levels]
        self._holders = np.zeros(0, np.int16)
        self._predictors = np.zeros((threads, native.PREDICTOR_WORDS), np.int64)
        self._turn = 0

    def cover(self, end: int) -> None:
        """Prepare for addresses below `end`."""
        lines = end // self.line_bytes + 1
        if lines > _MOST_LINES:
            raise ValueError(f"the cache model covers at most {_MOST_LINES:,} lines of memory, not {lines:,}")
        if self.threads > 1 and lines > len(self._holders):
            # A sparse tree reserves far more than it uses, so pages of the table must stay untouched.
            private = self._slots[: self._private_slots]
            held = (private[private != 0] >> native.TAG_SHIFT) - 1
            known, self._holders = self._holders, np.zeros(lines, np.int16)
            self._holders[held] = known[held]

    def read(self, streams: Streams, sites: Table) -> int:
        state = (self._levels, self._slots, self._used, self._holders, self._predictors, self.log)
        line_shift = self.line_bytes.bit_length() - 1
        waited_for = native.run_caches(*streams, self._turn, sites, self.counts, line_shift, *state)
        self._turn = max(waited_for, 0)
        if len(self.log) and self.log[0, 0] >= len(self.log):
            raise ValueError(f"the step makes more than {len(self.log) - 1:,} accesses; trace a smaller case")
        return waited_for

    def start_counting(self) -> None:
        """Forget the counts so far. The lines stay, and their use is charged to no row."""
        self.counts[:] = self.log[:1] = 0
        self._slots[: len(self._used)] &= ~(native.ROW_MASK << native.ROW_BITS)

    def tallies(self, rows: int) -> dict[str, NDArray[Any]]:
        counts, levels = self.counts[:rows], len(self.caches.levels)
        used, misses = counts[:, native.USED].copy(), counts[:, native.MISSES :][:, :levels].T
        fetchers = self._slots[: len(self._used)] >> native.ROW_BITS & native.ROW_MASK
        np.add.at(used, fetchers, np.bitwise_count(self._used.view(np.uint64)))
        return {
            "accesses": counts[:, native.ACCESSES],
            "l1_misses": misses[0],
            **({"l2_misses": misses[1]} if levels > 1 else {}),
            "llc_misses": misses[-1],
            "dram_bytes": (misses[-1] + counts[:, native.WRITE_BACKS + levels - 1]) * self.line_bytes,
            "tlb_misses": counts[:, native.TLB_MISSES],
            "unpredicted_misses": counts[:, native.UNPREDICTED],
            "invalidations": counts[:, native.INVALIDATIONS],
            "fetched_bytes": misses[0] * self.line_bytes,
            "used_bytes": used * max(self.line_bytes // 64, 1),
        }

    def traffic(self, row: int, origin: Origin, kind: AccessKind) -> Traffic:
        counts, levels = self.counts[row].tolist(), len(self.caches.levels)
        by_level = (
            tuple(counts[at : at + levels])
            for at in (native.MISSES, native.UNPREDICTED, native.IRREGULAR, native.WRITE_BACKS)
        )
        totals = (counts[at] for at in (native.ACCESSES, native.TLB_MISSES, native.INVALIDATIONS))
        return Traffic._make((origin, kind, *totals, *by_level))


class WarpModel:
    """Each request stands alone: there is no cache."""

    build: Build = "warps"
    line_bytes = 128
    method = f"simulated warps of {WARP} threads and sectors of {native.SECTOR_BYTES} bytes"

    def __init__(self) -> None:
        self.counts: Table = np.zeros((MOST_ROWS + 1, native.WARP_COLUMNS), np.int64)

    def cover(self, end: int) -> None:
        pass

    def read(self, streams: Streams, sites: Table) -> int:
        records = streams.records[0, streams.first[0] : streams.last[0]]
        native.run_warps(records, sites, self.counts, np.empty((WARP, 2), np.int64))
        streams.first[0] = streams.last[0]
        return 0 if streams.running[0] else -1

    def tallies(self, rows: int) -> dict[str, NDArray[Any]]:
        counts = self.counts[:rows]
        return {
            "accesses": counts[:, native.ACCESSES],
            "requests": counts[:, native.REQUESTS],
            "sectors": counts[:, native.SECTORS],
            "atomic_conflicts": counts[:, native.REPEATS],
            "shared_requests": counts[:, native.SHARED_REQUESTS],
            "bank_conflicts": counts[:, native.BANK_CONFLICTS],
            "fetched_bytes": counts[:, native.SECTORS] * native.SECTOR_BYTES,
            "used_bytes": counts[:, native.USED],
        }
