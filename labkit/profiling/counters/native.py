"""The inner loops of the two models, compiled by Numba. Importing this loads or compiles them.

Both read the records of `compiler/cpu/llvm/trace.py`. A row of `sites` tells where a site's buffer lies
and to which row of `counts` it is charged.

A cache slot is one word: the line's number plus one, the row that fetched it, and the row that last wrote
to it, which is 0 while it is clean. The slots of a set are kept from the most to the least recently used.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

from labkit.compiler.cpu.llvm.trace import IDLE_RECORD, OFFSET_BITS, ZERO_OFFSET
from labkit.profiling.counters.geometry import MOST_LEVELS

TURN = 64
"""The records that one thread's caches take before the next thread's."""
SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4
PAGE_SHIFT, TLB_SETS, TLB_WAYS = 12, 256, 8
STREAM_REACH, STREAM_MEMORY = 2, 64
"""A stream foresees a miss if a line within this reach was among so many of the thread's latest misses."""
_HISTORY_BITS = 10
_STRIDED_SITES, _STRIDE_WORDS = 256, 4
# A thread's row of `predictors`: its misses so far, pairs of a line and when it missed, and its TLB.
# Then, for each site, the line of its last miss and the latest strides between its misses.
_CLOCK, _HISTORY, _TLB = 0, 1, 1 + (2 << _HISTORY_BITS)
_STRIDES = _TLB + TLB_SETS * TLB_WAYS
PREDICTOR_WORDS = _STRIDES + _STRIDED_SITES * _STRIDE_WORDS

ROW_BITS = 14
ROW_MASK = (1 << ROW_BITS) - 1
TAG_SHIFT = 2 * ROW_BITS
SHARED = -1  # In `holders`: several threads may have the line. 0 is none, and w + 1 only thread w.

BASE, SIZE_SHIFT, WRITES, ROW, IS_SHARED, SITE_COLUMNS = range(6)  # The columns of `sites`.
SETS, WAYS, START, STRIDE = range(4)  # Of `levels`. Thread w's slots begin at START + w * STRIDE.
ACCESSES, USED, TLB_MISSES, INVALIDATIONS = range(4)  # Of `counts`.
MISSES, UNPREDICTED, IRREGULAR, WRITE_BACKS, COLUMNS = range(4, 5 + 4 * MOST_LEVELS, MOST_LEVELS)  # By level.
# Of `counts` in the GPU's model.
REQUESTS, SECTORS, REPEATS, SHARED_REQUESTS, BANK_CONFLICTS, WARP_COLUMNS = range(2, 8)

Array = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compiled(signature: str | None = None) -> Callable[[_Function], _Function]:
    # Nothing here allocates. Without `_nrt=False`, each call would count references to each array.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
    options |= {"cache": True} if signature else {"no_cpython_wrapper": True}
    return cast("Callable[[_Function], _Function]", numba.njit(signature, **options))


def _population_count(_context: Any, word: Any) -> Any:
    return word(word), lambda _context, builder, _signature, args: builder.ctpop(args[0])


_bits_set: Any = intrinsic(_population_count)


@_compiled()
def _set_start(levels: Array, level: int, worker: int, line: int) -> Any:
    sets = levels[level, SETS]
    chosen = line & (sets - 1) if sets & (sets - 1) == 0 else line % sets
    return levels[level, START] + worker * levels[level, STRIDE] + chosen * levels[level, WAYS]


@_compiled()
def _find(levels: Array, slots: Array, level: int, worker: int, line: int) -> Any:
    start = _set_start(levels, level, worker, line)
    for at in range(start, start + levels[level, WAYS]):
        if slots[np.uint64(at)] >> TAG_SHIFT == line + 1:
            return at
    return -1


