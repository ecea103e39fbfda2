"""After `%autoreload` has updated a module, kernels use its new code, as Python's own calls do."""

import os
import sys
import time

import pytest

import labkit as ti

MODEL = """
import labkit as ti

def plain():
    return {plain}

@ti.func
def func():
    return {decorated}

@ti.kernel
def kernel() -> int:
    return {decorated} * 10

@ti.data_oriented
class Solver:
    @ti.kernel
    def step(self) -> int:
        return self.part()

    @ti.func
    def part(self):
        return {decorated} * 20

    def make(self):
        @ti.kernel
        def made() -> int:
            return {nested} * 2

        return made

@ti.dataclass
class Point:
    x: int

    @ti.func
    def scaled(self):
        return self.x * {decorated}

def make():
    @ti.kernel
    def made() -> int:
        return {nested}

    return made
"""

NOTEBOOK = """
from reloaded_model import Point, Solver, func, kernel, make, plain

solver, points = Solver(), Point.field(shape=1)
step, points[0].x = solver.step, 30

@ti.kernel
def uses_plain() -> int:
    return plain()

@ti.kernel
def uses_func() -> int:
    return func()

@ti.kernel
def uses_struct() -> int:
    return points[0].scaled()
"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    interactive = pytest.importorskip("IPython.core.interactiveshell")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell puts its own there.
    yield interactive.InteractiveShell(user_ns={"ti": ti})
    del sys.modules["reloaded_model"]


def test_kernels_follow_each_edit(shell, tmp_path):
    path = tmp_path / "reloaded_model.py"

    def edit(**numbers):
        path.write_text(MODEL.format(**numbers))
        os.utime(path, (time.time() + 5 * sum(numbers.values()),) * 2)

    def run(cell):
        result = shell.run_cell(cell)
        result.raise_error()
        return result.result

    edit(plain=1, decorated=1, nested=1)
    for cell in ("%load_ext autoreload", "%autoreload 1", "%aimport reloaded_model", NOTEBOOK):
        run(cell)
    # IPython patches the first two edits into the functions, and runs the module again for the others.
    for plain, decorated, nested in [(1, 1, 1), (2, 1, 1), (2, 1, 2), (2, 2, 2), (3, 3, 3)]:
        edit(plain=plain, decorated=decorated, nested=nested)
        assert run("uses_plain()") == plain
        assert run("make()(), solver.make()()") == (nested, 2 * nested)
        results = run("uses_func(), kernel(), solver.step(), step(), uses_struct()")
        assert results == tuple(decorated * factor for factor in (1, 10, 20, 20, 30))
