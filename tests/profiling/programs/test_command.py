"""`labkit profile`, from its words to its report, files and exit status."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from labkit import cli
from labkit.gui.gui import GUI
from labkit.lang.kernels.kernel import Kernel
from labkit.profiling.counters import simulation
from labkit.profiling.programs import model
from labkit.profiling.times import line_times, sampler
from labkit.runtime import config

ROOT = Path(__file__).parents[3]


@pytest.fixture
def profile(capsys):
    def profile(*words):
        status = 0
        try:
            cli.main(["profile", *words])
        except SystemExit as exit_:
            status = exit_.code
        return status, *capsys.readouterr()

    return profile


def lines():
    return json.loads(Path("lines.json").read_text())["lines"]


def test_a_program_with_a_gui_loop_and_no_display(write, profile):
    write()
    before = Kernel.__call__, GUI.show, sys.modules.get("taichi"), sys.argv, list(sys.path), config.current()
    status, out, _ = profile("main.py", "--frames", "5", "--json", "lines.json", "--html=page.html")

    assert status == 0 and "stopped after 5 frames" in out
    assert "spread: 15 launches" in out and "heat.py:20" in out and "why: " in out
    assert all(list(row) == ["kernel", *line_times.COLUMNS] for row in lines())
    assert {row["kernel"] for row in lines()} == {"start", "spread", "advance", None}
    others = {row["code"]: row["time_ms"] for row in lines() if row["kernel"] is None}
    assert others.keys() == {"(Python)", "(drawing)", "(compiling)"} and min(others.values()) > 0
    assert sum(row["share"] for row in lines()) == pytest.approx(1)
    assert "<b>spread</b>" in Path("page.html").read_text()
    assert not Path("frames").exists() and "heat" not in sys.modules
    assert before == (
        Kernel.__call__,
        GUI.show,
        sys.modules.get("taichi"),
        sys.argv,
        sys.path,
        config.current(),
    )


@pytest.mark.parametrize(("shown", "end"), [(True, "show()"), (False, "save_image('frame.png')")])
def test_the_frames_of_a_ui_window_are_counted_and_its_kernels_are_drawing(shown, end, write, profile):
    write(f"""
        import taichi as ti, heat
        plate, window = heat.Plate(), ti.ui.Window("heat", (16, 16), show_window={shown})
        while window.running:
            plate.step()
            window.get_canvas().set_image(plate.u)
            window.{end}
    """)
    status, out, _ = profile("main.py", "--frames", "3", "--json", "lines.json")

    assert status == 0 and "stopped after 3 frames" in out and "spread: 3 launches" in out
    assert {row["kernel"] for row in lines()} == {"spread", "advance", None}
    assert not Path("frames").exists()


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("--frames 1 main.py a --size 3", ["a", "--size", "3"]),
        (
            "main.py --size 3 --frames=1 -o out --frame 2 -h",
            ["--size", "3", "-o", "out", "--frame", "2", "-h"],
        ),
        ("main.py --frames 1 -- --frames 7 -- x", ["--frames", "7", "--", "x"]),
    ],
)
def test_whose_options_are_whose(words, arguments, write, profile):
    write()
    _, out, _ = profile(*words.split())

    assert f"arguments {arguments}" in out and "after 1 frame and" in out


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "give the script"),
        ("absent.py", "no file 'absent.py'"),
        ("main.py --frames 0", "positive"),
        ("main.py --seconds nan", "positive"),
        ("main.py --frames", "expected one argument"),
        ("main.py --budget 3", "needs --tune"),
        ("main.py --html absent/page.html", "cannot write"),
        ("--json main.py main.py", "the script itself"),
    ],
)
def test_a_wrong_request_runs_nothing(words, complaint, write, profile):
    write()
    status, out, _ = profile(*words.split())

    assert complaint in status and not out


@pytest.mark.parametrize(
    ("statement", "status", "ending"),
    [
        ("1 / 0", 1, "raised ZeroDivisionError"),
        ("sys.exit(7)", 7, "exited with status 7"),
        ("sys.exit()", 0, "finished"),
        ("__import__('signal').raise_signal(2)", 130, "was interrupted"),
    ],
)
def test_a_program_that_ends_early_gets_its_report(statement, status, ending, write, profile):
    write(after_each_frame=f"if gui.frame == 3: {statement}")
    found, out, err = profile("main.py", "--frames=9")

    assert found == status and f"{ending} after 3 frames" in out and "spread: 9 launches" in out
    assert ("1 / 0" in err) == (status == 1) and "labkit/" not in err


def test_the_processes_that_a_script_starts_get_labkit_too(write, profile):
    write("""
        import multiprocessing, pathlib, taichi

        def note_name():
            pathlib.Path("name").write_text(taichi.__name__)

        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=note_name)
            child.start()
            child.join()
    """)

    assert profile("main.py")[0] == 0 and Path("name").read_text() == "labkit"


def test_a_script_that_does_not_parse(write, profile):
    write("def f(:\n")
    status, out, err = profile("main.py")

    assert status == 1 and "SyntaxError" in err and "raised SyntaxError" in out


@pytest.mark.parametrize("show", ["pass", "gui.show()"])
def test_seconds_stop_an_endless_program_that_catches_its_errors(show, write, profile):
    write(f"""
        import taichi as ti, heat
        plate, gui = heat.Plate(), ti.GUI("heat", 8)
        while True:
            try:
                plate.step()
                {show}
            except Exception:
                pass
    """)
    status, out, _ = profile("main.py", "--seconds", "0.2")

    assert status == 0 and "was stopped" in out


def test_the_users_text_stays_text_in_the_page(write, profile):
    write("""
        import taichi as ti
        x = ti.field(ti.f32, 4096)
        @ti.kernel
        def fill():
            for i in x:  # <script>alert(1)</script>
                x[i] = i
        for _ in range(50):
            fill()
    """)
    profile("main.py", "--html", "page.html")

    assert "&lt;script&gt;" in (page := Path("page.html").read_text()) and "<script" not in page


def test_without_sampling_lines_are_modelled(write, profile, monkeypatch):
    monkeypatch.setattr(sampler, "open_event", lambda *_: None)
    write()
    _, out, _ = profile("main.py", "--frames=2", "--json=lines.json")

    assert "modelled and not sampled" in out
    assert {row["time_source"] for row in lines() if row["kernel"] == "spread"} == {"modelled"}
    assert any(row["code"].startswith("self.flux[i, j] +=") for row in lines())


def test_on_cuda_kernels_are_timed_and_lines_are_modelled(write, profile, cuda):
    path = write()
    path.write_text(path.read_text().replace("ti.cpu", "ti.cuda"))
    _, out, _ = profile("main.py", "--frames=2", "--json=lines.json")

    assert "On CUDA" in out
    assert {row["time_source"] for row in lines() if row["kernel"] == "spread"} == {"modelled"}
    assert [row["time_source"] for row in lines() if row["kernel"] == "start"] == ["timed"]


def test_a_long_simulation_is_given_up(write, profile, monkeypatch):
    monkeypatch.setattr(model, "MOST_SECONDS", 0)
    monkeypatch.setattr(simulation, "_SECONDS_BETWEEN_REPORTS", 0)
    write()
    status, out, _ = profile("main.py", "--frames=2")

    assert status == 0 and "given up after 0 s" in out and "spread: 6 launches" in out


@pytest.mark.skipif(not shutil.which("patch"), reason="needs `patch` on PATH")
def test_the_printed_patch_applies_and_keeps_the_results(write, profile, monkeypatch):
    """The search's verdicts rest on times, so this one prints the patch for a fixed winner."""
    from labkit.profiling.tuning import tuner

    def choose_winner(lab, start, finalists):
        winner = lab.measure({"layout": "plate.u=soa"})
        assert winner.may_win
        return winner, lab.perform(tuner._confirm, winner.pinned, winner.changes)[-1]

    def result():
        return next(
            line for line in profile("main.py", "--frames=3")[1].splitlines() if line.startswith("sum")
        )

    monkeypatch.setattr(tuner, "_choose_winner", choose_winner)
    write(after_each_frame="if gui.frame == 2: print('sum', plate.u.to_numpy().sum())")
    before = result()
    status, out, _ = profile("main.py", "--frames=2", "--tune", "--budget=0.5", "--patch=tuned.patch")
    subprocess.run(["patch", "-p1"], input=out, text=True, check=True)

    assert status == 0 and out.endswith(Path("tuned.patch").read_text())
    assert "layout=ti.Layout.SOA" in Path("heat.py").read_text() and result() == before


@pytest.mark.parametrize("name", ["lattice_boltzmann", "mpm", "particle_fluid"])
def test_the_programs_of_the_benchmark(name, write, profile):
    script = ROOT / "benchmarks" / "programs" / name / "main.py"
    status, out, _ = profile(str(script), "--size=16", "--frames=2")

    assert status == 0 and "stopped after 2 frames" in out and "why: " in out