@_compiled()
def _write_back(levels: Array, slots: Array, counts: Array, below: Any, worker: int, slot: int) -> None:
    """A dirty line goes to the first level, from `below` on, that has it, or else to memory."""
    for level in range(below, len(levels)):
        counts[slot & ROW_MASK, WRITE_BACKS + level - 1] += 1
        at = _find(levels, slots, level, worker, (slot >> TAG_SHIFT) - 1)
        if at >= 0:
            slots[at] = slots[at] & ~ROW_MASK | slot & ROW_MASK
            return
    counts[slot & ROW_MASK, WRITE_BACKS + len(levels) - 1] += 1


@_compiled()
def _fetch(levels: Array, slots: Array, counts: Array, worker: int, line: int, row: int) -> int:
    """Bring a line into the levels after the first. Gives the level that had it."""
    for level in range(1, len(levels)):
        start, moving = _set_start(levels, level, worker, line), (line + 1) << TAG_SHIFT
        for at in range(start, start + levels[level, WAYS]):
            moving, slots[np.uint64(at)] = slots[np.uint64(at)], moving
            if moving >> TAG_SHIFT == line + 1:
                slots[start] = moving
                return level
        counts[row, MISSES + level] += 1
        if moving & ROW_MASK:
            _write_back(levels, slots, counts, level + 1, worker, moving)
    return len(levels)


@_compiled()
def _snoop(
    levels: Array, slots: Array, used: Array, counts: Array, other: int, line: int, drop: bool
) -> bool:
    """Clean another thread's copies of a line, or `drop` them. Gives whether it had any."""
    private, found, dirty = max(len(levels) - 1, 1), False, 0
    for level in range(private):
        at = _find(levels, slots, level, other, line)
        if at < 0:
            continue
        found = True
        if slots[at] & ROW_MASK and not dirty:
            dirty = slots[at]
        slots[at] &= ~ROW_MASK
        if drop:
            last = _set_start(levels, level, other, line) + levels[level, WAYS] - 1
            if level == 0:
                counts[slots[at] >> ROW_BITS & ROW_MASK, USED] += _bits_set(used[at])
                for gap in range(at, last):
                    used[gap] = used[gap + 1]
                used[last] = 0
            for gap in range(at, last):
                slots[gap] = slots[gap + 1]
            slots[last] = 0
    if dirty:
        _write_back(levels, slots, counts, private, other, dirty)
    return found


@_compiled()
def _history_entry(line: int) -> Any:
    return _HISTORY + 2 * ((line * 0x9E3779B1 >> 32 - _HISTORY_BITS) & (1 << _HISTORY_BITS) - 1)


@_compiled()
def _is_foreseen(state: Array, line: int) -> bool:
    """Note a miss, and give whether it continues a stream."""
    state[_CLOCK] += 1
    foreseen = False
    for near in range(line - STREAM_REACH, line + STREAM_REACH + 1):
        at = _history_entry(near)
        foreseen |= near != line and state[at] == near + 1 and state[_CLOCK] - state[at + 1] <= STREAM_MEMORY
    at = _history_entry(line)
    state[at], state[at + 1] = line + 1, state[_CLOCK]
    return foreseen


@_compiled()
def _is_new(state: Array, start: int, end: int, value: int) -> bool:
    """Move a value to the front of a list of the most recent ones, and give whether it was missing."""
    moving = value
    for at in range(start, end):
        moving, state[np.uint64(at)] = state[np.uint64(at)], moving
        if moving == value:
            return False
    return True


@_compiled()
def _misses_tlb(state: Array, page: int) -> bool:
    start = _TLB + (page & TLB_SETS - 1) * TLB_WAYS
    return _is_new(state, start, start + TLB_WAYS, page + 1)


@_compiled()
def _is_irregular(state: Array, site: int, line: int) -> bool:
    """Note a miss, and give whether it repeats none of its site's latest strides."""
    start = _STRIDES + site % _STRIDED_SITES * _STRIDE_WORDS
    stride, state[start] = line - state[start], line
    return _is_new(state, start + 1, start + _STRIDE_WORDS, stride)


