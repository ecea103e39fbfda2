import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from labkit import bench, cli
from labkit.bench.programs import convolution, fem
from labkit.bench.report import Findings, Report, Row
from labkit.compiler.cuda.nvrtc import CudaUnavailableError
from labkit.runtime.cuda import stream


def small_frame(name):
    report = bench.run(name, small=True)
    assert report.passed, report
    assert report.frame.passed.notna().any() and np.isfinite(report.frame.ours).all()
    return report.frame.set_index(["quantity", "case"]).sort_index()


def test_mpm_covers_layouts_orders_and_block_local_storage():
    frame = small_frame("mpm")
    assert len(frame.loc["2D: step, ms"]) == len(frame.loc["2D: block-local storage, ms"]) == 4
    assert len(frame.loc["2D: relative error"]) == 2


def test_fem_has_the_whole_ablation_table():
    frame = small_frame("fem")
    assert sorted(frame.loc["time, ms"].published) == [17.0, 17.2, 22.7, 73.4, 83.5, 85.5, 136.0, 182.2]
    assert frame.published["slowdown", "no access lowering"] == pytest.approx(10.6, abs=0.05)


def test_on_cuda_fem_has_the_figures_of_a_gpu(cuda, monkeypatch):
    monkeypatch.setattr(fem, "ABLATIONS", {case: fem.ABLATIONS[case] for case in ("all on", "one thread")})
    assert small_frame("fem").loc["time, ms"].published.to_dict() == {"all on": 2.11}


def test_multigrid_iterations_barely_grow_where_plain_ones_double():
    iterations = small_frame("mgpcg").ours
    assert iterations["iterations of plain CG", "32^3"] > 1.7 * iterations["iterations of plain CG", "16^3"]
    assert iterations["iterations with multigrid"].max() <= 7


def test_path_tracer_draws_the_mpm_scene():
    report = bench.run("path_tracer", small=True)
    assert report.passed, report
    redness = np.asarray(report.image, int) @ (1, 0, -1)
    assert redness.max() > 20 and redness.min() < -20, "jelly and water"


def test_the_command_prints_the_frame_and_writes_it_with_a_chart(tmp_path, capsys):
    cli.main(["bench", "convolution", "--small", "--out", str(tmp_path / "new")])
    assert "against a dense convolution" in capsys.readouterr().out
    frame = pd.read_csv(tmp_path / "new" / "convolution-cpu.csv")
    assert set(frame.published.dropna()) == {13} and (frame.quantity == "time, ms").sum() == 5
    with Image.open(tmp_path / "new" / "convolution-cpu.png") as chart:
        assert len(chart.getcolors()) > 4


@pytest.mark.parametrize("error", [2.0, np.nan])
def test_a_failed_check_is_shown_and_fails_the_command(error, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(convolution, "measure", lambda _: Findings("", [Row("error", "a", error, limit=1)]))
    with pytest.raises(SystemExit, match="a check failed"):
        cli.main(["bench", "convolution", "--out", str(tmp_path)])
    assert "NO" in capsys.readouterr().out


def test_the_picture_is_saved_with_y_up(tmp_path):
    image = np.zeros((3, 2, 3))
    image[0, 1] = 1
    *_, path = Report.of("a", Findings("", [Row("time", "b", 1)], image)).save(tmp_path)
    with Image.open(path) as saved:
        assert saved.size == (3, 2) and saved.getpixel((0, 0)) == (255, 255, 255)


def test_a_missing_gpu_or_benchmark_is_named(monkeypatch):
    def no_gpu():
        raise CudaUnavailableError("there is no driver")

    monkeypatch.setattr(stream, "current", no_gpu)
    with pytest.raises(SystemExit, match="CUDA cannot be used: there is no driver"):
        cli.main(["bench", "fem", "--arch", "cuda"])
    with pytest.raises(ValueError, match="choose from: convolution, fem"):
        bench.run("femm")


def test_listing_the_benchmarks_loads_none():
    code = "import sys, labkit.cli.bench; assert not {'pandas', 'scipy', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
