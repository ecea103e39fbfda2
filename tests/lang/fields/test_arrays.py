import numpy as np
import pytest

import labkit as ti

pytestmark = pytest.mark.usefixtures("backend")


@ti.kernel
def double_into(target: ti.types.ndarray(), source: ti.types.ndarray(ndim=2)):
    for index in ti.grouped(target):
        target[index] = 2 * source[index] + source.shape[1]


VIEWS = {
    "contiguous": lambda a: a,
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[1::2, ::3],
    "reversed": lambda a: a[::-1, ::-2],
    "narrow": lambda a: a[:, :3],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_views_are_read_and_written_in_place(view, dtype):
    source = np.arange(5 * 19, dtype=dtype).reshape(5, 19)
    target, expected = np.zeros((2, 5, 19), dtype)
    view(expected)[:] = 2 * view(source) + view(source).shape[1]
    double_into(view(target), view(source))
    np.testing.assert_array_equal(target, expected)


def test_read_only_arrays_are_read_but_never_written():
    frozen, target = np.broadcast_to(np.float32(3), (2, 2)), np.zeros((2, 2), np.float32)
    double_into(target, frozen)
    assert target.tolist() == [[8, 8], [8, 8]]
    with pytest.raises(ValueError, match="`target`, but that array is read-only"):
        double_into(frozen, target)
    assert (frozen == 3).all()


def test_the_same_array_twice():
    @ti.kernel
    def reread(a: ti.types.ndarray(), b: ti.types.ndarray()) -> int:
        before = b[0]
        a[0] = before + 1
        return b[0]

    array = np.zeros(2, np.int32)
    assert [reread(array, array.copy()), reread(array, array), reread(array[:1], array)] == [0, 2, 3]


def test_vector_and_matrix_elements_reach_functions():
    @ti.func
    def transformed(matrices: ti.types.ndarray(), points, i):
        return matrices[i] @ points[i]

    @ti.kernel
    def transform(m: ti.types.ndarray(ti.math.mat2, 1), p: ti.types.ndarray(dtype=ti.math.vec2)):
        for i in range(p.shape[0]):
            p[i] = transformed(m, p, i)
            p[i].y += 1

    m, p = np.arange(12, dtype=np.float32).reshape(3, 2, 2), np.arange(6, dtype=np.float32).reshape(2, 3).T
    expected = (m @ p[..., None])[..., 0] + np.array([0, 1])
    transform(m, p)
    np.testing.assert_array_equal(p, expected)
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 2\), not \(2, 3\)"):
        transform(m, p.T)


def test_indices_out_of_range():
    @ti.kernel
    def shift(a: ti.types.ndarray(), clamped: ti.types.ndarray(boundary="clamp"), at: int) -> (int, int):
        a[at - 1] = 9
        return a[at], clamped[at + 5]

    whole = np.arange(1, 5, dtype=np.int32)
    assert shift(whole[:2], whole, 2) == (0, 4)
    with pytest.raises(IndexError, match=r"`a` at index \[2\]"):
        shift(whole[:2], whole, 3)
    assert whole.tolist() == [1, 9, 3, 4]


@pytest.mark.parametrize(
    ("array", "error", "cause"),
    [
        ([1.0], ti.TaichiRuntimeTypeError, "another DLPack array"),
        (np.zeros(2), ValueError, "of f32, not of f64"),
        (np.zeros((2, 2), np.float32), ValueError, "shape"),
        (np.zeros(2, np.dtype(np.float32).newbyteorder()), ti.TaichiRuntimeTypeError, "byte order"),
        (np.zeros(2, object), ti.TaichiRuntimeTypeError, "cannot take"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), ValueError, "not aligned"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(array, error, cause):
    @ti.kernel
    def take(a: ti.types.ndarray(ti.f32, ndim=1)):
        pass

    with pytest.raises(error, match=cause):
        take(array)
