import dataclasses

import pytest
from hypothesis import HealthCheck, settings

from labkit.runtime import config

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache_and_verified_ir(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABKIT_CACHE_DIR", str(tmp_path_factory.mktemp("kernel_cache")))
        patch.setenv("LABKIT_VERIFY_IR", "1")
        yield


@pytest.fixture(autouse=True)
def fresh_config():
    with config.using(config.Config()):
        yield


@pytest.fixture(params=["interpreter", "cpu"])
def backend(request, fresh_config):
    """Runs the test once on each back end."""
    config.replace_current(dataclasses.replace(config.current(), backend=request.param))
    return request.param
