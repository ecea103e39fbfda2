"""A lesson is a notebook whose cells carry the tags `exercise:NAME`, `check:NAME` and `solution:NAME`."""

import copy
import json
from pathlib import Path
from typing import Any

ROLES = ("exercise", "check", "solution")

Cell = dict[str, Any]


class LessonError(ValueError):
    """A file is no notebook, or its tags are wrong."""


def read_notebook(path: Path) -> dict[str, Any]:
    """The notebook's JSON, with the parts that labkit reads checked."""
    try:
        notebook: dict[str, Any] = json.loads(path.read_bytes())
        for cell in notebook["cells"]:
            source_of(cell), tag_of(cell), cell["cell_type"]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise LessonError(f"{path.name} is not a notebook ({type(error).__name__}: {error})") from None
    return notebook


def find_notebooks(folder: Path) -> list[Path]:
    """All notebooks below a folder, apart from Jupyter's checkpoints and other hidden files."""
    return [path for path in sorted(folder.rglob("*.ipynb")) if not is_hidden(path.relative_to(folder))]


def is_hidden(relative: Path) -> bool:
    return any(part.startswith((".", "__")) for part in relative.parts)


def source_of(cell: Cell) -> str:
    return "".join(cell["source"])


def tag_of(cell: Cell) -> tuple[str, str]:
    """The cell's role and its exercise's name. Both are empty for a cell of the lesson itself."""
    for tag in cell.get("metadata", {}).get("tags", ()):
        role, _, name = tag.partition(":")
        if role in ROLES:
            return role, name.strip()
    return "", ""


class Lesson:
    """A notebook of the course, as its teacher wrote it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._notebook = read_notebook(path)
        self._cells: list[Cell] = self._notebook["cells"]
        roles: dict[str, list[str]] = {}
        for cell in self._cells:
            role, name = tag_of(cell)
            if role and not name:
                raise LessonError(f"{path}: the tag `{role}` needs a name, as in `{role}:fusion`")
            if role:
                roles.setdefault(name, []).extend([role] * (cell["cell_type"] == "code"))
        for name, found in roles.items():
            if tuple(found) != ROLES:
                wanted = ", ".join(f"`{role}:{name}`" for role in ROLES)
                raise LessonError(f"{path}: `{name}` needs three code cells, tagged {wanted} in that order")
        self.checks = {
            name: cell
            for cell in self._cells
            for role, name in [tag_of(cell)]
            if role == "check" and cell["cell_type"] == "code"
        }
        """The check cell of each exercise."""

    def for_students(self) -> dict[str, Any]:
        return self._with([cell for cell in self._cells if tag_of(cell)[0] != "solution"])

    def with_solutions(self) -> dict[str, Any]:
        """Each solution is followed by its check once more."""
        cells = []
        for cell in self._cells:
            cells.append(cell)
            role, name = tag_of(cell)
            if role == "solution" and cell["cell_type"] == "code":
                again = self.checks[name] | {"outputs": [], "execution_count": None}
                cells.append(again | ({"id": f"{again['id'][:58]}-again"} if "id" in again else {}))
        return self._with(cells)

    def _with(self, cells: list[Cell]) -> dict[str, Any]:
        return copy.deepcopy(self._notebook | {"cells": cells})
