import csv
import os

import pytest

from labkit import cli
from tests.exercises.notebook_files import CHECK, SOLUTION, START, cell, exercise, write

runner = pytest.importorskip("labkit.exercises.runner")


def test_a_class_is_graded_by_the_courses_checks(tmp_path):
    course, handed_in, output = tmp_path / "course", tmp_path / "in", tmp_path / "grades.csv"
    write(course / "one.ipynb", *(each for name in "abcde" for each in exercise(name)))
    write(
        handed_in / "=1+1.ipynb",
        cell("1 / 0"),
        cell(SOLUTION, "exercise:a"),  # Its check is deleted.
        cell(START, "exercise:b"),
        cell(CHECK.replace("2 * x", "x"), "check:b"),
        cell("def double(x) return x", "exercise:e"),
        cell("import os; os._exit(1)", "exercise:d"),
    )
    (handed_in / "007.ipynb").write_text('{"cells": [1]}')
    write(handed_in / "zoë" / "notes.ipynb", cell("1"))
    write(handed_in / ".ipynb_checkpoints" / "one.ipynb")

    cli.main(["grade", str(handed_in), "--course", str(course), "-o", str(output)])

    with output.open(encoding="utf-8-sig", newline="") as file:
        grades = list(csv.DictReader(file))
    rows = [(it["notebook"], it["exercise"], it["points"], it["status"]) for it in grades]
    assert rows == [
        ("007.ipynb", "", "0", "unreadable"),
        ("'=1+1.ipynb", "a", "1", "passed"),
        ("'=1+1.ipynb", "b", "0", "wrong"),
        ("'=1+1.ipynb", "c", "0", "missing"),
        ("'=1+1.ipynb", "d", "0", "crashed"),
        ("'=1+1.ipynb", "e", "0", "error"),
        ("zoë/notes.ipynb", "", "0", "no exercises"),
    ]
    assert grades[5]["message"].startswith("The exercise's cell raised SyntaxError")


def test_the_proof_finds_each_kind_of_fault(tmp_path, capsys):
    write(
        tmp_path / "one.ipynb",
        *exercise("sound"),
        *exercise("given_away", start=SOLUTION),
        *exercise("unsolved", solution=START),
        cell("from labkit.exercises import expect; expect(False)"),
    )

    with pytest.raises(SystemExit, match="1"):
        cli.main(["grade", "--prove", str(tmp_path)])

    report = capsys.readouterr().out
    assert "sound" not in report
    assert "given_away: the starting code passes" in report and "unsolved: the solution fails" in report
    assert "The lesson expects another result" in report


@pytest.mark.parametrize(
    ("source", "limits", "status"),
    [
        ("while True: print('again')", {"seconds": 0.3}, "out of time"),
        ("x = b'x' * 2**28; __import__('time').sleep(600)", {"memory_bytes": 2**28}, "out of memory"),
    ],
)
def test_a_limit_stops_the_kernel(tmp_path, source, limits, status):
    with (
        pytest.raises(runner.Stopped) as stopped,
        runner.running(tmp_path, os.environ, runner.Limits(**limits)) as started,
    ):
        started.run(source)

    assert stopped.value.status == status


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no folder nowhere"),
        (["empty"], "no notebooks in empty"),
        (["one.ipynb"], "is a file"),
        ([".", "-o", "nowhere/grades.csv"], "no folder nowhere for the grades"),
        ([".", "-o", "one.ipynb"], "must end in .csv"),
        ([".", "--seconds=0"], "2"),
    ],
)
def test_bad_arguments_are_short_errors(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "one.ipynb")
    (tmp_path / "empty").mkdir()

    with pytest.raises(SystemExit, match=message):
        cli.main(["grade", *arguments])
