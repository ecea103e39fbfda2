import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from labkit import cli
from labkit.cli import lab
from labkit.exercises.handout import copy_course


@pytest.fixture
def started(monkeypatch, tmp_path):
    """The folder and command line with which JupyterLab would have started."""
    if version("ipywidgets").startswith("7."):
        pytest.skip("`labkit lab` refuses ipywidgets 7")
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lab, "hand_over_to_python", lambda words, _: calls.append((os.getcwd(), words)))
    return calls


def test_lab_copies_the_course_and_starts_jupyterlab_there(started, tmp_path):
    cli.main(["lab", "my course", "--port=8890"])

    ((folder, arguments),) = started
    assert os.path.samefile(folder, tmp_path / "my course")
    assert arguments[-3:-1] == ["jupyterlab", "--port=8890"]
    assert {path.name for path in (tmp_path / "my course").iterdir()} >= {"00_start", "02_snode_layouts"}
    assert not (tmp_path / "my course" / "conftest.py").exists()


def test_only_the_first_start_opens_the_first_notebook(started, tmp_path):
    cli.main(["lab", str(tmp_path)])
    cli.main(["lab", str(tmp_path)])

    (_, first), (_, second) = started
    assert (tmp_path / first[-1].removeprefix("--LabApp.default_url=/lab/tree/")).is_file()
    assert second[-1] == "jupyterlab"


def test_a_second_copy_overwrites_nothing_and_fills_the_gaps(tmp_path):
    edited, deleted, *_ = copy_course(tmp_path)
    edited.write_text("my work")
    deleted.unlink()

    assert copy_course(tmp_path) == [deleted]
    assert edited.read_text() == "my work"


def test_a_folder_that_cannot_be_made_is_a_short_error(started, tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(SystemExit, match="cannot copy the course"):
        cli.main(["lab", "taken"])
    assert not started


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("labkit", "pandas matplotlib IPython"), ("labkit.profiling", "IPython ipywidgets matplotlib")],
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, {module}; print(*sorted(set({heavy.split()}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60).strip() == ""
