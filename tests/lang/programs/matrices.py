# %% in Python (CPU only)
v, m = ti.Vector([3.0, 4.0]), ti.Matrix([[1, 2], [3, 4]])
v.n, v.m, m.n, m.m, v.ndim, m.get_shape(), len(v), v.to_list(), m.to_list(), list(v)  #> [2, 1, 2, 2, 1, [2, 2], 2, [3.0, 4.0], [[1, 2], [3, 4]], [3.0, 4.0]]
v.norm(), v.norm_sqr(), v.norm_inv(), v.normalized(), v.dot(v), v.cross(ti.Vector([1, 0])), v.outer_product(v)  #> [5.0, 25.0, 0.2, [0.6, 0.8], 25.0, -4.0, [[9.0, 12.0], [12.0, 16.0]]]
v.sum(), v.max(), v.min(), m.trace(), m.transpose(), m @ m, m @ v, v @ m  #> [7.0, 4.0, 3.0, 5, [[1, 3], [2, 4]], [[7, 10], [15, 22]], [11.0, 25.0], [15.0, 22.0]]
m.determinant()  #!> -2
ti.Matrix([[1.0, 2.0], [3.0, 4.0]]).inverse()  #> [[-2.0, 1.0], [1.5, -0.5]]
v + 1, 2 - v, v * v, v / 2, v // 2, v % 2, v**2, -v, abs(-v), m << 1, m & 2, m / 2  #> [[4.0, 5.0], [-1.0, -2.0], [9.0, 16.0], [1.5, 2.0], [1.0, 2.0], [1.0, 0.0], [9.0, 16.0], [-3.0, -4.0], [3.0, 4.0], [[2, 4], [6, 8]], [[0, 2], [2, 0]], [[0.5, 1.0], [1.5, 2.0]]]
v > 3, v == v, v != v  #> [[False, True], [True, True], [False, False]]
(v > 3).any(), (v > 3).all()  #> [True, False]
v.cast(int), m.cast(ti.f32)  #!> [[3, 4], [[1.0, 2.0], [3.0, 4.0]]]
v.x, v.yx, v.xxyy, m[1, 0]  #> [3.0, [4.0, 3.0], [3.0, 3.0, 4.0, 4.0], 3]
m[1]  #!> [3, 4]
m[:, 0], m[0, :]  #!> [[1, 3], [1, 2]]
v[:1]  #> [3.0]
v.z  #> TaichiSyntaxError
v.colour  #> AttributeError
v[2]  #> IndexError
v[-1]  #> 4.0
m[2, 0]  #> IndexError
v[0, 0]  #> AssertionError
m(1, 0), v(1)  #> TypeError
print(v, m)  #> [3. 4.] [[1 2] | [3 4]]
f"{v}"  #> '[3. 4.]'
v + m  #!> TaichiTypeError
v + ti.Vector([1, 2, 3])  #> ValueError
m @ ti.Vector([1, 2, 3])  #> TaichiCompilationError
v + [1, 2], v * (1, 2), v + np.array([1, 2]), np.array([1, 2]) + v  #> [[4.0, 6.0], [3.0, 8.0], [4.0, 6.0], [4.0, 6.0]]
np.array(m), np.sum(v), np.linalg.norm(v), np.allclose(v, [3, 4]), np.eye(2) @ v  #> TypeError
v.fill(2)
v.xy = [5.0, 6.0]
v += 1
v  #> [6.0, 7.0]
ti.Vector([1, 2], dt=ti.f32), ti.Vector(np.array([1, 2])), ti.Vector((1, 2)), ti.Matrix(np.eye(2))  #> [[1.0, 2.0], [1, 2], [1, 2], [[1.0, 0.0], [0.0, 1.0]]]
ti.Vector([1, 2.5])  #> [1.0, 2.5]
ti.Vector(range(3))  #!> [0, 1, 2]
ti.Vector(1)  #> TaichiTypeError
ti.Vector(1, 2)  #> TaichiTypeError
ti.Vector([])  #!> ValueError
ti.Matrix([[1, 2], [3]])  #> ValueError
ti.Matrix.rows([v, v]), ti.Matrix.cols([[1, 2], [3, 4]])  #> [[[6.0, 7.0], [6.0, 7.0]], [[1, 3], [2, 4]]]
ti.Matrix.zero(float, 2, 2)  #!> [[0.0, 0.0], [0.0, 0.0]]
ti.Matrix.identity(float, 2)  #!> [[1.0, 0.0], [0.0, 1.0]]
ti.Matrix.diag(2, 3)  #> [[3, 0], [0, 3]]
ti.Vector.unit(2, 1)  #!> [0, 1]
ti.Matrix.rotation2d(0.5)  #> AttributeError
hash(v) == hash(v)  #> True
bool(v)  #> True
float(ti.Vector([1.0]))  #> TypeError

