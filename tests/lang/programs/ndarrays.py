# %% from Python
a = ti.ndarray(ti.f32, shape=(2, 3))
a.shape, a.dtype == ti.f32, a.element_shape, a.grad, isinstance(a, ti.Ndarray), isinstance(a, ti.ScalarNdarray)  #> [[2, 3], True, [], None, True, True]
a[1, 2] = 4
a[1, 2], a  #> [4.0, [[0.0, 0.0, 0.0], [0.0, 0.0, 4.0]]]
a.fill(2.5)
a.from_numpy(np.arange(6).reshape(2, 3))
a, str(a.to_numpy().dtype)  #> [[[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]], 'float32']
a.from_numpy(np.arange(6))  #> ValueError
a.from_numpy([[1, 2, 3], [4, 5, 6]])  #> TypeError
a[0]  #> TaichiIndexError
a[0, 0, 0] = 1  #> TaichiIndexError
a[0, :]  #> TypeError
a[ti.Vector([1, 1])]  #!> 4.0
list(a)  #!> TypeError
len(a)  #> TypeError
b = ti.ndarray(float, (2, 3))
b.copy_from(a)
b  #> [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]
b.copy_from(ti.ndarray(float, 6))  #> AssertionError
b.copy_from(np.zeros((2, 3)))  #> AssertionError
import copy
c, d = copy.deepcopy(b), copy.copy(b)
b[0, 0] = 9
c[0, 0], d[0, 0]  #> [0.0, 9.0]
single = ti.ndarray(ti.i32, ())
single[None] = 3
single[None], single.shape, single[()]  #> [3, [], 3]
single[None] = 2.5  #> TypeError
single.fill(2.5)  #> TypeError
single[None]  #> 3
ti.ndarray(ti.i32, [2, 2]).shape, ti.ndarray(int, 3).shape  #> [[2, 2], [3]]
ti.ndarray(ti.f32, 0)  #> TaichiRuntimeError
ti.ndarray(ti.f32, -1)  #> TaichiRuntimeError
ti.ndarray(ti.f32, 2.5)  #> TaichiRuntimeError
ti.ndarray("text", 2)  #> TaichiRuntimeError
ti.ndarray(ti.f32)  #> TypeError
ti.ndarray(ti.types.struct(a=int), 2)  #> TaichiRuntimeError
ti.ndarray(ti.i32, 2, needs_grad=True)  #> TaichiRuntimeError

# %% vectors and matrices
v, m = ti.Vector.ndarray(3, ti.f32, 2), ti.Matrix.ndarray(2, 2, ti.i32, shape=(1, 2))
v.n, v.shape, v.element_shape, m.n, m.m, m.element_shape, isinstance(v, ti.VectorNdarray), isinstance(m, ti.MatrixNdarray)  #> [3, [2], [3], 2, 2, [2, 2], True, True]
v[0] = [1, 2, 3]
v[1][2] = 5
v[1].x = 4
m[0, 1] = [[1, 2], [3, 4]]
m[0, 0][1, 0] = 7
v, m, v[0].norm_sqr(), v[0] + v[1], m[0, 1] @ m[0, 1]  #> [[[1.0, 2.0, 3.0], [4.0, 0.0, 5.0]], [[[[0, 0], [7, 0]], [[1, 2], [3, 4]]]], 14.0, [5.0, 2.0, 8.0], [[7, 10], [15, 22]]]
v.fill(1)
v  #> [[1.0, 1.0, 1.0], [1.0, 1.0, 1.0]]
v.fill(ti.Vector([1, 2, 3]))
v  #> [[1.0, 2.0, 3.0], [1.0, 2.0, 3.0]]
v.fill([3, 2, 1])
m.fill(ti.Matrix([[1, 2], [3, 4]]))
v, m  #> [[[3.0, 2.0, 1.0], [3.0, 2.0, 1.0]], [[[[1, 2], [3, 4]], [[1, 2], [3, 4]]]]]
v.from_numpy(np.zeros((2, 2), np.float32))  #> ValueError
v[0] = [1, 2]  #> IndexError
ti.ndarray(tm.vec2, 2).element_shape, ti.ndarray(tm.mat3, (1, 1)).to_numpy().shape, tm.vec3.ndarray(shape=2).n  #> [[2], [1, 1, 3, 3], 3]
ti.Matrix.ndarray(2, 1, float, 3).to_numpy().shape  #> [3, 2, 1]

# %% in kernels
@ti.func
def first(a: ti.types.ndarray()):
    return a[ti.Vector.zero(int, len(a.shape))]

@ti.kernel
def double(a: ti.types.ndarray(), b: ti.types.ndarray()):
    for I in ti.grouped(a):
        b[I] = 2 * a[I] + first(a)

@ti.kernel
def total(v: ti.types.ndarray(dtype=tm.vec3, ndim=1)) -> float:
    s = 0.0
    for i in range(v.shape[0]):
        s += v[i].sum() * v[i].n
    return s

a, b = ti.ndarray(ti.i32, (2, 2)), ti.ndarray(ti.f32, (2, 2))
a.from_numpy(np.array([[1, 2], [3, 4]], np.int32))
double(a, b)
b  #> [[3.0, 5.0], [7.0, 9.0]]
v, w = ti.Vector.ndarray(3, ti.f32, 2), ti.Vector.ndarray(3, ti.f32, 2)
v.fill(1)
double(v, w)
w, total(w)  #> [[[3.0, 3.0, 3.0], [3.0, 3.0, 3.0]], 54.0]
out = np.zeros((2, 2), np.float32)
double(b, out)
out  #> [[9.0, 13.0], [17.0, 21.0]]
total(ti.ndarray(ti.f32, (2, 3)))  #> ValueError
total(ti.ndarray(tm.vec2, 2))  #> ValueError
total(ti.ndarray(tm.ivec3, 2))  #> ValueError
total(ti.ndarray(tm.vec3, (2, 2)))  #> ValueError
total(ti.ndarray(tm.mat3, 2))  #> ValueError
total(ti.Vector.field(3, float, 2))  #> ValueError
total([1, 2])  #> TaichiRuntimeTypeError
total(np.zeros((2, 2), np.float32))  #> ValueError
total(np.ones((2, 3), np.float64))  #> 18.0

@ti.kernel
def scalars(a: ti.types.ndarray(ti.f32, 1)):
    a[0] = 1

scalars(np.zeros(1, np.float64))  #> ValueError
scalars(v)  #> TypeError
scalars(ti.ndarray(ti.f64, 1))  #> TypeError
scalars(np.zeros((1, 1), np.float32))  #> ValueError

@ti.kernel
def by_template(a: ti.template()):
    a[0, 0] = 1

by_template(a)  #> TaichiRuntimeTypeError
in_kernel("a[0, 0] = 1")  #> TaichiCompilationError
in_kernel("for i, j in a:\n    pass")  #> TaichiCompilationError
in_kernel("print(a.shape[0])")  #> 2

@ti.kernel
def old_style(a: ti.types.ndarray(element_dim=1)) -> float:
    return a[1].sum()

old_style(np.ones((2, 3), np.float32))  #> 3.0

ti.types.ndarray(field_dim=1)  #> ValueError

# %% clamping holds for the entries of an element
@ti.kernel
def corners(a: ti.types.ndarray(dtype=tm.ivec2, ndim=1, boundary="clamp"), i: int):
    print(a[i][i], a[-i][-i], a[0][i])
    a[1][i] = 9
pairs = np.arange(1, 7, dtype=np.int32).reshape(3, 2)
corners(pairs, 5)  #> 6 1 2
pairs  #> [[1, 2], [3, 9], [5, 6]]
