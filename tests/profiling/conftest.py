import pytest

from labkit.profiling import timing
from tests.test_magic import notebook

__all__ = ["notebook"]


@pytest.fixture(autouse=True)
def no_retries(monkeypatch):
    """On a busy machine the lab measures again, so the number of runs would depend on the clock."""
    monkeypatch.setattr(timing, "_MOST_ATTEMPTS", 1)
