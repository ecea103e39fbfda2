"""The CuPy adapter, against a stand-in that checks its calls against the installed CuPy."""

import gc
import importlib
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.cuda import nvrtc
from labkit.compiler.cuda.nvrtc import CudaUnavailableError
from labkit.runtime import config, kernel_cache, launch_log, workspace
from labkit.runtime.cuda import cupy_device, stream
from tests.cuda.cupy_stand_in import Fakes, Module
from tests.cuda.emulator import CAPACITY, EmulatedArray

cupy = pytest.importorskip("cupy")


@pytest.fixture
def fakes(emulator, monkeypatch):
    cubins, compile_cubin = {}, nvrtc.compile_cubin

    def remembering(*args):
        cubin = compile_cubin(*args)
        return cubins.setdefault(cubin.image, cubin)

    fakes = Fakes(cupy, emulator, cubins)
    stand_in = Module(cupy, fakes)
    monkeypatch.setattr(nvrtc, "compile_cubin", remembering)
    monkeypatch.setattr(cupy_device, "importlib", SimpleNamespace(import_module={"cupy": stand_in}.get))
    monkeypatch.setattr(stream, "_opened", stream.Stream(cupy_device.open_gpu()))
    kernel_cache.clear_memory()
    ti.init(arch=ti.cuda, offline_cache=False)
    return fakes


def test_a_launch_asks_for_shared_memory_above_the_static_limit(fakes):
    @ti.kernel
    def swap(a: ti.types.ndarray()):
        ti.loop_config(block_dim=2)
        for i in a:
            large = ti.simt.block.SharedArray(25000, ti.f32)
            large[24998 + i] = a[i]
            ti.simt.block.sync()
            a[i] = large[24999 - i]

    swap(values := np.float32([1, 2]))
    assert values.tolist() == [2, 1] and list(fakes.shared_limits.values()) == [100000]


def test_a_graph_is_captured_on_a_stream_of_its_own_and_leaves_no_handle(fakes):
    def run():
        x = ti.field(ti.i32, ())

        @ti.kernel
        def append(digit: ti.i32):
            x[None] = 3 * x[None] + digit

        for digit in range(3):
            fakes.calls.clear()
            with ti.fused():
                for _ in range(4):
                    append(digit)
        return x[None]

    assert run() == int("000011112222", 3)
    assert [call for call in fakes.calls if call != "wait"] == ["graph"]
    assert not (fakes.streams or fakes.graphs)
    gc.collect(), gc.collect()
    assert not fakes.instances


def scaler():
    @ti.kernel
    def scale(a: ti.types.ndarray(), by: ti.f32):
        for i in a:
            a[i] *= by

    return scale


def test_the_stand_in_refuses_what_cupy_would(fakes):
    runtime = Module(cupy, fakes).cuda.runtime
    with pytest.raises(AttributeError):
        runtime.memsetLater  # noqa: B018
    with pytest.raises(AssertionError):
        runtime.memsetAsync(0, 0, 8)
    with pytest.raises(AssertionError, match="size is a size_t"):
        runtime.memsetAsync(0, 0, -1, 0)


def test_the_properties_have_these_names_in_cupy(fakes):
    binary = Path(importlib.import_module("cupy_backends.cuda.api.runtime").__file__).read_bytes()
    assert all(name.encode() in binary for name in fakes.properties)
    assert hasattr(cupy.cuda.Memory, "ptr") and hasattr(cupy.ndarray, "__cuda_array_interface__")
    assert hasattr(cupy.cuda.runtime.PointerAttributes, "device")


def test_a_program_runs_through_the_adapter(fakes, capsys):
    x, values = ti.field(ti.f32, 2000), np.arange(2000, dtype=np.float32)

    @ti.kernel
    def total() -> ti.f32:
        result = 0.0
        for i in x:
            result += x[i]
        print("total", result)
        return result

    scaler()(values, 2)
    x.from_numpy(values)
    assert total() == 1999 * 2000
    assert capsys.readouterr().out == "total 3998000.000000\n"
    assert np.array_equal(x.to_cupy().get(), values)


