"""Runs students' notebooks against the course's checks."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from labkit.exercises.checks import Verdict
from labkit.exercises.lessons import Cell, Lesson, LessonError, read_notebook, source_of, tag_of
from labkit.exercises.runner import Limits, Stopped, running

_MOST_CHARACTERS = 500


class Grade(NamedTuple):
    """A row of the CSV."""

    notebook: str
    lesson: str
    exercise: str
    points: int
    status: str
    message: str

    def for_spreadsheet(self) -> list[str | int]:
        return [_as_text(value) if isinstance(value, str) else value for value in self]


class _Source(NamedTuple):
    """A cell to run, with the role and the exercise's name from its tag."""

    text: str
    role: str
    name: str


def grade(path: Path, name: str, lessons: Sequence[Lesson], limits: Limits) -> list[Grade]:
    """A row for each exercise of the notebook's lesson, or one row that says why there is none."""
    try:
        cells = [cell for cell in read_notebook(path)["cells"] if cell["cell_type"] == "code"]
    except LessonError as error:
        return [Grade(name, "", "", 0, "unreadable", str(error))]
    lesson = _lesson_of(path, cells, lessons)
    if lesson is None:
        return [Grade(name, "", "", 0, "no exercises", "No cell has the tag of an exercise of the course.")]
    verdicts = dict.fromkeys(lesson.checks, Verdict("missing", "No cell has this exercise's tag."))
    verdicts |= _run(path.parent, list(_with_checks(cells, lesson)), limits)
    return [
        Grade(
            name,
            lesson.path.name,
            exercise,
            int(it.status == "passed"),
            it.status,
            it.message[:_MOST_CHARACTERS],
        )
        for exercise, it in verdicts.items()
    ]


def _lesson_of(path: Path, cells: Sequence[Cell], lessons: Sequence[Lesson]) -> Lesson | None:
    """The lesson that shares most exercises with the notebook. Its file's name breaks a tie."""
    names = {tag_of(cell)[1] for cell in cells}

    def likeness(lesson: Lesson) -> tuple[int, bool]:
        return len(names & lesson.checks.keys()), lesson.path.stem in path.stem

    return max((each for each in lessons if each.checks and any(likeness(each))), key=likeness, default=None)


def _with_checks(cells: Sequence[Cell], lesson: Lesson) -> Iterator[_Source]:
    """The sources to run. The course's check runs once, at the last cell that has the exercise's name."""
    last = {tag_of(cell)[1]: at for at, cell in enumerate(cells)}
    for at, cell in enumerate(cells):
        role, name = tag_of(cell)
        if role != "check":
            yield _Source(source_of(cell), role, name)
        if name in lesson.checks and last[name] == at:
            yield _Source("from labkit.exercises import check", "", "")
            yield _Source(source_of(lesson.checks[name]), "check", name)


def _run(folder: Path, sources: Sequence[_Source], limits: Limits) -> dict[str, Verdict]:
    verdicts: dict[str, Verdict] = {}
    raised: dict[str, str] = {}
    names = [each.name for each in sources if each.role == "check"]
    if not names:
        return verdicts
    try:
        with running(folder, {**os.environ, "LABKIT_SMALL": "1"}, limits) as runner:
            for text, role, name in sources:
                error, verdict = runner.run(text)
                if role == "exercise" and error:
                    raised[name] = error
                if role == "check":
                    verdict = verdict or Verdict("error", error or "The check gave no verdict.")
                    if name in raised and verdict.status != "passed":  # The check saw only its effects.
                        verdict = Verdict("error", f"The exercise's cell raised {raised[name]}")
                    verdicts[name] = verdict
                if len(verdicts) == len(names):
                    break
    except Stopped as stopped:
        return dict.fromkeys(names, Verdict(stopped.status, str(stopped))) | verdicts
    return verdicts


def _as_text(value: str) -> str:
    """A spreadsheet takes `=1+1` for a formula and `007` for a number, unless an apostrophe comes first."""
    line = " ".join(value.splitlines())
    is_file_name = line[:1].isdigit() and line.endswith(".ipynb")
    return line if not line or line[0].isalpha() or line[0] == "`" or is_file_name else f"'{line}"
