"""`labkit diagnose --gpu`."""

import contextlib
import os
import re
import sys
import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import labkit as ti
from labkit import cli
from labkit.compiler.cuda import nvrtc
from labkit.diagnosis import steps, supervisor, warp_model
from labkit.diagnosis.comparison import MismatchError, against_cpu, difference, running_on
from labkit.diagnosis.outcome import Outcome, Step, attempt
from labkit.diagnosis.programs import arrays
from labkit.runtime import config

STEPS = steps.steps(steps.Sizes(cells=1024, side=64, launches=2))
ELSEWHERE = ("CuPy arrays", "PyTorch tensors", "warp model")
SLOW_TO_COMPILE = ("MPM", "FEM", "hash", "large blocks", "particles", "sorts and scans", "sparse stencil")


def run(name):
    return attempt(next(step for step in STEPS if step.name == name).run)


@pytest.mark.parametrize(
    "step",
    [step for step in STEPS if step.name not in ELSEWHERE + SLOW_TO_COMPILE],
    ids=lambda step: step.name,
)
def test_each_step_passes(cuda, step):
    outcome = attempt(step.run)
    assert outcome.status == "ok", outcome.details


def test_the_check_of_cupy_passes_with_emulated_arrays(emulator, monkeypatch):
    def asarray(values):
        array = emulator.new_array(values.shape, values.dtype)
        array.set(values)
        return array

    streams = SimpleNamespace(Stream=lambda non_blocking: contextlib.nullcontext())
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(asarray=asarray, cuda=streams))
    assert run("CuPy arrays") == Outcome("ok", "equal")


def test_the_check_of_torch_runs_on_the_cpu_and_is_skipped_without_cuda(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert arrays.torch_tensors(2)["DLPack"].tolist() == [4, 2]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert run("PyTorch tensors").status == "skipped"


def test_a_wrong_result_on_the_gpu_is_named(cuda):
    with pytest.raises(
        MismatchError, match=r"`x` differs in 1 of 2 values; at \[1\] it is 1 on the GPU, and 0"
    ):
        against_cpu(lambda: {"x": [5, int(config.current().on_gpu)]}, 0.5)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([np.nan], [1.0]),
        ([1.0], [np.nan]),
        ([1.0], [np.inf]),
        ([1.1], [1.0]),
        ([1.0], [1.0, 1.0]),
        ("a", "b"),
    ],
)
def test_no_difference_is_overlooked(found, expected):
    assert difference("x", expected, expected, 0) == 0
    with pytest.raises(MismatchError):
        difference("x", found, expected, 0.01)


def test_approximate_division_reaches_nvrtc(cuda, code_of):
    @ti.kernel
    def divide(a: ti.f32, b: ti.f32) -> ti.f32:
        return a / ti.sqrt(b)

    images = []
    for approximates in (False, True):
        with running_on("cuda", gpu_approximates=approximates):
            images.append(code_of(divide, 1, 2).cubin.image)
    assert len(images[1]) < len(images[0])


@pytest.mark.parametrize(("strided_sectors", "status"), [(37, "ok"), (50, "FAILED")])
def test_the_warp_model_is_compared_with_ncu(emulator, monkeypatch, strided_sectors, status):
    """Each of 32 warps also loads the status, which is one request of one sector."""
    counts = {"coalesced": (3, 9), "strided": (3, strided_sectors), "gathered": (4, 38)}
    rows = [
        f'"{number}","{kernel}_task0","{metric}","{32 * value * metric.endswith("ld.sum")}"'
        for number, (kernel, values) in enumerate([*counts.items()] * 2)
        for column, value in zip(("requests", "sectors"), values, strict=True)
        for metric in warp_model.ncu.METRICS[column]
    ]
    output = "\n".join(['"ID","Kernel Name","Metric Name","Metric Value"', *rows])
    monkeypatch.setattr(warp_model.ncu, "require_ncu", lambda: "ncu")
    monkeypatch.setattr(warp_model.ncu, "_output_of", lambda _: output)
    outcome = run("warp model")
    assert outcome.status == status and "coalesced 96 / 96 requests, 288 / 288 sectors" in outcome.summary


def test_without_ncu_the_comparison_is_skipped(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert run("warp model") == Outcome("skipped", "Nsight Compute's `ncu` is not on PATH")


def test_the_steps_go_on_after_a_hang_and_a_crash():
    planned = [
        Step("", "fine", partial(str, "good")),
        Step("", "hang", partial(time.sleep, 600), most_seconds=0.1),
        Step("", "crash", partial(os._exit, 3)),
        Step("", "error", partial(int, "x"), essential=True),
        Step("", "last", str),
    ]
    assert [outcome[:2] for outcome in supervisor.run_steps(planned, 300)] == [
        ("ok", "good"),
        ("FAILED", "it was stopped after 0 s"),
        ("FAILED", "its process ended with the code 3"),
        ("FAILED", "ValueError: invalid literal for int() with base 10: 'x'"),
        ("not run", "`error` failed"),
    ]
    assert {outcome.summary for outcome in supervisor.run_steps(planned, 0)} == {"the time was up"}


def test_an_interrupted_diagnosis_leaves_a_report_of_what_has_run(tmp_path, monkeypatch, needs_nvrtc):
    def outcomes(*_):
        yield Outcome("ok", "a GPU")
        yield attempt(partial(int, "x"))
        raise KeyboardInterrupt

    monkeypatch.setattr(supervisor, "run_steps", outcomes)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        cli.main(["diagnose", "--gpu"])
    report = (tmp_path / "labkit-gpu-report.txt").read_text()
    assert f"1 ok, 1 FAILED, {len(STEPS) - 2} not run" in report and nvrtc.version() in report
    assert (
        re.search(r"FAILED +integers +ValueError", report) and "Why `integers` failed\n  Traceback" in report
    )


def test_a_report_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    with pytest.raises(SystemExit, match="cannot write"):
        cli.main(["diagnose", "--gpu", "--report", str(tmp_path / "missing" / "report")])
    with pytest.raises(SystemExit, match="--report needs --gpu"):
        cli.main(["diagnose", "--report", "report"])