def test_a_new_thread_gets_a_context(fakes):
    scale, values, settings = scaler(), fakes.emulator.new_array((2,), np.float32), config.current()
    values.set(1)
    scale(values, 2)

    def work():
        with config.using(settings):
            scale(values, 2)

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert values.get().tolist() == [4, 4]


def test_launches_are_timed_between_two_events(fakes):
    config.replace_current(config.Config("cuda", offline_cache=False, kernel_profiler=True))
    with workspace.using(launch_log=launch_log.LaunchLog()):
        scaler()(np.ones(2, np.float32), 2)
        assert workspace.current().launch_log.totals["scale"].seconds == 0.25
    assert fakes.calls[:4] == ["load", "record", "launch", "record"]


def test_a_stream_of_the_users_is_waited_for_on_both_sides(fakes):
    scale, values = scaler(), fakes.emulator.new_array((2,), np.float32)
    scale(values, 2)
    fakes.current_stream = SimpleNamespace(ptr=0x1234)
    scale(values, 2)
    assert fakes.calls == ["load", "launch", "wait for all", "launch", "wait for all"]


@pytest.mark.parametrize(
    ("handle", "calls"),
    [(None, ["launch"]), (1, ["launch"]), (2, ["launch"]), (0x1234, ["wait for 0x1234", "launch", "wait"])],
)
def test_the_stream_of_an_array_interface_is_waited_for_and_finds_the_result(fakes, handle, calls):
    scale, x, values = scaler(), ti.field(ti.f32, 2), fakes.emulator.new_array((2,), np.float32)

    class Produced:
        @property
        def __cuda_array_interface__(self):
            return {**values.__cuda_array_interface__, "stream": handle}

    for use in (lambda: scale(Produced(), 2), lambda: x.from_cupy(Produced())):
        use()
        fakes.calls.clear()
        use()
        assert fakes.calls == calls


def test_an_array_on_another_gpu_is_refused(fakes):
    with pytest.raises(ValueError, match="another GPU"):
        scaler()(EmulatedArray(np.ones(2, np.float32)), 2)


def test_a_dropped_kernel_is_unloaded_after_its_work(fakes):
    scaler()(np.ones(2, np.float32), 2)
    gc.collect()
    assert fakes.calls == ["load", "launch", "wait", "unload"]


def test_memory_is_taken_back_from_cupys_pool_before_giving_up(fakes):
    device = stream.current().device
    fakes.pool.append(device.allocate(CAPACITY // 2))
    held = device.allocate(CAPACITY // 2)
    for nbytes in (CAPACITY // 2, 2**70):
        with pytest.raises(MemoryError, match=r"the Stand-in has 8\.0 GiB, of which 1\.0 GiB are free"):
            device.allocate(nbytes)
    assert held.ptr and not fakes.pool


def test_a_launch_without_room_for_its_locals_raises_memory_error_and_leaves_no_sums(fakes, monkeypatch):
    bins, launch = ti.field(ti.f32, 2), fakes.launchKernel

    @ti.kernel
    def count(n: ti.i32):
        for i in range(n):
            bins[i % 2] += 1

    def only_the_first_task(**args):
        if "launch" in fakes.calls:
            # CuPy asks the driver for an error's name, and there may be no driver.
            error = cupy.cuda.driver.CUDADriverError.__new__(cupy.cuda.driver.CUDADriverError)
            error.status = 2
            raise error
        launch(**args)

    with monkeypatch.context() as patch, pytest.raises(MemoryError, match="no room for this kernel's locals"):
        patch.setattr(fakes, "launchKernel", only_the_first_task)
        count(10)
    count(4)
    assert bins.to_numpy().tolist() == [2, 2]


def test_a_gpu_that_nvrtc_has_dropped_is_named(fakes):
    fakes.properties.update(major=6, minor=1)
    with pytest.raises(CudaUnavailableError, match="cannot compile for the Stand-in, an sm_61"):
        cupy_device.open_gpu()


@pytest.mark.skipif(cupy.is_available(), reason="this machine has a GPU")
def test_a_missing_driver_or_gpu_is_named():
    with pytest.raises(CudaUnavailableError, match=r"there is no .*NVIDIA"):
        cupy_device.open_gpu()


def test_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(CudaUnavailableError, match=r"CuPy is missing: .*`cuda` extra"):
        cupy_device.open_gpu()
