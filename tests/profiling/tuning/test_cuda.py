"""Tuning with real CUDA launches. The costs are made up, since an emulator's times mean nothing."""

import dataclasses

import pytest

import labkit as ti
from labkit.profiling import Experiment, recording
from labkit.profiling.results.measurement import Timing
from labkit.profiling.tuning import tuner
from labkit.runtime import config

NOT_SEARCHED = {"layout": [], "block_dim": [], "tile": [], "lanes": []}


def setup(shortcut=False):
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.dense(ti.ij, 2).dense(ti.ij, 8).place(u, v)
    v.fill(1)

    @ti.kernel
    def smooth():
        for i, j in u:
            u[i, j] = v[i - 1, j] + v[i + 1, j] + v[i, j - 1] + v[i, j + 1] + (not shortcut) * v[i, j]

    return smooth


@pytest.fixture(autouse=True)
def made_up_costs(monkeypatch):
    def cost(trial):
        trial.time_one_round()
        assert {each.config.backend for each in trial.launches} == {trial.config.backend}
        gains = (trial.config.backend == "cuda", trial.config.options.bls == "auto", trial.values["shortcut"])
        return Timing(*[0.5 ** sum(gains)] * 3)

    for module in (recording, tuner):
        monkeypatch.setattr(module, "time_in_turn", lambda trials, *_: list(map(cost, trials)))


def test_a_search_on_cuda_checks_results_and_explains_by_warps(cuda):
    lab = Experiment(setup, counters="simulated")

    tuning = lab.tune(budget_s=1e6, shortcut=[True], **NOT_SEARCHED)

    assert tuning.changes == {"bls": "auto"} and "ti.block_local(v)" in tuning.code
    assert "by simulated counters, sectors moved fall" in tuning.why
    assert set(lab.results.arch) == {"cuda"} and lab.results.sectors.notna().sum() == 2
    assert (lab.results.matches != lab.results.shortcut).all()


def test_a_search_from_the_cpu_can_move_to_cuda(cuda):
    config.replace_current(dataclasses.replace(config.current(), backend="cpu"))
    lab = Experiment(setup, counters="simulated")

    tuning = lab.tune(budget_s=1e6, arch=["cuda"], bls=[], **NOT_SEARCHED)

    assert tuning.changes == {"arch": "cuda"} and "arch=ti.cuda" in tuning.code
    assert "do not compare" in tuning.why
    usual = {axis.choice: axis.values for axis in lab.tune(budget_s=1e-9, arch=["cuda"]).space.axes}
    assert {64, 128, 1024, 65536} <= set(usual["block_dim"])
