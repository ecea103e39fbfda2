"""Runs the programs in `programs/`, which state what each of their steps gives.

A file is a series of programs, each under a `# %% name` line. A statement that gives a value, prints or
raises ends in `#> outcome`. Where labkit differs from Taichi on purpose, the mark is `#!>`. Nothing here
imports either library, so that `benchmarks/agreement.py` can run the same programs on Taichi.
"""

import ast
import ctypes
import itertools
import linecache
import math
import os
import re
import sys
import tempfile
import textwrap
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np

FOLDER = Path(__file__).with_name("programs")
_NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?|-?\d+e[-+]?\d+)")
_C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
_snippets = itertools.count()


class Step(NamedTuple):
    statement: ast.stmt
    expected: str
    on_purpose: bool


class Program(NamedTuple):
    name: str
    path: Path
    steps: list[Step]


class Outcome(NamedTuple):
    """`classes` names an exception's class and its bases."""

    text: str
    classes: tuple[str, ...] = ()
    message: str = ""

    def matches(self, expected):
        if self.classes:
            return expected in self.classes
        ours, theirs = _NUMBER.split(self.text), _NUMBER.split(expected)
        return ours[::2] == theirs[::2] and all(
            math.isclose(float(a), float(b), rel_tol=1e-4, abs_tol=1e-5)
            for a, b in zip(ours[1::2], theirs[1::2], strict=True)
        )


def programs():
    for path in sorted(FOLDER.glob("*.py")):
        lines = path.read_text(encoding="utf-8").splitlines()
        starts = [at for at, line in enumerate(lines) if line.startswith("# %% ")]
        statements = ast.parse(path.read_text(encoding="utf-8")).body
        for start, end in itertools.pairwise([*starts, len(lines)]):
            steps = []
            for statement in (each for each in statements if start < each.lineno <= end):
                mark = re.search(r"  #(!?)> ?(.*)", lines[statement.end_lineno - 1])
                steps.append(Step(statement, mark[2] if mark else "", bool(mark and mark[1])))
            yield Program(f"{path.stem}: {lines[start][5:]}", path, steps)


def run(program, ti, after_each=lambda: None):
    """The outcome of each step."""
    names = {"ti": ti, "tm": ti.math, "np": np, "__name__": "program"}

    def in_kernel(body):
        file = f"<kernel {next(_snippets)}>"
        source = f"@ti.kernel\ndef snippet():\n{textwrap.indent(body, '    ')}\n"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), names)
        names["snippet"]()

    names["in_kernel"] = in_kernel
    for statement, _, _ in program.steps:
        is_value = isinstance(statement, ast.Expr)
        tree = ast.Expression(statement.value) if is_value else ast.Module([statement], [])
        try:
            with _captured() as printed:
                value = eval(compile(tree, program.path, "eval" if is_value else "exec"), names)
                after_each()
            yield Outcome(" | ".join(printed + [repr(_plain(value))] * _is_data(value)))
        except Exception as error:
            yield Outcome(type(error).__name__, tuple(c.__name__ for c in type(error).__mro__), str(error))


def _is_data(value):
    return isinstance(value, int | float | str | list | tuple | dict | np.ndarray | np.generic) or hasattr(
        type(value), "to_numpy"
    )


def _plain(value):
    if hasattr(type(value), "to_numpy"):
        value = value.to_numpy()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return float(f"{value:.6g}") if isinstance(value, float) else value


@contextmanager
def _captured():
    """Gives a list that gets the printed lines, those of native code too."""
    lines, original = [], os.dup(1)
    sys.stdout.flush()
    with tempfile.TemporaryFile("a+", buffering=1, encoding="utf-8") as file, redirect_stdout(file):
        os.dup2(file.fileno(), 1)
        try:
            yield lines
        finally:
            _C_LIBRARY.fflush(None)
            os.dup2(original, 1)
            os.close(original)
        file.seek(0)
        lines += [line.strip() for line in file if line.strip() and not line.startswith("[Taichi]")]
