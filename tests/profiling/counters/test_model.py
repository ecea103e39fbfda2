"""The compiled cache model against a plain one, on random accesses of several threads."""

from collections import Counter, defaultdict

import numpy as np
import pytest

import labkit as ti
from labkit.profiling.counters import Caches, trace
from labkit.profiling.counters.accesses import MOST_ACCESSES
from labkit.profiling.counters.geometry import TYPICAL, machine_caches, parse_caches
from tests.compiler.stages import options


class PlainCaches:
    """Each set is a dict from line to whether it is dirty, in the order of use. It asks every thread."""

    def __init__(self, caches, threads):
        self.caches, self.threads, self.sets = caches, threads, defaultdict(dict)
        self.counts, self.used = Counter(), {}

    def set_of(self, level, thread, line):
        owner = thread if level < self.caches.private_levels else None
        return self.sets[level, owner, line % self.caches.sets[level]]

    def write_back(self, start, thread, line):
        for level in range(start, len(self.caches.levels)):
            if line in (lines := self.set_of(level, thread, line)):
                lines[line] = True
                return
        self.counts["lines_moved"] += 1

    def snoop(self, other, line, writes):
        copies = [self.set_of(level, other, line) for level in range(self.caches.private_levels)]
        copies = [lines for lines in copies if line in lines]
        if any(lines[line] for lines in copies):
            self.write_back(self.caches.private_levels, other, line)
        for lines in copies:
            lines[line] = False
            if writes:
                del lines[line]
        self.counts["invalidations"] += bool(copies and writes)

    def access(self, thread, address, writes):
        line, served = address // self.caches.line_bytes, len(self.caches.levels)
        for other in sorted(set(range(self.threads)) - {thread}):
            self.snoop(other, line, writes)
        for level, (_, ways) in enumerate(self.caches.levels):
            if line in (lines := self.set_of(level, thread, line)):
                lines[line], served = lines.pop(line), level
                break
            if len(lines) == ways and lines.pop(victim := next(iter(lines))):
                self.write_back(level + 1, thread, victim)
            lines[line] = False
        self.set_of(0, thread, line)[line] |= writes
        self.counts["lines_moved"] += served == len(self.caches.levels)
        if served:
            self.used[thread, line] = set()
        self.counts["used_bytes"] += 4 * (address not in self.used[thread, line])
        self.used[thread, line].add(address)
        return served


@ti.kernel
def move(x: ti.template(), y: ti.template(), pairs: ti.template()):
    for i in pairs:
        y[i] = x[pairs[i].x]
        if pairs[i].y % 3 == 0:
            x[pairs[i].y] = i


@pytest.mark.parametrize(
    ("caches", "threads"),
    [
        ("toy", 1),
        ("16/128:8", 2),
        ("32/256:1,3K:4", 2),
        ("64/512:2,1536:4,3K:4", 3),
        ("128/512:4,1K:2,2K:4,3K:8", 2),
    ],
)
def test_each_access_is_served_by_the_level_that_a_plain_model_says(caches, threads):
    n = 12_000
    x, y, pairs = ti.field(ti.i32, 700), ti.field(ti.i32, n), ti.Vector.field(2, ti.i32, n)
    later = ti.field(ti.i32, n)
    pairs.from_numpy(np.random.default_rng(0).integers(-3, 4, (n, 2)).cumsum(axis=0) * 5 % 700)

    def step():
        move(x, y, pairs)
        move(x, later, pairs)  # The model meets this field with its caches in use.

    with options(without=frozenset({"serial_short_loops"})):
        got = trace(step, caches=caches, threads=threads)

    frame, plain = got.frame, PlainCaches(got.caches, threads)
    served = [
        plain.access(*each) for each in zip(frame.thread, frame.address, frame.kind != "load", strict=True)
    ]
    assert frame.thread.nunique() == threads and set(served) == set(range(len(got.caches.levels) + 1))
    assert frame.served_by.cat.codes.tolist() == served
    step, misses = got.counts.step, np.count_nonzero(served)
    assert (step.loads + step.stores, step.l1_misses) == (len(frame), misses)
    assert step.dram_bytes == plain.counts["lines_moved"] * got.caches.line_bytes
    assert step.invalidations == plain.counts["invalidations"]
    assert step.line_use == plain.counts["used_bytes"] / (misses * got.caches.line_bytes)


def test_a_trace_names_the_cell_of_each_access():
    x = ti.field(ti.f32, (2, 3), order="ji")

    @ti.kernel
    def walk():
        for i, j in ti.ndrange(2, 3):
            x[i, j] = 1

    cold, warm = (trace(walk, caches="toy", warm=warm) for warm in (False, True))

    assert cold.frame.cell.tolist() == warm.frame.cell.tolist() == list(range(6))
    assert cold.frame.address.tolist() == cold.grids["x"].ravel().tolist() == [0, 8, 16, 4, 12, 20]
    assert cold.frame.served_by.tolist() == ["memory", "L1", "memory", "L1", "L1", "L1"]
    assert set(warm.frame.served_by) == {"L1"}
    assert trace(lambda: None).frame.empty


def test_a_trace_too_long_to_keep_is_refused():
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def churn():
        for i in range(2 * MOST_ACCESSES):
            x[i % 8] = i

    with pytest.raises(ValueError, match=f"more than {MOST_ACCESSES:,} accesses"):
        trace(churn, warm=True)


def test_caches_are_read_from_text_and_written_back():
    caches = parse_caches("64/48K:12,1280K:10,1G:16")

    assert caches == Caches(64, [(48 << 10, 12), (1280 << 10, 10), (1 << 30, 16)])
    assert str(caches) == "64/48K:12,1280K:10,1G:16" and caches.sets[:2] == (64, 2048)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("tiny", "machine, toy"),
        ("64/32K", "LINE/SIZE:WAYS"),
        ("48/96:2", "power of two"),
        ("64/100:1", "whole number of sets"),
        ("64/0:1", "whole number of sets"),
        ("64/1K:0", "ways"),
        ("64/999G:8", "at most"),
        ("64/" + ",".join(["1K:2"] * 5), "1 to 4 levels"),
    ],
)
def test_impossible_caches_are_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_caches(text)


@pytest.mark.parametrize(
    ("told", "expected"),
    [
        ({}, TYPICAL),
        ({"L1": {"bytes": 32768, "line_bytes": 0, "ways": 0}}, Caches(64, [(32768, 8)])),
        ({"L1": {"bytes": 49152, "line_bytes": 128, "ways": 12}}, Caches(128, [(49152, 12)])),
    ],
)
def test_what_the_system_does_not_tell_is_assumed(monkeypatch, told, expected):
    monkeypatch.setattr("labkit.profiling.counters.geometry.data_caches", lambda: told)

    assert machine_caches() == expected
