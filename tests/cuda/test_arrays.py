import numpy as np
import pytest

import labkit as ti
from labkit.runtime import config


@ti.kernel
def accumulate(target: ti.types.ndarray(), source: ti.types.ndarray()):
    ti.loop_config(serialize=True)
    for at in ti.grouped(ti.ndrange(*target.shape)):
        target[at] += source[at]


VIEWS = {
    "apart": lambda a: (a[:2], a[4:]),
    "same": lambda a: (a, a),
    "shifted": lambda a: (a[1:], a[:-1]),
    "interleaved": lambda a: (a[:, ::2], a[:, 1::2]),
    "reversed": lambda a: (a[::-1, ::-1], a),
    "transposed": lambda a: (a.T, a),
    "broadcast": lambda a: (a, np.broadcast_to(a[2], a.shape)),
    "odd start": lambda a: (a.ravel()[3:8], a.ravel()[9:14]),
    "empty": lambda a: (a[:0], a[:0]),
}


@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_views_of_one_numpy_array_behave_as_on_the_cpu(cuda, views):
    got, want = (np.arange(36, dtype=np.int16).reshape(6, 6) for _ in range(2))
    accumulate(*views(got))
    with config.using(config.Config("interpreter")):
        accumulate(*views(want))
    assert np.array_equal(got, want)


def test_an_input_is_not_copied_back_and_needs_no_wait(emulator):
    x = ti.field(ti.f64, 100)

    @ti.kernel
    def load(source: ti.types.ndarray()):
        for i in x:
            x[i] = source[i]

    source = np.ones(100)
    load(source)
    assert dict(emulator.counts) == {"uploaded": 800}


def test_writes_before_a_failure_are_copied_back(cuda):
    @ti.kernel
    def overrun(a: ti.types.ndarray()):
        for i in range(4):
            a[i] = 1

    a = np.zeros(3)
    with pytest.raises(IndexError):
        overrun(a)
    assert a.tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["apart", "shifted", "interleaved", "reversed"])
def test_device_arrays_are_used_in_place(cuda, name):
    want = np.arange(36, dtype=np.int16).reshape(6, 6)
    got = cuda.new_array(want.shape, want.dtype)
    got.set(want)
    accumulate(*VIEWS[name](got))
    accumulate(*VIEWS[name](want))
    assert np.array_equal(got.get(), want)


def test_a_device_array_is_neither_copied_nor_waited_for(emulator):
    @ti.kernel
    def number(a: ti.types.ndarray(ti.math.ivec2)):
        for i in a:
            a[i] = [i, -i]

    a = emulator.new_array((3, 2), np.int32)
    number(a)
    assert not emulator.counts
    assert a.get().tolist() == [[0, 0], [1, -1], [2, -2]]


def test_an_array_with_a_mask_is_refused(emulator):
    class Masked:
        @property
        def __cuda_array_interface__(self):
            return {"shape": (2,), "typestr": "<i4", "data": (256, False), "mask": object()}

    with pytest.raises(TypeError, match="it has a mask"):
        accumulate(Masked(), np.zeros(2, np.int32))


def test_the_cpu_refuses_a_device_array(cuda):
    a = cuda.new_array((2,), np.int32)
    ti.init(arch=ti.cpu)
    with pytest.raises(TypeError, match="`target` is on the GPU"):
        accumulate(a, np.zeros(2, np.int32))
