import gc
import textwrap

import pytest

import labkit as ti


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
