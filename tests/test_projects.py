"""The Taichi projects in benchmarks/projects/ run unchanged."""

from pathlib import Path

import numpy as np
import pytest

from labkit.profiling.programs.script import run_script

PROJECTS = Path(__file__).parents[1] / "benchmarks" / "projects"
SIZES = {"cloth": 8, "implicit_fem": 1, "path_tracer": 16, "sph": 8, "splatting": 16}


@pytest.mark.parametrize("name", sorted(path.parent.name for path in PROJECTS.glob("*/main.py")))
def test_a_project_shows_its_frames_and_saves_its_results(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TI_GUI_SHOW", "0")
    monkeypatch.setenv("TI_ARCH", "x64")
    run_script(PROJECTS / name / "main.py", [f"--size={SIZES[name]}", "--length=2", "--save=results.npy"])

    results = np.load("results.npy")
    assert "ms per frame" in capsys.readouterr().out
    assert np.isfinite(results).all() and results.std() > 0.01
