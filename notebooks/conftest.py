"""The tests run the notebooks at a small size, and keep their kernels out of the user's cache."""

import tempfile

import pytest


def pytest_configure(config):
    cache, environment = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
    environment.setenv("LABKIT_SMALL", "1")
    environment.setenv("LABKIT_CACHE_DIR", cache.name)
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(environment.undo)
