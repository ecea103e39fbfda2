"""The students' copy, and rules that all lessons of the course follow."""

import ast
import re
from collections import Counter

import pytest

from labkit.exercises.handout import COURSE, copy_course
from labkit.exercises.lessons import Lesson, LessonError, find_notebooks, read_notebook, source_of, tag_of
from tests.exercises.notebook_files import SOLUTION, cell, exercise, write


def cells_of(path, kind):
    return [each for each in read_notebook(path)["cells"] if each["cell_type"] == kind]


def test_solutions_come_only_on_request_and_overwrite_nothing(tmp_path):
    course, copy = tmp_path / "course", tmp_path / "copy"
    write(course / "one.ipynb", *exercise("double"), cell("Add it twice.", "solution:double", "markdown"))
    (course / "solutions").mkdir()
    (course / "solutions" / "fast.py").touch()

    copy_course(copy, course)

    handed_out = (copy / "one.ipynb").read_text()
    assert "check_double" in handed_out and SOLUTION not in handed_out and "twice" not in handed_out
    added = copy_course(copy, course, solutions=True)
    assert added == [copy / "one_solutions.ipynb", copy / "solutions" / "fast.py"]
    assert [tag_of(it)[0] for it in cells_of(added[0], "code")] == ["exercise", "check", "solution", "check"]
    assert (copy / "one.ipynb").read_text() == handed_out


def test_the_copy_cannot_lie_among_the_solutions(tmp_path):
    with pytest.raises(OSError, match="inside the course"):
        copy_course(tmp_path / "copy", tmp_path)
    assert copy_course(tmp_path, tmp_path) == []


@pytest.mark.parametrize(
    "cells", [exercise("a")[:2], exercise("a")[::-1], exercise("a") * 2, [cell(SOLUTION, "solution")]]
)
def test_wrong_tags_are_refused(tmp_path, cells):
    with pytest.raises(LessonError, match="needs"):
        Lesson(write(tmp_path / "one.ipynb", *cells))


def test_the_links_of_the_copied_course_lead_somewhere(tmp_path):
    copy_course(tmp_path, solutions=True)

    targets = [
        path.parent / link
        for path in find_notebooks(tmp_path)
        for each in cells_of(path, "markdown")
        for link in re.findall(r"\]\((?!http)([^)#]+)", source_of(each))
    ]
    assert any(target.parent.name == "docs" for target in targets)
    assert [target for target in targets if not target.exists()] == []


def test_each_exercise_of_the_course_has_its_own_name():
    names = Counter(name for path in find_notebooks(COURSE) for name in Lesson(path).checks)

    assert set(names.values()) == {1}


@pytest.mark.parametrize("path", find_notebooks(COURSE), ids=lambda path: path.stem)
def test_no_lesson_asserts_what_an_edit_could_change(path):
    for each in cells_of(path, "code"):
        tree = ast.parse(re.sub(r"(?m)^[%!]", "#", source_of(each)))
        assert not any(isinstance(node, ast.Assert) for node in ast.walk(tree)), source_of(each)
