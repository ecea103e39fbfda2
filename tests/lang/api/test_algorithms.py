import numpy as np
import pytest

import labkit as ti


def test_sorting_is_stable_and_puts_nan_last(backend):
    given = np.random.default_rng(0).choice([np.nan, -np.inf, -1, 0, 2, 7], 37).astype(np.float32)
    keys, values = ti.field(ti.f32, 37, offset=-5), ti.types.struct(at=int).field(37)
    keys.from_numpy(given)
    values.at.from_numpy(np.arange(37))
    ti.algorithms.parallel_sort(keys, values)
    np.testing.assert_array_equal(keys.to_numpy(), np.sort(given))
    np.testing.assert_array_equal(values.at.to_numpy(), np.argsort(given, kind="stable"))


@pytest.mark.parametrize("dtype", [ti.u1, ti.i8, ti.u16, ti.i32, ti.i64, ti.u64, ti.f16, ti.f32, ti.f64])
def test_sorting_orders_the_extremes_of_every_type(backend, dtype):
    if dtype.is_float:
        info = np.finfo(dtype.numpy)
        extremes = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, info.min, info.max, -info.tiny, 1.5]
    else:
        extremes = [dtype.min, dtype.min + 1, 0, 1, dtype.max - 1, dtype.max]
    given = np.random.default_rng(0).choice(np.array(extremes, dtype.numpy), 600)
    keys, values = ti.field(dtype, 600), ti.field(ti.i32, 600)
    keys.from_numpy(given)
    values.from_numpy(np.arange(600))
    ti.algorithms.parallel_sort(keys, values)
    np.testing.assert_array_equal(values.to_numpy(), np.argsort(given, kind="stable"))


def test_sorting_keeps_floats_that_share_an_exponent(backend):
    keys, values = ti.field(ti.i32, 2), ti.Vector.field(2, ti.types.quant.float(exp=6, frac=8))
    word = ti.BitpackedFields(32).place(values, shared_exponent=True)
    ti.root.dense(ti.i, 2).place(word)
    keys.from_numpy(np.array([1, 0]))
    values.from_numpy(np.array([[1024.0, 512], [1, 0.5]]))
    ti.algorithms.parallel_sort(keys, values)
    assert values.to_numpy().tolist() == [[1, 0.5], [1024, 512]]


@pytest.mark.parametrize(
    ("arch", "length"), [("cpu", 0), ("cpu", 1), ("cpu", 100_003), ("cuda", 33), ("cuda", 2_050)]
)
def test_a_prefix_sum_scans_its_length_and_leaves_the_rest(arch, length, request):
    request.getfixturevalue("cuda") if arch == "cuda" else ti.init(cpu_max_num_threads=2)
    values = np.random.default_rng(0).integers(-(2**30), 2**30, length + 2, np.int32)
    field, executor = ti.field(ti.i32, length + 2, offset=-3), ti.algorithms.PrefixSumExecutor(length)
    field.from_numpy(values)
    for _ in range(2):
        executor.run(field)
        values[:length] = np.cumsum(values[:length], dtype=np.int32)
        assert np.array_equal(field.to_numpy(), values)


def test_a_prefix_sum_of_floats_in_an_array_is_rounded_once():
    values = np.full(100_000, 0.1, np.float32)
    want = np.cumsum(values, dtype=np.float64).astype(np.float32)
    ti.algorithms.PrefixSumExecutor(len(values)).run(values)
    assert np.array_equal(values, want)


def test_a_prefix_sum_refuses_what_it_cannot_scan():
    executor = ti.algorithms.PrefixSumExecutor(4)
    for wrong_shape in (ti.field(ti.i32, 3), ti.field(ti.i32, (4, 4)), ti.ndarray(ti.math.ivec2, 4)):
        with pytest.raises(ti.TaichiIndexError, match="one axis of at least 4"):
            executor.run(wrong_shape)
    for wrong_type in (ti.field(ti.u1, 4), ti.Vector.field(2, ti.i32, 4), [1, 2, 3, 4]):
        with pytest.raises(ti.TaichiRuntimeTypeError):
            executor.run(wrong_type)