_STREAMS = "i8[:, ::1], i8[::1], i8[::1], b1[::1]"


@_compiled(
    f"i8({_STREAMS}, i8, i8[:, ::1], i8[:, ::1], i8, i8[:, ::1], i8[::1], i8[::1], i2[::1], "
    "i8[:, ::1], i8[:, ::1])"
)
def run_caches(
    records: Array,
    first: Array,
    last: Array,
    running: Array,
    worker: int,
    sites: Array,
    counts: Array,
    line_shift: int,
    levels: Array,
    slots: Array,
    used: Array,
    holders: Array,
    predictors: Array,
    log: Array,
) -> int:
    """Take turns from `worker` on, until one lacks records; give that one, or -1 if all are done.

    `used` has a mask of the parts that were used of each first-level slot. `holders` is empty with a single
    thread. Unless `log` is empty, its rows from the second on get (thread, record, level that served it),
    while there is room, and its first cell counts them.
    """
    ways, line_bytes, part_shift = levels[0, WAYS], 1 << line_shift, max(line_shift - 6, 0)
    threads, idle_turns = len(used) // levels[0, STRIDE], 0
    while idle_turns < len(first):
        stream, k = records[worker], first[worker]
        end = min(k + TURN, last[worker])
        if end - k < TURN and running[worker]:
            return worker
        idle_turns = idle_turns + 1 if k == end else 0
        first[worker] = end
        while k < end:
            record, begin = stream[np.uint64(k)] & IDLE_RECORD, k
            k += 1
            if record == IDLE_RECORD:
                continue
            site = np.uint64(record >> OFFSET_BITS)
            size_shift, writes, row = sites[site, SIZE_SHIFT], sites[site, WRITES], sites[site, ROW]
            address = sites[site, BASE] + ((record & (2 * ZERO_OFFSET - 1)) - ZERO_OFFSET << size_shift)
            line, within = address >> line_shift, address & (line_bytes - 1)

            # The records that follow in the same line are hits, and only mark what they use.
            line_record, element = (
                record - (within >> size_shift),
                (1 << max(1 << size_shift >> part_shift, 1)) - 1,
            )
            parts = element << (within >> part_shift)
            while k < end:
                position = (stream[np.uint64(k)] & IDLE_RECORD) - line_record
                if np.uint64(position) >= np.uint64(line_bytes >> size_shift):
                    break
                parts |= element << (position << size_shift >> part_shift)
                k += 1
            counts[np.uint64(row), ACCESSES] += k - begin

            start = _set_start(levels, 0, worker, line)
            front, at = np.uint64(start), start + 1
            slot, slot_used = slots[front], used[front]
            while slot >> TAG_SHIFT != line + 1 and at < start + ways:
                slot, slots[np.uint64(at)] = slots[np.uint64(at)], slot
                slot_used, used[np.uint64(at)] = used[np.uint64(at)], slot_used
                at += 1
            missed, served = slot >> TAG_SHIFT != line + 1, 0

            if len(holders) and (missed or (writes and not slot & ROW_MASK)) and holders[line] != worker + 1:
                holder, is_shared = holders[line], holders[line] == SHARED
                if writes or not is_shared:
                    for other in range(
                        0 if is_shared else max(holder - 1, 0), threads if is_shared else holder
                    ):
                        if other != worker and _snoop(levels, slots, used, counts, other, line, writes != 0):
                            counts[row, INVALIDATIONS] += writes
                            is_shared = True
                holders[line] = SHARED if is_shared and not writes else worker + 1
            if missed:
                counts[row, MISSES] += 1
                counts[slot >> ROW_BITS & ROW_MASK, USED] += _bits_set(slot_used)
                if slot & ROW_MASK:
                    # A literal 1 would compile a second version.
                    _write_back(levels, slots, counts, np.int64(1), worker, slot)
                served = _fetch(levels, slots, counts, worker, line, row)
                counts[row, TLB_MISSES] += _misses_tlb(predictors[worker], address >> PAGE_SHIFT)
                is_irregular = _is_irregular(predictors[worker], record >> OFFSET_BITS, line)
                if not _is_foreseen(predictors[worker], line):
                    for level in range(served):
                        counts[row, UNPREDICTED + level] += 1
                        counts[row, IRREGULAR + level] += is_irregular
                slot, slot_used = (line + 1) << TAG_SHIFT | row << ROW_BITS, 0
            slots[front], used[front] = slot & ~ROW_MASK | row if writes else slot, slot_used | parts

            if len(log):
                for logged in range(begin, k):
                    log[0, 0] += 1
                    at = min(log[0, 0], len(log) - 1)
                    log[at, 0], log[at, 1], log[at, 2] = worker, stream[logged] & IDLE_RECORD, served
                    served = 0
        worker = worker + 1 if worker + 1 < len(first) else 0
    return -1


