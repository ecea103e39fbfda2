import gc
import itertools
import linecache
import textwrap

import numpy as np
import pytest

import labkit as ti

_cells = itertools.count()


@pytest.fixture
def run_cell():
    """Runs source as a notebook does: its text is in `linecache`, and in no file."""

    def run(source, namespace=None):
        name, source = f"<cell {next(_cells)}>", textwrap.dedent(source).lstrip("\n")
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        namespace = {} if namespace is None else namespace
        namespace.update(ti=ti, np=np)
        exec(compile(source, name, "exec"), namespace)
        return namespace

    return run


@pytest.fixture
def run_body(run_cell):
    """Runs statements as a kernel that sees the fields `x` (4 f32), `y` (3 x 4 i32) and `v` (4 vec3)."""

    def run(body, **names):
        names.update(x=ti.field(ti.f32, 4), y=ti.field(ti.i32, (3, 4)), v=ti.Vector.field(3, ti.f32, 4))
        return run_cell(f"@ti.kernel\ndef k():\n{textwrap.indent(body, '    ')}\nk()\nti.sync()\n", names)

    return run


@pytest.fixture
def without_collector():
    """Only reference counting frees objects."""
    gc.disable()
    yield
    gc.enable()