# %% types (CPU only)
vec3, mat23 = ti.types.vector(3, ti.f64), ti.types.matrix(2, 3, ti.i32)
vec3(1), vec3(1, 2, 3), vec3([1, 2, 3]), vec3(tm.vec2(1, 2), 3), vec3(np.arange(3))  #> [[1.0, 1.0, 1.0], [1.0, 2.0, 3.0], [1.0, 2.0, 3.0], [1.0, 2.0, 3.0], [0.0, 1.0, 2.0]]
mat23(1), mat23([1, 2, 3], [4, 5, 6]), mat23([[1, 2, 3], [4, 5, 6]]), mat23(1, 2, 3, 4, 5, 6.5)  #> [[[1, 1, 1], [1, 1, 1]], [[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [4, 5, 6]]]
vec3.n, mat23.n, mat23.m, vec3.dtype == ti.f64, vec3.ndim, mat23.get_shape(), vec3.get_shape()  #> [3, 2, 3, True, 1, [2, 3], [3]]
vec3()  #> TaichiSyntaxError
vec3(1, 2)  #> IndexError
vec3(1, 2, 3, 4)  #!> TaichiSyntaxError
mat23([1, 2], [3, 4], [5, 6])  #> [[1, 2, 3], [4, 5, 6]]
isinstance(vec3(1), ti.Vector), isinstance(mat23(1), ti.Matrix), isinstance(vec3(1), ti.Matrix)  #> [True, True, True]
isinstance(tm.vec3(1), tm.vec3)  #> TypeError
in_kernel("v = tm.vec3(1); print(isinstance(v, tm.vec3), isinstance(v, tm.vec2), isinstance(v, tm.ivec3))")  #> TaichiTypeError
vec3.field(shape=2).n, mat23.field(shape=()).m, ti.field(vec3, 2).n  #> [3, 3, 3]
ti.types.vector(3, "text")  #> ValueError
ti.types.is_integral(ti.u8), ti.types.is_integral(ti.f32), ti.types.is_signed(ti.i8), ti.types.is_signed(ti.u8), ti.types.is_real(ti.f16)  #> [True, False, True, False, True]
ti.types.is_integral(int)  #!> True
ti.float32 == ti.f32, ti.int8 == ti.i8, ti.uint64 == ti.u64, ti.uint1 == ti.u1, ti.types.float16 == ti.f16, str(ti.f32), ti.i64.to_string()  #> [True, True, True, True, True, 'f32', 'i64']
ti.f32(1)  #!> 1.0

