import numpy as np

import labkit as ti


@ti.kernel
def shift(source: ti.types.ndarray(), target: ti.types.ndarray()):
    ti.loop_config(serialize=True)
    for i in range(1, source.shape[0]):
        target[i] = source[i - 1] + 1


def test_one_ndarray_passed_twice_is_one_array(backend):
    a = ti.ndarray(int, 5)
    shift(a, a)
    assert a.to_numpy().tolist() == [0, 1, 2, 3, 4]


def test_a_kernel_is_not_compiled_again_for_another_size():
    @ti.kernel
    def length(a: ti.types.ndarray()) -> int:
        return a.shape[0]

    assert [length(ti.ndarray(ti.math.vec2, n)) for n in (1, 5, 100)] == [1, 5, 100]
    assert len(length._instances) == 1


def test_it_stays_on_the_gpu_between_launches_and_follows_the_back_end(emulator):
    a, b = ti.ndarray(int, 5000), ti.ndarray(int, 5000)
    shift(a, b)
    emulator.counts.clear()
    shift(b, a)
    shift(a, b)
    assert not emulator.counts["uploaded"] and not emulator.counts["waits"]
    ti.init(ti.cpu)
    shift(b, a)
    np.testing.assert_array_equal(a.to_numpy(), np.minimum(np.arange(5000), 4))
