import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import labkit as ti
from labkit import cli
from labkit.cli.example import summaries
from labkit.examples import julia

SCRIPT = """
import multiprocessing, sys
import taichi as ti
import taichi.math as tm
import taichi.tools.video
from taichi.math import vec2
from taichi.tools.image import imwrite
from taichi.lang.matrix import Matrix
from taichi.ui import Window
from taichi.ui.utils import euler_to_vec
from helper import length

def name_in_child():
    print(ti.__name__, flush=True)

if __name__ == "__main__":
    assert tm is ti.math and imwrite is ti.imwrite and Matrix is ti.Matrix
    assert Window is ti.ui.Window and euler_to_vec is ti.ui.utils.euler_to_vec
    assert taichi.tools.video.VideoManager is ti.tools.VideoManager
    child = multiprocessing.get_context("spawn").Process(target=name_in_child)
    child.start()
    child.join()
    print(length(vec2(3, 4)), sys.argv[1:])
    try:
        import taichi.aot
    except ImportError as error:
        print(error)
    sys.exit(7)
"""
HELPER = """
import taichi as ti

@ti.kernel
def length(v: ti.math.vec2) -> float:
    return v.norm()
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frames():
    for number in (1, 2, 10):
        ti.imwrite(np.full((16, 16), 20 * number, np.uint8), f"frame{number}.png")


def test_run_stands_in_for_taichi_in_a_script_its_modules_and_its_children():
    Path("project").mkdir()
    Path("project/script.py").write_text(SCRIPT)
    Path("project/helper.py").write_text(HELPER)
    command = [sys.executable, "-m", "labkit", "run", "project/script.py", "--", "-h", "--size=3", "a b"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert done.returncode == 7, done.stderr
    child, result, refusal = done.stdout.splitlines()
    assert (child, result) == ("labkit", "5.0 ['--', '-h', '--size=3', 'a b']")
    assert "leaves out graphs and AOT" in refusal


def test_example_lists_and_prints(capsys):
    cli.main(["example"])
    assert julia.__doc__ in capsys.readouterr().out
    assert all(summaries().values())
    cli.main(["example", "julia", "--print"])
    assert capsys.readouterr().out == Path(julia.__file__).read_text()
    with pytest.raises(SystemExit, match=r"no example `jolia`.*julia"):
        cli.main(["example", "jolia"])


@pytest.mark.skipif(sys.platform != "linux", reason="only X11 can lack a display")
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("name", ["cloth", "julia", "mpm", "nbody", "solar_system", "stable_fluids"])
def test_example_runs_and_moves(name, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("LABKIT_FRAMES", "2")
    monkeypatch.setattr(sys, "argv", [])
    cli.main(["example", name])
    first, second = map(ti.imread, Path("frames").glob("*/*.png"))
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("given", [[], ["."], ["frame1.png", "frame10.png", "frame2.png"]])
def test_video_joins_frames_by_number(frames, given):
    cli.main(["video", *given, "-f", "5"])
    facts, *pictures = imageio_ffmpeg.read_frames("video.mp4")
    assert facts["fps"] == 5
    assert [picture[0] for picture in pictures] == pytest.approx([20, 40, 200], abs=3)


def test_gif_takes_frames_or_a_video(frames):
    cli.main(["gif"])
    cli.main(["video", "-o", "./-a:clip"])
    cli.main(["gif", "--input=-a:clip.mp4"])
    for name in ("video.gif", "-a:clip.gif"):
        shades = [frame.convert("L").getpixel((0, 0)) for frame in ImageSequence.Iterator(Image.open(name))]
        assert shades == pytest.approx([20, 40, 200], abs=3)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("video", "video.mp4 exists"),
        ("video -o video.mp4 frame1.png missing.png", "missing.png"),
        ("video -o video.mp4 frame1.png other/small.png", r"small.png has size \(2, 2\)"),
        ("video -o video.mp4 -f 0", "frame rate"),
        ("video -o video.unknown", "cannot write video.unknown"),
        ("video -o nowhere/video.mp4", "no folder"),
        ("gif -i video.mp4", "cannot write video.gif"),
        ("gif other/empty", "no frames"),
    ],
)
def test_a_failure_is_a_short_error_and_changes_no_file(frames, words, problem):
    Path("video.mp4").write_text("precious")
    Path("other/empty").mkdir(parents=True)
    ti.imwrite(np.zeros((2, 2)), "other/small.png")
    before = set(Path().iterdir())
    with pytest.raises(SystemExit, match=problem):
        cli.main(words.split())
    assert Path("video.mp4").read_text() == "precious" and set(Path().iterdir()) == before


def test_diagnose_reports_each_part_or_why_it_is_missing(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    cli.main(["diagnose"])
    report = dict(map(str.strip, line.split(":", 1)) for line in capsys.readouterr().out.splitlines())
    assert report.keys() >= {"CPU", "Cache model", "CPU counters", "GPU"}
    assert report["CPU kernel"] == "compiles and runs" and report["Vectors"].endswith("bits")
    assert report["GPU counters"] == "not available: Nsight Compute's `ncu` is not on PATH"