@_compiled()
def _address(sites: Array, record: int) -> Any:
    site = record >> OFFSET_BITS
    return sites[site, BASE] + ((record & (2 * ZERO_OFFSET - 1)) - ZERO_OFFSET << sites[site, SIZE_SHIFT])


@_compiled()
def _bank_conflicts(records: Array, sites: Array, begin: int, end: int, room: Array) -> int:
    """The turns beyond the first that these lanes take: a bank gives one word a turn, to all that want it.

    `room` holds the distinct words, and how many of them lie in each bank.
    """
    words, busiest = 0, 1
    room[:, 1] = 0
    for k in range(begin, end):
        record = records[k] & IDLE_RECORD
        if record == IDLE_RECORD:
            continue
        word, at = _address(sites, record) // BANK_BYTES, 0
        while at < words and room[at, 0] != word:
            at += 1
        if at == words:
            room[at, 0], words = word, words + 1
            room[word % BANKS, 1] += 1
            busiest = max(busiest, room[word % BANKS, 1])
    return busiest - 1


@_compiled("void(i8[::1], i8[:, ::1], i8[:, ::1], i8[:, ::1])")
def run_warps(records: Array, sites: Array, counts: Array, sectors: Array) -> None:
    """Count the requests of whole warps. `sectors` is room for the number and used bytes of each lane's."""
    k = 0
    while k < len(records):
        begin, found, active, row, size_shift, is_shared = k, 0, 0, 0, 0, 0
        while k == begin or (k < len(records) and records[k] >= 0):
            record = records[k] & IDLE_RECORD
            k += 1
            if record == IDLE_RECORD:
                continue
            site = record >> OFFSET_BITS
            row, size_shift, is_shared = sites[site, ROW], sites[site, SIZE_SHIFT], sites[site, IS_SHARED]
            address = _address(sites, record)
            at = found - 1
            while at >= 0 and sectors[at, 0] != address // SECTOR_BYTES:
                at -= 1
            if at < 0:
                at, found = found, found + 1
                sectors[at, 0], sectors[at, 1] = address // SECTOR_BYTES, 0
            sectors[at, 1] |= (1 << (1 << size_shift)) - 1 << address % SECTOR_BYTES
            active += 1
        used = 0
        for at in range(found):
            used += _bits_set(sectors[at, 1])
        counts[row, REPEATS] += active - (used >> size_shift)
        if is_shared:
            counts[row, SHARED_REQUESTS] += 1
            together = min(BANKS * BANK_BYTES >> size_shift, BANKS)  # Of 8-byte cells, half a warp's.
            for first in range(begin, k, together):
                last = min(first + together, k)
                counts[row, BANK_CONFLICTS] += _bank_conflicts(records, sites, first, last, sectors)
            continue
        counts[row, ACCESSES] += active
        counts[row, REQUESTS] += active > 0
        counts[row, SECTORS] += found
        counts[row, USED] += used
