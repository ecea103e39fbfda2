"""Makes the students' copy of a course."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from labkit.exercises.lessons import Lesson, is_hidden, source_of

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the course and the manual inside the package; a clone has them beside the package.
_IS_WHEEL = (_PACKAGE / "course").is_dir()
COURSE = _PACKAGE / "course" if _IS_WHEEL else _PACKAGE.parent / "notebooks"
MANUAL = (_PACKAGE if _IS_WHEEL else _PACKAGE.parent) / "docs"


def copy_course(folder: Path, course: Path = COURSE, *, solutions: bool = False) -> list[Path]:
    """Copy the files of the course and of the manual that `folder` lacks, and list them.

    With `solutions`, each lesson that has exercises gets a twin, `NAME_solutions.ipynb`.
    """
    if not course.is_dir():
        raise NotADirectoryError(f"there is no folder {course}")
    if folder.resolve() == course.resolve():  # Its author has opened it.
        return []
    if folder.resolve().is_relative_to(course.resolve()):
        raise OSError("that is inside the course itself, which has the solutions")
    copied = []
    for relative, content in dict(_files(course, solutions)).items():
        if not os.path.lexists(target := folder / relative):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            copied.append(target)
    return copied


def _files(course: Path, solutions: bool) -> Iterator[tuple[Path, bytes]]:
    for source in sorted(MANUAL.glob("*.*")):
        yield Path("docs", source.name), source.read_bytes()
    for source in sorted(course.rglob("*")):
        relative = source.relative_to(course)
        is_withheld = "solutions" in relative.parts[:-1] and not solutions
        if not source.is_file() or is_hidden(relative) or is_withheld or source.name == "conftest.py":
            continue
        if source.suffix != ".ipynb":
            yield relative, source.read_bytes()
            continue
        lesson = Lesson(source)
        yield relative, _serialized(lesson.for_students(), relative)
        if solutions and lesson.checks:
            twin = relative.with_stem(f"{relative.stem}_solutions")
            yield twin, _serialized(lesson.with_solutions(), relative)


def _serialized(notebook: dict[str, Any], relative: Path) -> bytes:
    """The manual lies beside the course in a clone, and inside it in a copy, so its links change."""
    up = "../" * (len(relative.parts) - 1)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            text = re.sub(r"\]\((\.\./)+docs/", f"]({up}docs/", source_of(cell))
            cell["source"] = text.splitlines(keepends=True)
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()
