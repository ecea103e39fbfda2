import gc
from types import SimpleNamespace

import numpy as np
import pytest

import labkit as ti
from labkit.runtime.cuda import dlpack
from labkit.runtime.cuda.arrays import DeviceArray, view_like


@ti.kernel
def double(source: ti.types.ndarray(), target: ti.types.ndarray()):
    for at in ti.grouped(source):
        target[at] = 2 * source[at]


class OnHost:
    """An array of a library that speaks only DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack_device__(self):
        return dlpack.CPU, 0

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


class OnDevice(OnHost):
    """The same, for an array of the emulator. `streams` are those that it was told to make wait."""

    def __init__(self, array):
        self._array, self.streams = array, []

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return dlpack.lend(self._array, self._array.__cuda_array_interface__, 0, **options)


class OnDeviceBeforeVersion1(OnDevice):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


def on_device(emulator, values):
    array = emulator.new_array(values.shape, values.dtype)
    array.set(values)
    return array


def test_any_dlpack_array_is_used_in_place_and_a_read_only_one_is_only_read(backend):
    source, target = np.arange(3), np.zeros(6, np.int64)
    source.flags.writeable = False
    double(OnHost(source), OnHost(target[::-2]))
    assert target.tolist() == [0, 4, 0, 2, 0, 0]
    with pytest.raises(ValueError, match="`target`, but that array is read-only"):
        double(target[:3], OnHost(source))


@pytest.mark.parametrize("kind", [OnDevice, OnDeviceBeforeVersion1])
def test_a_cuda_array_is_not_copied_and_its_stream_is_ordered_on_both_sides(emulator, kind):
    memory = on_device(emulator, np.arange(8, dtype=np.float32).reshape(2, 4))
    double(source := kind(memory[:, ::2]), kind(memory[:, 1::2]))
    assert memory.get().tolist() == [[0, 0, 2, 4], [4, 8, 6, 12]]
    assert source.streams == [dlpack.DEFAULT_STREAM]
    assert emulator.counts["waits"] and not emulator.counts["uploaded"]
    ti.init(arch=ti.cpu)
    with pytest.raises(TypeError, match="`source` is on the GPU"):
        double(source, np.zeros((2, 2)))


@pytest.mark.parametrize("stream", [0, 77])
def test_a_cuda_tensor_is_waited_for_only_on_a_side_stream(emulator, monkeypatch, stream):
    torch = pytest.importorskip("torch")

    class OnCuda(torch.Tensor):
        """Its memory is the emulator's, and torch makes its capsules."""

        is_cuda = True

        def __dlpack__(self, *, stream, **options):
            assert stream == dlpack.DEFAULT_STREAM
            return super().__dlpack__(**options)

    @ti.kernel
    def add_one(x: ti.types.ndarray()):
        for i in x:
            x[i] += 1
            x.grad[i] = i

    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=stream))
    memory = on_device(emulator, np.zeros((2, 3), np.float32))
    x, gradient = (torch.from_numpy(row).as_subclass(OnCuda) for row in memory._view)
    x.requires_grad_().grad = gradient
    add_one(x)
    assert memory.get().tolist() == [[1, 1, 1], [0, 1, 2]]
    assert dict(emulator.counts) == ({"waits": 1} if stream else {})
    (field := ti.field(ti.f32, 3)).from_torch(gradient)
    assert field.to_numpy().tolist() == [0, 1, 2] and not emulator.counts["uploaded"]


def test_an_ndarray_lends_its_memory_for_as_long_as_it_is_borrowed():
    array = ti.ndarray(ti.math.vec2, 3)
    shared, copied = np.from_dlpack(array), np.from_dlpack(array, copy=True)
    shared[1] = 1, 2
    double(array, array)
    assert array[1].to_list() == [2, 4] and not copied.any()
    del array
    gc.collect()
    assert shared.tolist() == [[0, 0], [2, 4], [0, 0]]


def test_torch_shares_an_ndarray():
    torch = pytest.importorskip("torch")
    torch.from_dlpack(array := ti.ndarray(ti.i32, (2, 2))).fill_(3)
    assert array.to_numpy().tolist() == [[3, 3], [3, 3]]


def test_an_ndarray_on_the_gpu_sees_a_borrower_s_later_writes(emulator):
    array = ti.ndarray(ti.i32, 4096)
    assert array.__dlpack_device__() == (dlpack.CUDA, 0)
    borrowed = DeviceArray.of(array)
    for value in (1, 2):
        emulator.upload(borrowed.address, np.full(4096, value, np.int32))
        assert (array.to_numpy() == value).all() and (np.from_dlpack(array, device="cpu") == value).all()
    array.fill(5)
    emulator.download(borrowed.address, found := np.empty(4 * 4096, np.uint8))
    assert (view_like(borrowed, found) == 5).all()
    waits = emulator.counts["waits"]
    array.__dlpack__(stream=77)
    assert emulator.counts["waits"] == waits + 1
    with pytest.raises(BufferError, match="cannot be shared"):
        array.__dlpack__(dl_device=(dlpack.CPU, 0), copy=False)
