import dataclasses
import itertools
import linecache
import shutil
import signal
import textwrap

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import labkit as ti
from labkit.compiler.cuda import nvrtc
from labkit.compiler.cuda.nvrtc import CudaUnavailableError
from labkit.lang.api import startup
from labkit.runtime import config
from labkit.runtime.cuda import stream
from tests.cuda.emulator import Emulator

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
_cells = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def private_cache_and_verified_ir(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABKIT_CACHE_DIR", str(tmp_path_factory.mktemp("kernel_cache")))
        patch.setenv("LABKIT_VERIFY_IR", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def round_limits():
    """The model of a made-up machine, so that what it predicts does not depend on the load."""
    from labkit.profiling.counters.time_model import limits
    from tests.profiling.counters.round_limits import ROUND_LIMITS

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "_stored_or_measured", lambda *_, **__: ROUND_LIMITS)
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A background job ignores SIGINT, and a test that interrupts an endless loop would then never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def fresh_config():
    with config.using(config.Config()):
        yield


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


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail, and do not emulate, if there is no GPU")


def pytest_collection_modifyitems(items):
    for item in items:
        on_cuda = hasattr(item, "callspec") and item.callspec.params.get("backend") == "cuda"
        if on_cuda or {"cuda", "emulator"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("cuda")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs CUDA code, on the GPU if there is one")


@pytest.fixture(scope="session")
def needs_nvrtc():
    try:
        nvrtc.version()
    except CudaUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def emulated_stream(needs_nvrtc, tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("emulating a GPU needs g++")
    return stream.Stream(Emulator(tmp_path_factory.mktemp("emulator")))


@pytest.fixture(scope="session")
def best_stream(request):
    try:
        return stream.current()
    except CudaUnavailableError:
        if request.config.getoption("--gpu"):
            raise
    return request.getfixturevalue("emulated_stream")


def _running_on(chosen, monkeypatch):
    monkeypatch.setattr(stream, "_opened", chosen)
    config.replace_current(dataclasses.replace(config.current(), backend="cuda"))
    yield chosen.device
    chosen.synchronize()  # An error that the test did not see must not reach the next one.


@pytest.fixture
def cuda(best_stream, fresh_config, monkeypatch):
    """Makes CUDA the back end, on the GPU or else on the emulator, and gives the device."""
    yield from _running_on(best_stream, monkeypatch)


@pytest.fixture
def emulator(emulated_stream, fresh_config, monkeypatch):
    """As `cuda`, for a test that looks at the emulator's counts."""
    emulated_stream.device.counts.clear()
    emulated_stream.device.launches.clear()
    yield from _running_on(emulated_stream, monkeypatch)


@pytest.fixture(params=["interpreter", "cpu", "cuda"])
def backend(request, fresh_config, monkeypatch):
    """Runs the test once on each back end, whatever it tells `ti.init`."""
    monkeypatch.setattr(startup, "choose_back_end", lambda *_: request.param)
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    config.replace_current(dataclasses.replace(config.current(), backend=request.param))
    return request.param