# %% methods in kernels
@ti.kernel
def methods(v: tm.vec3, m: tm.mat3, at: int):
    print(v.n, m.n, m.m, m.get_shape(), len(v), len(m))
    print(v.norm(), v.norm(1.0), v.norm_sqr(), v.norm_inv(), v.normalized(), v.normalized(1.0))
    print(v.dot(v), v.cross(v.zxy), v.xy.cross(v.yz), v.xy.outer_product(v))
    print(m.sum(), m.max(), m.min(), m.trace(), m.determinant(), m.inverse(), m.transpose())
    print(m @ v, v @ m, m @ m, m * m)
    print((v > 1).any(), (v > 1).all(), v.cast(int), int(v), float(int(v)), v == v)
    print(m[at, 0], m[at, :], m[:, 1], m[:2, 1:], m[::2, 0], v[1:], v[at])
    w = v
    w.zx = tm.vec2(7, 8)
    w[at] += 1
    w.rgb *= 2
    n = m
    n[0, :] += w
    n[at, at] = 0
    print(w, n)
    n.fill(3)
    x, y, z = w
    print(n[2, 2], x, y, z, tm.vec4(*v, 1), tm.vec4(v, 1), tm.vec3(v.xy, 0))

methods(tm.vec3(1, 2, 3.5), tm.mat3(2, 1, 0, 0.5, 3, 1, 0, 1, 4), 1)  #> 3 3 3 [3, 3] 3 3 | 4.153312 4.272002 17.250000 0.240772 [0.240772, 0.481543, 0.842701] [0.194050, 0.388100, 0.679175] | 17.250000 [0.500000, 10.250000, -6.000000] -0.500000 [[1.000000, 2.000000, 3.500000], [2.000000, 4.000000, 7.000000]] | 12.500000 4.000000 0.000000 9.000000 20.000000 [[0.550000, -0.200000, 0.050000], [-0.100000, 0.400000, -0.100000], [0.025000, -0.100000, 0.275000]] [[2.000000, 0.500000, 0.000000], [1.000000, 3.000000, 1.000000], [0.000000, 1.000000, 4.000000]] | [4.000000, 10.000000, 16.000000] [3.000000, 10.500000, 16.000000] [[4.500000, 5.000000, 1.000000], [2.500000, 10.500000, 7.000000], [0.500000, 7.000000, 17.000000]] [[4.000000, 1.000000, 0.000000], [0.250000, 9.000000, 1.000000], [0.000000, 1.000000, 16.000000]] | 1 0 [1, 2, 3] [1, 2, 3] [1.000000, 2.000000, 3.000000] [1, 1, 1] | 0.500000 [0.500000, 3.000000, 1.000000] [1.000000, 3.000000, 1.000000] [[1.000000, 0.000000], [3.000000, 1.000000]] [2.000000, 0.000000] [2.000000, 3.500000] 2.000000 | [16.000000, 6.000000, 14.000000] [[18.000000, 7.000000, 14.000000], [0.500000, 0.000000, 1.000000], [0.000000, 1.000000, 4.000000]] | 3.000000 16.000000 6.000000 14.000000 [1.000000, 2.000000, 3.500000, 1.000000] [1.000000, 2.000000, 3.500000, 1.000000] [1.000000, 2.000000, 0.000000]

@ti.kernel
def constructors(v: tm.vec2, at: int):
    print(ti.Matrix.zero(int, 1, 2), ti.Matrix.one(float, 2), ti.Vector.zero(int, 2), ti.Vector.one(ti.u8, 2))
    print(ti.Matrix.identity(int, 2), ti.Matrix.diag(2, v.x), ti.Matrix.diag(dim=2, val=3))
    print(ti.Vector.unit(3, 1), ti.Vector.unit(2, 0, float), ti.Matrix.rows([v, v]), ti.Matrix.cols([v, v]))
    print(ti.Matrix([[i * j for j in range(2)] for i in range(2)]), ti.Vector([at, 0.5]), ti.Vector([1, 2], dt=float))
    print(ti.zero(v), ti.one(v), ti.zero(at), ti.select(v > 1, v, 0), ti.max(v, 1.5), ti.min(v, 1.5, 0.5), abs(-v), v**2, 2**v)

