import pytest

import labkit as ti
from labkit.lang.api import startup
from tests.lang.ad.slopes import real


@pytest.fixture(autouse=True)
def interpreted_in_f64(request, fresh_config, monkeypatch):
    """Derivatives are ordinary IR, so most tests skip code generation. `backend` and `cpu` ask for it."""
    if "backend" in request.fixturenames:
        request.getfixturevalue("backend")
    elif "cpu" not in request.fixturenames:
        monkeypatch.setattr(startup, "choose_back_end", lambda *_: "interpreter")
    ti.init(default_fp=ti.f64)


@pytest.fixture
def fields(interpreted_in_f64):
    return real(4, [1.0, -2, 3, -4]), real(4), real()


@pytest.fixture
def cpu():
    pass
