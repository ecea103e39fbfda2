"""Plain assignments in a parallel loop to a local from outside it."""

import numpy as np
import pytest

import labkit as ti
from tests.compiler.stages import Launch


@pytest.mark.parametrize("position", [0, 7, 999])
def test_the_one_iteration_that_assigns_is_seen_after_the_loop(backend, position):
    @ti.kernel
    def find(wanted: int) -> ti.math.ivec3:
        where, flags = -1, ti.Vector([0, 0])
        for i in range(1000):
            if i == wanted:
                where = i
            if i == wanted:
                flags[wanted % 2] = 1
        return ti.math.ivec3(where, flags)

    assert find(position).to_list() == [position, 1 - position % 2, position % 2]


def test_on_the_cpu_a_loop_that_reads_what_it_assigns_runs_in_order():
    x = ti.field(ti.i32, 100_000)
    values = np.random.default_rng(0).permutation(100_000).astype(np.int32)
    x.from_numpy(values)

    @ti.kernel
    def argmax() -> int:
        best, where = -1, -1
        for i in x:
            if x[i] > best:
                best, where = x[i], i
        return where

    launch = Launch(argmax)
    assert launch.result == values.argmax()
    assert "runs in order on one thread, because it reads `best`" in launch.notes


def test_on_the_cpu_a_short_loop_sees_its_earlier_iterations():
    x = ti.field(ti.i32, 20)
    x.fill(1)

    @ti.kernel
    def scan():
        for i in range(1, 20):
            x[i] = x[i - 1] + x[i]

    scan()
    assert x.to_numpy().tolist() == list(range(1, 21))
