"""Fields between the host and the GPU."""

import random
import tracemalloc

import numpy as np
import pytest

import labkit as ti
from labkit.lang.fields.arranging import arranging
from labkit.layouts.presets import parse_preset
from labkit.runtime import config

LAYOUTS = ["as_written", "column_major+soa", "blocked:4+aos", "morton"]


@ti.kernel
def bump(x: ti.template()):
    for at in ti.grouped(x):
        x[at] += 1


@ti.kernel
def add_up(x: ti.template()) -> ti.i32:
    total = 0
    for at in ti.grouped(x):
        total += x[at]
    return total


@pytest.mark.parametrize("size", [5, 2000])
def test_any_mix_of_back_ends_and_python_sees_one_field(cuda, size):
    rng, back_ends = random.Random(size), [config.Config("cpu"), config.Config("cuda")]
    fields = [ti.field(ti.i32) for _ in range(3)]
    builder = ti.FieldsBuilder()
    builder.dense(ti.i, size).place(*fields[:2])
    builder.dense(ti.i, size // 2).place(fields[2])
    builder.finalize()
    models = [np.zeros(field.shape, np.int32) for field in fields]
    for step in range(400):
        config.replace_current(rng.choice(back_ends))
        x, model = rng.choice(list(zip(fields, models, strict=True)))
        at = rng.randrange(len(model))
        match rng.randrange(9):
            case 0 | 1:
                bump(x)
                model += 1
            case 2 | 3:
                assert add_up(x) == model.sum()
            case 4:
                x[at] = model[at] = step
            case 5:
                assert x[at] == model[at]
            case 6:
                assert np.array_equal(x.to_numpy(), model)
            case 7:
                model[...] = np.arange(len(model)) + step
                x.from_numpy(model)
            case 8:
                x.fill(step)
                model.fill(step)


def test_cells_and_fills_do_not_move_the_tree(emulator):
    x = ti.Vector.field(3, ti.f32, (100, 100))
    x.fill([1, 2, 3])
    x[5, 5] = [7, 8, 9]
    bump(x)
    assert (list(x[5, 5]), list(x[99, 99])) == ([8, 9, 10], [2, 3, 4])
    assert emulator.counts["uploaded"] + emulator.counts["downloaded"] < 100


def test_an_unchanged_tree_moves_once(emulator):
    x = ti.Vector.field(3, ti.i32, (100, 100))
    bump(x)
    for _ in range(2):
        assert (x.to_numpy() == 1).all()
        assert add_up(x.get_scalar_field(1)) == 10_000
    assert emulator.counts["uploaded"] == 0 and emulator.counts["downloaded"] < 120_100


def test_a_field_on_the_gpu_takes_no_host_memory(emulator):
    x = ti.field(ti.u8, 1 << 26)
    tracemalloc.start()
    try:
        x[12345] = 7
        assert x[12345] == 7
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * (1 << 26)  # The emulator's own copy counts once.


def test_a_dropped_field_gives_its_memory_back(emulator):
    x = ti.field(ti.i32, 1 << 16)
    bump(x)
    before = emulator.allocated_bytes()
    del x
    assert emulator.allocated_bytes() <= before - (4 << 16)


def test_running_out_of_device_memory_is_a_memory_error(cuda):
    small = ti.field(ti.i32, 4)
    with pytest.raises(MemoryError, match="cannot allocate"):
        bump(ti.field(ti.f64, (1 << 20, 1 << 20)))
    bump(small)
    assert small[3] == 1


def test_a_field_beyond_32_bit_addresses(emulator):
    x = ti.field(ti.u8, (3, 2**31 - 1))

    @ti.kernel
    def corners():
        for i in range(3):
            x[i, 2**31 - 2] = ti.u8(i + 1)

    corners()
    assert [x[i, 2**31 - 2] for i in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_convert_to_and_from_device_arrays(cuda, layout):
    with arranging(parse_preset(layout)):
        x, y = (ti.Vector.field(2, ti.i16, (5, 7), offset=(-2, 3)) for _ in range(2))
    values = np.arange(70, dtype=np.int16).reshape(5, 7, 2)
    x.from_numpy(values)
    array = x.to_cupy()
    y.from_cupy(array[::-1])
    assert array.dtype == np.int16 and np.array_equal(array.get(), values)
    assert np.array_equal(y.to_numpy(), values[::-1])


@pytest.mark.parametrize("layout", ["aos", "pointer:4"])
def test_fields_convert_to_and_from_device_arrays_while_kernels_run_on_the_cpu(cuda, layout):
    ti.init(arch=ti.cpu)
    with arranging(parse_preset(layout)):
        x, y = (ti.Vector.field(2, ti.i16, 8) for _ in range(2))
    x.from_numpy(values := np.arange(16, dtype=np.int16).reshape(8, 2))
    y.from_cupy(x.to_cupy())
    assert np.array_equal(y.to_numpy(), values)


def test_conversion_stays_on_the_device(emulator):
    x, single = ti.field(ti.f32, 5000), ti.field(ti.f32, ())
    bump(x)
    x.from_cupy(x.to_cupy())
    ti.field(ti.f32, 5000).copy_from(x)
    assert emulator.counts["uploaded"] == emulator.counts["downloaded"] == 0
    single[None] = 2.5
    assert single.to_cupy().get() == 2.5


def test_a_wrong_device_array_is_refused(cuda):
    x = ti.field(ti.f32, 4)
    with pytest.raises(ValueError, match=r"shape \(4,\), not \(5,\)"):
        x.from_cupy(cuda.new_array((5,), np.float32))
    with pytest.raises(TypeError, match="f32, not of float64"):
        x.from_cupy(cuda.new_array((4,), np.float64))
    with pytest.raises(TypeError, match="CuPy array, not `ndarray`"):
        x.from_cupy(np.zeros(4, np.float32))
