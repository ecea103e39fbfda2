"""`%tiprofile`, `%tirun`, and `%%tikernel --taichi`."""

import sys
import types
from pathlib import Path

import pytest
from IPython.core.error import UsageError

from labkit.runtime import config


def test_a_frame_gets_the_panel_and_its_sliders(write, notebook, capsys):
    write()
    settings = config.current()
    notebook.run("%tiprofile main.py --frames 2 -o lab")
    lab, sliders = notebook.names["lab"], notebook.panel().controls.sliders

    assert "spread: 6 launches" in capsys.readouterr().out
    assert config.current() is settings and "plate" not in notebook.names
    assert not any(sliders[name].disabled for name in ("layout", "block_dim"))
    sliders["layout"].value = "plate.u=soa"
    sliders["layout"].value = "*=blocked:8"
    lab.run(layout={"flux": "column_major"}, tile=8)
    lab.run(layout="soa")
    results = lab.results
    assert set(results.layout) == {"as_written", "plate.u=soa", "*=blocked:8", "flux=column_major", "*=soa"}
    assert (
        results.matches.all() and results.why.notna().all() and set(results.kernel) == {"spread", "advance"}
    )


def test_an_edited_module_is_read_again_and_the_notebooks_own_stays(write, notebook, tmp_path, monkeypatch):
    write()
    monkeypatch.syspath_prepend(tmp_path)
    notebook.run("%%tikernel --taichi\nimport heat\nheat.Plate().step()")
    ours = sys.modules["heat"]
    (tmp_path / "heat.py").write_text((tmp_path / "heat.py").read_text().replace("spread", "diffuse"))
    notebook.run("%tiprofile --frames 2 -o lab main.py")

    assert set(notebook.names["lab"].results.kernel) == {"diffuse", "advance"}
    assert sys.modules.pop("heat") is ours


def test_a_program_that_raises_leaves_its_report_and_its_frame(write, notebook, capsys):
    write(after_each_frame="if gui.frame == 2: 1 / 0")
    with pytest.raises(ZeroDivisionError):
        notebook.run("%tiprofile main.py -o lab")

    assert "raised ZeroDivisionError after 2 frames" in capsys.readouterr().out
    assert notebook.names["lab"].results.error.isna().all()


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("main.py -o 1x", "not a Python name"),
        ("absent.py", "no file"),
        ("'main.py", "quotation"),
        ("heat.py", "launched no kernel"),
        ("main.py --frames 2 --outputs nothing", "'nothing' is no result"),
    ],
)
def test_a_wrong_line(line, complaint, write, notebook):
    write()
    with pytest.raises(UsageError, match=complaint):
        notebook.run(f"%tiprofile {line}")


def test_a_cells_modules_import_labkit_as_taichi_in_every_run(write, notebook, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "taichi", real := types.ModuleType("taichi"))
    cell = "import heat, taichi.math\nplate = heat.Plate()\nplate.start()\nplate.step()"
    lab = notebook.lab("--taichi --layout soa", cell)

    assert lab.run(block_dim=64).matches.all()
    assert sys.modules.pop("heat").ti is notebook.names["ti"]
    assert sys.modules["taichi"] is real and "taichi.math" not in sys.modules


def test_a_frame_on_cuda(write, notebook, cuda):
    path = write()
    path.write_text(path.read_text().replace("ti.cpu", "ti.cuda"))
    notebook.run("%tiprofile main.py --frames 2 -o lab")
    rows = notebook.names["lab"].run(layout="plate.u=soa")

    assert rows.matches.all() and set(rows.arch) == {"cuda"}


def test_tirun_runs_a_project_with_its_arguments_and_reads_its_modules_anew(
    write, notebook, tmp_path, capsys
):
    write(after_each_frame="if gui.frame == 2: print('cells', heat.n); sys.exit()")
    settings, taichi = config.current(), sys.modules.get("taichi")
    notebook.run("%tirun main.py --size 'a b'")
    (tmp_path / "heat.py").write_text((tmp_path / "heat.py").read_text().replace("n = 32", "n = 8"))
    notebook.run("%tirun main.py")

    assert capsys.readouterr().out == "arguments ['--size', 'a b']\ncells 32\narguments []\ncells 8\n"
    assert config.current() is settings and sys.modules.get("taichi") is taichi and "heat" not in sys.modules


@pytest.mark.parametrize(
    ("line", "source", "error", "complaint"),
    [
        ("", "", UsageError, "usage"),
        ("absent.py", "", UsageError, "no file"),
        ("'main.py", "", UsageError, "quotation"),
        ("main.py", "1 / 0", ZeroDivisionError, "zero"),
        ("main.py", "raise SystemExit('no scene')", SystemExit, "no scene"),
    ],
)
def test_tirun_passes_on_what_is_wrong(line, source, error, complaint, write, notebook):
    write(source)
    with pytest.raises(error, match=complaint):
        notebook.shell.run_line_magic("tirun", line)


@pytest.mark.parametrize(("on_windows", "arguments"), [(True, ["out\\", "a\\b c"]), (False, ["out a\\b c"])])
def test_a_backslash_is_no_escape_on_windows(on_windows, arguments, write, notebook, monkeypatch, capsys):
    monkeypatch.setattr("labkit.magic._BACKSLASH_IS_SEPARATOR", on_windows)
    write("import sys\nprint(sys.argv[1:])")
    notebook.run(r"%tirun main.py out\ 'a\b c'")
    assert capsys.readouterr().out == f"{arguments}\n"


def test_scripts_are_found_by_this_systems_own_paths(write, notebook, tmp_path, capsys):
    write("print('found')")
    notebook.run(f"%tirun {Path('..', tmp_path.name, 'main.py')}")
    assert capsys.readouterr().out == "found\n"
