"""`--arch cuda` in an experiment and in the panel."""

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.cuda import nvrtc
from labkit.compiler.cuda.nvrtc import CudaUnavailableError
from labkit.profiling import Experiment, trial
from labkit.runtime.cuda import stream
from labkit.viz.panel.widget import Panel


def unavailable():
    raise CudaUnavailableError("there is no such thing here")


def heat(earlier=None):
    u = ti.field(ti.f32, (40, 40))
    v = ti.field(ti.f32, (40, 40)) if earlier is None else earlier

    @ti.kernel
    def spread():
        for i, j in u:
            u[i, j] += v[i - 1, j] + v[i, j + 1] + ti.random()
        for i, j in v:
            v[i, j] += 1

    return spread


def test_both_back_ends_are_compared_and_leave_no_trace(cuda):
    ti.init(arch=ti.cpu)
    earlier = ti.field(ti.f32, (40, 40))
    earlier.fill(2)
    lab = Experiment(lambda: heat(earlier))
    results = lab.sweep(arch=["cpu", "cuda"], layout=["as_written", "morton"])

    assert results.arch.tolist() == ["cpu", "cpu", "cuda", "cuda"]
    assert results.matches.all() and results.error.isna().all() and results.time_ms.notna().all()
    assert results.attrs["machine"]["gpu"] == cuda.name
    assert (earlier.to_numpy() == 3).all()


def test_no_field_moves_while_a_step_is_timed(emulator, monkeypatch):
    ti.init(arch=ti.cpu)
    earlier, moved, run = ti.field(ti.f32, (40, 40)), [], trial.Trial._run

    def watched(self):
        emulator.counts.clear()
        seconds = run(self)
        moved.append(emulator.counts["uploaded"] + emulator.counts["downloaded"])
        return seconds

    monkeypatch.setattr(trial.Trial, "_run", watched)
    assert Experiment(lambda: heat(earlier)).run(arch="cuda").matches.all()
    assert set(moved) == {0} and emulator.launches


def test_a_cupy_array_is_restored_and_compared(cuda):
    earlier = cuda.new_array((8,), np.int32)
    earlier.set(np.zeros(8, np.int32))

    def set_up(amount=1):
        @ti.kernel
        def add(a: ti.types.ndarray()):
            for i in a:
                a[i] += amount

        return lambda: add(earlier[::2])

    lab = Experiment(set_up)
    with pytest.warns(UserWarning, match="counting runs the step on the host"):
        assert lab.run(block_dim=32).matches.all() and not lab.run(amount=2).matches.any()
    assert lab.results.arch.tolist() == ["cuda"] * 3
    assert "on the GPU" in lab.run(arch="cpu").error.item()
    assert earlier.get().tolist() == [1, 0] * 4


def test_without_a_gpu_only_its_rows_fail(monkeypatch):
    monkeypatch.setattr(stream, "_opened", None)
    monkeypatch.setattr(stream, "open_gpu", unavailable)
    results = Experiment(heat).sweep(arch=["cuda", "cpu"])
    assert "no such thing here" in results.error[0] and results.matches[1]


@pytest.fixture
def open_panel():
    panels = []

    def open_(**values):
        lab = Experiment(heat)
        panels.append(Panel(lab, configurations := lab.combinations(values)))
        panels[-1].sweep(configurations)
        return panels[-1]

    yield open_
    for panel in panels:
        panel.close()


def cuda_listing(panel):
    panel.tabs.widget.selected_index = 3
    panel.tabs.stage.value = "spread: CUDA C"
    return panel.tabs.listing.value


def test_the_code_tab_shows_cuda_c_on_the_cpu(open_panel, needs_nvrtc, monkeypatch):
    panel = open_panel()
    assert "arch" not in panel.controls.sliders
    listing = cuda_listing(panel)
    assert "__global__" in listing and "sm_90" in listing and " registers, 0 bytes of shared" in listing

    monkeypatch.setattr(nvrtc, "_library", unavailable)
    listing = cuda_listing(open_panel())
    assert "__global__" in listing and "no such thing here" in listing


def test_the_other_sliders_stay_on_the_chosen_back_end(cuda, open_panel):
    ti.init(arch=ti.cpu)
    panel = open_panel(arch=["cuda"])
    panel.controls.sliders["block_dim"].value = "64"
    assert panel.experiment.results.arch.tolist() == ["cpu", "cuda", "cuda"]
    assert "__launch_bounds__(64)" in cuda_listing(panel)
