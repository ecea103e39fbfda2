"""Set LABKIT_AD_SEEDS=START:STOP for a longer run."""

import os

import numpy as np
import pytest

import labkit as ti
from labkit.runtime import random_stream, workspace
from tests.lang.ad.random_programs import N, random_program

SEEDS = range(*map(int, os.environ.get("LABKIT_AD_SEEDS", "4:10").split(":")))


def check(run_cell, seed):
    names, rng = run_cell(random_program(seed)), np.random.default_rng(seed)
    x, y, loss = names["x"], names["y"], names["loss"]
    names["weight"].from_numpy(rng.uniform(-1, 1, N))
    names["trips"].from_numpy(rng.integers(0, N, N))
    start, direction = rng.uniform(-1, 1, (2, N))

    def loss_at(values, mode=None):
        x.from_numpy(values)
        y.fill(0)
        loss[None] = 0
        workspace.current().random.set_state(random_stream.State(seed))
        with mode or np.errstate():
            names["forward"](5)
            names["finish"](5)
        return loss[None]

    value = loss_at(start)
    slope = (loss_at(start + 1e-7 * direction) - loss_at(start - 1e-7 * direction)) / 2e-7
    assert loss_at(start, ti.ad.Tape(loss)) == pytest.approx(value)
    backwards = x.grad.to_numpy() @ direction
    assert backwards == pytest.approx(slope, rel=1e-5, abs=1e-6)
    assert loss_at(start, ti.ad.FwdMode(loss, x, direction)) == pytest.approx(value)
    assert loss.dual[None] == pytest.approx(backwards, rel=1e-9, abs=1e-10)


@pytest.mark.parametrize("seed", SEEDS)
def test_both_modes_agree_with_finite_differences(run_cell, seed):
    check(run_cell, seed)


def test_on_each_back_end(run_cell, backend):
    check(run_cell, 9)