constructors(tm.vec2(1, 2), 1)  #> [[0, 0]] [1.000000, 1.000000] [0, 0] [1, 1] | [[1, 0], [0, 1]] [[1.000000, 0.000000], [0.000000, 1.000000]] [[3, 0], [0, 3]] | [0, 1, 0] [1.000000, 0.000000] [[1.000000, 2.000000], [1.000000, 2.000000]] [[1.000000, 1.000000], [2.000000, 2.000000]] | [[0, 0], [0, 1]] [1.000000, 0.500000] [1.000000, 2.000000] | [0.000000, 0.000000] [1.000000, 1.000000] 0 [0.000000, 2.000000] [1.500000, 2.000000] [0.500000, 0.500000] [1.000000, 2.000000] [1.000000, 4.000000] [2.000000, 4.000000]

# %% mistakes in kernels (CPU only)
in_kernel("v = tm.vec2(1); print(v[2])")  #!> TaichiIndexError
in_kernel("v = tm.vec2(1); print(v[-1])")  #> TaichiSyntaxError
in_kernel("v = tm.vec2(1); print(v[0, 0])")  #> TaichiIndexError
in_kernel("v = tm.vec2(1); print(v[0.5])")  #> TaichiTypeError
in_kernel("v = tm.vec2(1); print(v.z)")  #> TaichiSyntaxError
in_kernel("v = tm.vec2(1); print(v.xr)")  #> TaichiCompilationError
in_kernel("v = tm.vec2(1); print(v.colour)")  #> TaichiCompilationError
in_kernel("v = tm.vec2(1); v.xy = tm.vec3(1)")  #> TaichiTypeError
in_kernel("v = tm.vec2(1); v = tm.vec3(1)")  #> TaichiTypeError
in_kernel("v = tm.vec2(1); v = 2; print(v)")  #> [2.000000, 2.000000]
in_kernel("v = tm.vec2(1); v = [3, 4]; print(v)")  #> [3.000000, 4.000000]
in_kernel("s = 1.0; s = tm.vec2(1)")  #!> TaichiTypeError
in_kernel("s = 1.0; print(s[0])")  #> TaichiCompilationError
in_kernel("s = 1.0; print(s.x)")  #> TaichiCompilationError
in_kernel("s = 1.0; print(s.norm())")  #> TaichiCompilationError
in_kernel("m = tm.mat2(1); print(m[0])")  #> TaichiIndexError
in_kernel("m = tm.mat2(1); print(m[0][0])")  #> TaichiIndexError
in_kernel("m = tm.mat2(1); print(m.x)")  #> TaichiIndexError
in_kernel("print(tm.vec2(1) + tm.vec3(1))")  #> TaichiTypeError
in_kernel("print(tm.vec2(1) + tm.mat2(1))")  #> TaichiTypeError
in_kernel("print(tm.mat2(1) @ tm.vec3(1))")  #> TaichiCompilationError
in_kernel("print(tm.vec2(1) @ tm.vec2(1))")  #> 2.000000
in_kernel("print(tm.mat2(1) @ 2)")  #> TaichiCompilationError
in_kernel("print(tm.vec2(1).dot(tm.vec3(1)))")  #> TaichiTypeError
in_kernel("print(tm.mat2(1).dot(tm.mat2(1)))")  #> TaichiCompilationError
in_kernel("print(tm.vec4(1).cross(tm.vec4(1)))")  #> TaichiCompilationError
in_kernel("print(tm.vec2(1).cross(tm.vec3(1)))")  #> TaichiCompilationError
in_kernel("print(tm.vec2(1).transpose())")  #> TaichiCompilationError
in_kernel("print(tm.vec2(1).trace())")  #> TaichiCompilationError
in_kernel("print(tm.mat2(1).normalized())")  #> TaichiCompilationError
in_kernel("print(tm.mat2(1).outer_product(tm.vec2(1)))")  #> TaichiCompilationError
in_kernel("print(ti.Matrix.one(float, 2, 3).inverse())")  #> TaichiCompilationError
in_kernel("print(ti.Matrix.identity(float, 5).determinant())")  #> TaichiCompilationError
in_kernel("print(ti.Matrix.identity(float, 5).inverse())")  #> TaichiCompilationError
in_kernel("print(ti.Matrix([[2, 0], [0, 4]]).inverse())")  #> [[0.500000, 0.000000], [0.000000, 0.250000]]
in_kernel("print(ti.Matrix([[1, 2], [3]]))")  #> TaichiCompilationError
in_kernel("print(ti.Matrix.rows([tm.vec2(1), tm.vec3(1)]))")  #> TaichiCompilationError
in_kernel("print(ti.Vector(1.0))")  #> TaichiCompilationError
in_kernel("print(ti.Vector.unit(2, 2))")  #> TaichiCompilationError
in_kernel("print(tm.vec3(1, 2))")  #> TaichiCompilationError
in_kernel("a, b = tm.vec3(1)")  #> TaichiSyntaxError
in_kernel("a, b = tm.mat2(1)")  #!>
in_kernel("if tm.vec2(1):\n    pass")  #> TaichiTypeError
in_kernel("for x in tm.vec2(1):\n    pass")  #> TaichiCompilationError
in_kernel("v = tm.vec2(1, 2)\nfor x in ti.static(v):\n    print(x)")  #!> 1.000000 | 2.000000
in_kernel("v = tm.vec2(1, 2); n = 1; print(v[:n])")  #> TaichiCompilationError
in_kernel("v = tm.vec2(1, 2); print(sum(v), max(v), any(v), all(v))")  #!> 3.000000 2.000000 1 1
in_kernel("v = tm.ivec2(1, 0); print(not v, v and v, ~v, v << 1, v // 2, v / 2)")  #> [0, 1] [1, 0] [-2, -1] [2, 0] [0, 0] [0.500000, 0.000000]
in_kernel("v = ti.Matrix([[1.0], [2.0]]); print(v[1, 0], v.transpose(), v.norm())")  #> 2.000000 [[1.000000, 2.000000]] 2.236068
in_kernel("v = ti.Matrix([[1.0], [2.0]]); print(v[1])")  #> TaichiIndexError
in_kernel("v = tm.vec2(1, 2); print(v.to_list(), v.ndim)")  #!> [1.000000, 2.000000] 1
in_kernel("v = tm.vec2(1, 2); print(v + [1, 2], v * (3, 4))")  #> [2.000000, 4.000000] [3.000000, 8.000000]
in_kernel("v = ti.Vector([ti.u8(200), ti.u8(100)]); print(v.sum(), v + v)")  #> 44 [144, 200]
in_kernel("v = tm.ivec2(3, 4); print(v.norm(), v.normalized(), v.norm_sqr())")  #> 5.000000 [0.600000, 0.800000] 25
in_kernel("v = ti.Vector([tm.vec2(1, 2), tm.vec2(3, 4)]); print(v, v[1, 0])")  #!> [[1.000000, 2.000000], [3.000000, 4.000000]] 3.000000
in_kernel("v = ti.Matrix([1, 2]); print(v[1], v.n)")  #> 2 2

# %% a vector as the index
in_kernel("m = ti.Matrix([[1, 2], [3, 4]])\nI = ti.Vector([1, 0])\nprint(m[I])\nm[I] = 7\nprint(m)")  #> 3 | [[1, 2], [7, 4]]
in_kernel("m = ti.Matrix([[1, 2], [3, 4]])\nfor I in ti.static(ti.grouped(ti.ndrange(1, 2))):\n    print(m[I])")  #> 1 | 2
ti.Matrix([[1, 2], [3, 4]])[[1, 0]], list(ti.ndrange(1, (2, 4)).grouped())  #> [3, [[0, 2], [0, 3]]]
ti.Matrix([[1, 2], [3, 4]])[ti.Vector([1, 0])]  #!> 3
