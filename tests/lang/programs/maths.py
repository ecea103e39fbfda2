# %% scalar functions
@ti.kernel
def functions(x: float, n: int):
    print(ti.sin(x), ti.cos(x), ti.tan(x), ti.asin(x), ti.acos(x), ti.tanh(x), ti.atan2(x, n))
    print(ti.exp(x), ti.log(n), ti.sqrt(n), ti.rsqrt(x), ti.pow(x, n), ti.pow(n, 2), ti.pow(n, x), pow(x, 2))
    print(ti.floor(-x), ti.ceil(x), ti.round(x), ti.round(-x), ti.floor(x, int), ti.ceil(x, dtype=ti.i8), ti.round(x, ti.i32))
    print(ti.abs(-n), abs(-x), ti.min(x, n), ti.max(1, n, 2), min(n, 1), max(x, 0))
    print(-n // 2, -n % 2, ti.raw_div(-n, 2), ti.raw_mod(-n, 2), -x // 0.3, -x % 0.3, n / 2, n**2, 2**n, x**-1)
    print(n << 2, -n >> 1, ti.bit_shr(-n, 28), n & 1, n | 4, n ^ 1, ~n, not n, +n)
    print(ti.cast(x * 5, int), int(-x * 5), float(n), ti.cast(n * 100, ti.u8), ti.bit_cast(x, ti.u32), ti.f64(n), ti.i8(n))
    print(ti.select(n > 1, x, n), x if n else 2, n and 5, 0 or n, 1 < n < 4, n == 3.0, ti.one(x), ti.zero(n))

functions(0.5, 3)  #> 0.479426 0.877583 0.546302 0.523599 1.047198 0.462117 0.165149 | 1.648721 1.098612 1.732051 1.414214 0.125000 9 1.732051 0.250000 | -1.000000 1.000000 1.000000 -1.000000 0 1 1 | 3 0.500000 0.500000 3 1 0.500000 | -2 1 -1 -1 -2.000000 0.100000 1.500000 9 8 2.000000 | 12 -2 15 1 7 2 -4 0 3 | 2 -2 3.000000 44 1056964608 3.000000000000 3 | 0.500000 0.500000 5 3 1 1 1.000000 0
ti.sin(1), ti.sqrt(4), ti.floor(1.5), ti.ceil(1.5), ti.abs(-1), ti.max(1, 2.5), ti.min(3, 2), ti.pow(2, 3), ti.atan2(1, 2), ti.exp(1), ti.rsqrt(4)  #> [0.841471, 2.0, 1.0, 2.0, 1, 2.5, 2, 8, 0.463648, 2.71828, 0.5]
ti.round(2.5), ti.round(1.4)  #> [2.0, 1.0]
ti.sin(ti.Vector([0.0, 1.0])), ti.max(ti.Vector([1, 5]), 2)  #> [[0.0, 0.841471], [2, 5]]
ti.sin(np.array([0.0, 1.0]))  #> [0.0, 0.841471]
ti.sqrt(np.ones((2, 1, 1)))  #> [[[1.0]], [[1.0]]]
ti.max(np.array([1, 5]), 2)  #> [2, 5]
ti.select(1, 2, 3)  #> 2
ti.raw_div(7, 2), ti.raw_mod(7, 2)  #> [3, 1]
ti.random()  #> IndexError
ti.randn()  #> TaichiSyntaxError
ti.atomic_add(1, 2)  #> TaichiSyntaxError
ti.static(3)  #> 3
list(ti.ndrange(2, (1, 3)))  #> [[0, 1], [0, 2], [1, 1], [1, 2]]

# %% mistakes with scalars (CPU only)
in_kernel("x = 1.5; print(x & 1)")  #> TaichiTypeError
in_kernel("x = 1.5; print(x << 1)")  #> TaichiTypeError
in_kernel("x = 1.5; print(~x)")  #> TaichiTypeError
in_kernel("x = 1.5; print(not x)")  #> TaichiTypeError
in_kernel("x = 1.5; print(x and x)")  #> TaichiTypeError
in_kernel("x = 1.5\nif x:\n    print(1)")  #> TaichiTypeError
in_kernel("x = 1.5\nwhile x:\n    x = 0")  #> TaichiTypeError
in_kernel("x = 1.5; print(1 if x else 2)")  #> TaichiTypeError
in_kernel("x = 1.5; print(ti.select(x, 1, 2))")  #> TaichiTypeError
in_kernel("x = 1.5; print(ti.bit_cast(x, ti.i64))")  #!> TaichiTypeError
in_kernel("x = 1.5; print(ti.cast(x, 'text'))")  #> TaichiCompilationError
in_kernel("x = 1.5; print(ti.cast(x, tm.vec2))")  #> TaichiCompilationError
in_kernel("x = tm.vec2(1.5); print(ti.cast(x, tm.ivec2))")  #!> [1, 1]
in_kernel("x = 1.5; print(ti.sin(x, x))")  #> TaichiTypeError
in_kernel("print(ti.sin('text'))")  #> TaichiTypeError
in_kernel("x = 1.5; print(ti.min(x))")  #> 1.500000
in_kernel("print(ti.min())")  #> TaichiCompilationError
in_kernel("x = 1.5; print(round(x))")  #> TaichiTypeError
in_kernel("x = 1.5; print(x + 'text')")  #> TaichiTypeError
in_kernel("x = 1.5; print(x + None)")  #> TaichiTypeError
in_kernel("x = 1.5; print(divmod(x, 1))")  #> TaichiTypeError
in_kernel("x = 1.5; print(ti.raw_mod(x, 1))")  #!> 0.500000
in_kernel("x = 3000000000")  #> TaichiTypeError
in_kernel("x = ti.u32(3000000000); print(x, ti.i64(1) << 40, ti.u64(2**64 - 1))")  #> 3000000000 1099511627776 18446744073709551615
in_kernel("print(ti.u8(300))")  #> TaichiTypeError
in_kernel("print(ti.i32(1.5))")  #> TaichiTypeError
in_kernel("print(ti.f32(1, 2))")  #> TaichiSyntaxError
in_kernel("print(int(1, 2))")  #> TaichiCompilationError
in_kernel("n = 2; print(n ** -1)")  #> RuntimeError
in_kernel("x = 1.0; print(np.sin(x))")  #> TaichiTypeError
in_kernel("import math")  #> TaichiSyntaxError
in_kernel("print(ti.random(ti.u8) * 0)")  #!> 0
in_kernel("print(ti.random(tm.vec2))")  #> TaichiCompilationError
in_kernel("print(ti.randn(int))")  #> TaichiTypeError
in_kernel("print(ti.random(dtype=ti.f64) < 1, ti.random(int) * 0, ti.randn(ti.f64) < 99)")  #> 1 0 1
in_kernel("x = 6.0; fraction, exponent = ti.frexp(x); print(fraction, exponent)")  #!> 0.750000 3

# %% promotion
START = "a = ti.i8(100); b = ti.u8(200); c = ti.u32(1); d = ti.i64(1); e = ti.f64(1.0)\n"
in_kernel(START + "print(int(a + a), int(b + b), int(a + b), b + 100, a * 2, c - 2, a - c, d << 40, int(~b), a // 3, a / 3)")  #> -56 144 44 300 200 4294967295 99 1099511627776 55 33 33.333332
in_kernel(START + "print(e / 3 * 1e9, c < a, int(ti.max(a, b)), ti.min(c, a), int(b << 1), int(-b))")  #!> 333333333.333333 1 200 1 144 56

# %% half precision
h = ti.field(ti.f16, 4)
h.from_numpy(np.array([0.1, 1000.5, 65504, 1e-7], np.float32))
h, str(h.to_numpy().dtype), h[0]  #> [[0.0999756, 1000.5, 65504.0, 1.19209e-07], 'float16', 0.0999756]
h[3] = 2.3
v = ti.Vector.field(2, ti.f16, 2)
v.fill(0.3)
a = ti.ndarray(ti.f16, 2)

@ti.kernel
def halves(x: ti.f16, a: ti.types.ndarray()) -> ti.f16:
    print(h[1] + x, h[0] * 3, ti.floor(h[3]), -h[3], ti.abs(x), ti.max(x, h[0]), h[3] > x, int(h[1]), ti.bit_cast(x, ti.u16))
    print(ti.sqrt(h[3]), ti.sin(x), ti.exp(x), h[3] ** x, ti.f16(0.1), ti.cast(2049, ti.f16))
    for i in range(8):
        a[0] += x
        ti.atomic_max(a[1], ti.cast(i, ti.f16))
        v[i % 2] += x
    return h[2] + h[2]

halves(0.25, a)  #> 1001.000000 0.299805 2.000000 -2.300781 0.250000 0.250000 1 1000 13312 | 1.516602 0.247437 1.284180 1.231445 0.099976 2048.000000 | inf
a, v  #> [[2.0, 7.0], [[1.2998, 1.2998], [1.2998, 1.2998]]]

# %% ti.math
@ti.kernel
def entrywise(v: tm.vec3, x: float):
    print(tm.mix(v, 1, x), tm.clamp(v, 0, 1), tm.step(x, v), tm.fract(v), tm.smoothstep(0, 3, v), tm.sign(v), tm.sign(0 * x), tm.mod(v, 2))
    print(tm.log2(x), tm.degrees(x), tm.radians(v), tm.isnan(v), tm.isinf(x / 0.0), tm.floor(v), tm.ceil(v), tm.round(v), tm.max(v, x), tm.min(v, x), tm.pow(x, 2))
    print(tm.sin(x), tm.cos(x), tm.tan(x), tm.asin(x), tm.acos(x), tm.atan2(x, v), tm.tanh(x), tm.exp(x), tm.log(x), tm.sqrt(x), tm.pi, tm.e)
    n = int(x * 10)
    print(tm.popcnt(n), tm.clz(n), tm.sign(n), tm.clamp(n, 0, 3), tm.step(1, n), tm.mix(n, 1, 2), tm.clamp(x=n, xmin=6, xmax=9))

entrywise(tm.vec3(-1.25, 0.75, 2.5), 0.5)  #> [-0.125000, 0.875000, 1.750000] [0.000000, 0.750000, 1.000000] [0.000000, 1.000000, 1.000000] [0.750000, 0.750000, 0.500000] [0.000000, 0.156250, 0.925926] [-1.000000, 1.000000, 1.000000] 0.000000 [0.750000, 0.750000, 0.500000] | -1.000000 28.647890 [-0.021817, 0.013090, 0.043633] [0, 0, 0] 1 [-2.000000, 0.000000, 2.000000] [-1.000000, 1.000000, 3.000000] [-1.000000, 1.000000, 3.000000] [0.500000, 0.750000, 2.500000] [-1.250000, 0.500000, 0.500000] 0.250000 | 0.479426 0.877583 0.546302 0.523599 1.047198 [2.761086, 0.588003, 0.197396] 0.462117 1.648721 -0.693147 0.707107 3.141593 2.718282 | 2 29 1.000000 3 1.000000 -3.000000 6

@ti.kernel
def geometry(v: tm.vec3, n: tm.vec3, x: float):
    print(tm.length(v), tm.distance(v, n), tm.normalize(v), tm.dot(v, n), tm.cross(v, n), tm.cross(v.xy, n.xy), tm.vdir(x))
    print(tm.reflect(v, n), tm.refract(tm.normalize(v), n, x), tm.refract(tm.normalize(v), n, 9.0))
    print(tm.eye(2), tm.determinant(tm.mat2(v, x)), tm.inverse(tm.mat2(v, x)), tm.rotation2d(x))
    print(tm.translate(x, 2, 3), tm.scale(x, 2, 3))
    print(tm.rot_by_axis(v, x), tm.rotation3d(x, 0.2, 0.3), tm.rot_yaw_pitch_roll(x, 0.2, 0.3))
    z, w = v.xy, v.yz
    print(tm.cmul(z, w), tm.cdiv(z, w), tm.cconj(z), tm.cinv(z), tm.csqrt(z), tm.cexp(z), tm.clog(z), tm.cpow(z, 3), tm.cpow(z, x), tm.csqrt(z * 0), tm.cpow(z * 0, 2))
    print(tm.uvec3(1, 2, 3), tm.vec4(z, w), tm.mat2(z, w), tm.mat2([1, 2], [3, 4]))

geometry(tm.vec3(-1.25, 0.75, 2.5), tm.vec3(0, 0.6, -0.8), 0.5)  #> 2.893959 3.531996 [-0.431934, 0.259161, 0.863868] -1.550000 [-2.100000, -1.000000, -0.750000] -0.750000 [0.877583, 0.479426] | [-1.250000, 2.610000, 0.020000] [-0.215967, -0.253632, 0.942883] [-0.000000, 0.000000, 0.000000] | [[1.000000, 0.000000], [0.000000, 1.000000]] -2.500000 [[-0.200000, 0.300000], [1.000000, 0.500000]] [[0.877583, -0.479426], [0.479426, 0.877583]] | [[1.000000, 0.000000, 0.000000, 0.500000], [0.000000, 1.000000, 0.000000, 2.000000], [0.000000, 0.000000, 1.000000, 3.000000], [0.000000, 0.000000, 0.000000, 1.000000]] [[0.500000, 0.000000, 0.000000, 0.000000], [0.000000, 2.000000, 0.000000, 0.000000], [0.000000, 0.000000, 3.000000, 0.000000], [0.000000, 0.000000, 0.000000, 1.000000]] | [[0.900422, 0.400457, -0.169926, 0.000000], [-0.427864, 0.885805, -0.179673, 0.000000], [0.078570, 0.234487, 0.968939, 0.000000], [0.000000, 0.000000, 0.000000, 1.000000]] [[0.964441, 0.174349, -0.198636, 0.000000], [-0.050940, 0.860089, 0.507594, 0.000000], [0.259343, -0.479426, 0.838387, 0.000000], [0.000000, 0.000000, 0.000000, 1.000000]] [[0.866534, 0.289629, -0.406489, 0.000000], [-0.168350, 0.936293, 0.308242, 0.000000], [0.469869, -0.198669, 0.860089, 0.000000], [0.000000, 0.000000, 0.000000, 1.000000]] | [-2.812500, -2.562500] [0.137615, 0.541284] [-1.250000, -0.750000] [-0.588235, -0.352941] [0.322287, 1.163559] [0.209632, 0.195293] [0.376886, 2.601173] [0.156251, 3.093750] [0.322287, 1.163559] [0.000000, 0.000000] [0.000000, 0.000000] | [1, 2, 3] [-1.250000, 0.750000, 0.750000, 2.500000] [[-1.250000, 0.750000], [0.750000, 2.500000]] [[1.000000, 2.000000], [3.000000, 4.000000]]
tm.clamp(5, 0, 1), tm.mix(0, 2, 0.5), tm.length(tm.vec2(3, 4)), tm.normalize(tm.vec2(3, 4)), tm.dot(tm.vec2(1), tm.vec2(2))  #!> [1, 1.0, 5.0, [0.6, 0.8], 4.0]
tm.cross(tm.vec3(1, 0, 0), tm.vec3(0, 1, 0)), tm.radians(90), tm.fract(1.5), tm.inf, tm.log2(8)  #!> [[0.0, 0.0, 1.0], 1.5708, 0.5, inf, 3.0]
tm.rotation2d(0.5)  #!> [[0.877583, -0.479426], [0.479426, 0.877583]]
in_kernel("print(tm.ivec2(tm.vec2(1.5)))")  #!> [1, 1]
in_kernel("print(ti.round(2.5), ti.round(tm.vec2(0.5, 2.5)), ti.round(ti.Vector([0.5, 2.5])))")  #> 2.000000 [1.000000, 3.000000] [1.000000, 3.000000]
in_kernel("x = -2.0; print(tm.length(x))")  #> TaichiCompilationError
in_kernel("x = -2.0; print(tm.normalize(x))")  #> TaichiCompilationError
in_kernel("x = -2.0; print(tm.dot(x, x))")  #> TaichiCompilationError
in_kernel("x = -2.0; print(tm.popcnt(x))")  #> TaichiTypeError
in_kernel("x = -2.0; print(tm.clamp(x, 1))")  #> TaichiSyntaxError
in_kernel("print(tm.cross(tm.vec4(1), tm.vec4(1)))")  #> TaichiCompilationError
in_kernel("print(tm.inverse(tm.vec2(1)))")  #> TaichiCompilationError
in_kernel("print(tm.atan(1.0))")  #> TaichiCompilationError

# %% atomics
total = ti.field(ti.i32, 8)
v = ti.Vector.field(2, ti.f32, ())

@ti.kernel
def update():
    total[2], total[3], total[5] = 1, 99, 255
    for i in range(1, 6):
        ti.atomic_add(total[0], i)
        ti.atomic_sub(total[1], i)
        ti.atomic_mul(total[2], i)
        ti.atomic_min(total[3], i)
        ti.atomic_max(total[4], i)
        ti.atomic_and(total[5], ~i)
        ti.atomic_or(total[6], i)
        ti.atomic_xor(total[7], i)
        ti.atomic_max(v[None], tm.vec2(i, -i))
    local = 5
    print(ti.atomic_add(local, 2), local, ti.atomic_sub(v[None], 1), ti.atomic_min(v[None].x, 0))

update()  #> 5 7 [5.000000, 0.000000] 4.000000
total, v  #> [[15, -15, 120, 1, 5, 248, 7, 1], [0.0, -1.0]]
in_kernel("ti.atomic_add(1, 2)")  #> TaichiSyntaxError
in_kernel("ti.atomic_add(total[0] + 1, 2)")  #> TaichiSyntaxError
in_kernel("ti.atomic_add(total, 2)")  #!> TaichiSyntaxError
in_kernel("ti.atomic_and(v[None].x, 2)")  #!> TaichiTypeError
in_kernel("ti.atomic_add(total[0], tm.ivec2(1))")  #> TaichiTypeError
in_kernel("ti.atomic_add(total[0])")  #> TaichiTypeError
