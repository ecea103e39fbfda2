"""Grade a folder of students' notebooks."""

import argparse
import csv
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labkit.exercises.lessons import Lesson
    from labkit.exercises.runner import Limits


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Runs each notebook below FOLDER against the course's own checks, and writes a CSV. "
        "This runs the students' code with your rights, so use an account with nothing to lose."
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", type=Path)
    add("-o", "--output", metavar="FILE", type=Path, default=Path("grades.csv"), help="default: grades.csv")
    add("--course", metavar="FOLDER", type=Path, help="your own lessons, in place of labkit's")
    add("--seconds", type=positive, default=300, help="the limit for each notebook; default: 300")
    add("--memory", metavar="GIB", type=positive, default=4, help="the limit for each notebook; default: 4")
    add("--prove", action="store_true", help="FOLDER holds lessons: show that their exercises can be done")


def run(given: argparse.Namespace) -> None:
    from labkit.exercises.handout import COURSE
    from labkit.exercises.lessons import Lesson, LessonError, find_notebooks
    from labkit.exercises.runner import Limits

    limits = Limits(given.seconds, given.memory * 2**30)
    course = given.folder if given.prove else given.course or COURSE
    for folder in (given.folder, course):
        if folder.is_file():
            sys.exit(f"labkit: {folder} is a file; give the folder that holds the notebooks")
        if not folder.is_dir():
            sys.exit(f"labkit: there is no folder {folder}")
        if not find_notebooks(folder):
            sys.exit(f"labkit: there are no notebooks in {folder}")
    try:
        lessons = [Lesson(path) for path in find_notebooks(course)]
        if given.prove:
            _prove(lessons, limits)
        else:
            _grade(given.folder, find_notebooks(given.folder), lessons, limits, given.output)
    except (LessonError, OSError) as error:
        sys.exit(f"labkit: {error}")


def _prove(lessons: "list[Lesson]", limits: "Limits") -> None:
    from labkit.exercises.proof import prove

    has_faults = False
    for lesson in lessons:
        faults = prove(lesson, limits)
        has_faults |= bool(faults)
        for line in faults or [f"proved {', '.join(lesson.checks) or 'that it runs'}"]:
            print(f"{lesson.path}: {line}", flush=True)
    if has_faults:
        sys.exit(1)


def _grade(folder: Path, paths: list[Path], lessons: "list[Lesson]", limits: "Limits", output: Path) -> None:
    from labkit.exercises.grading import Grade, grade

    if output.suffix.lower() != ".csv":
        sys.exit(f"labkit: the output's name must end in .csv, which {output} does not")
    if not output.parent.is_dir():
        sys.exit(f"labkit: there is no folder {output.parent} for the grades")
    # Excel needs the byte order mark to read UTF-8.
    with output.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file:
        notebooks = f"{len(paths)} notebook{'s' * (len(paths) != 1)}"
        print(f"Running the students' code in {notebooks}, with your rights.", flush=True)
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(Grade._fields)
        for path in paths:
            name = path.relative_to(folder).as_posix()
            rows = grade(path, name, lessons, limits)
            writer.writerows(row.for_spreadsheet() for row in rows)
            file.flush()
            score = f"{sum(row.points for row in rows)} of {len(rows)}" if rows[0].lesson else rows[0].status
            print(f"{name!r}: {score}", flush=True)
    print(f"The grades are in {output}.")
