# %% a ray tracer
import enum
import math

class Kind(enum.IntEnum):
    MATTE = 1
    MIRROR = 2

Hit = ti.types.struct(t=float, normal=tm.vec3, kind=int)

@ti.dataclass
class Ray:
    origin: tm.vec3
    direction: tm.vec3

    @ti.func
    def at(self, t):
        return self.origin + t * self.direction

@ti.dataclass
class Sphere:
    centre: tm.vec3
    radius: ti.f32
    kind: ti.i32

    @ti.func
    def hit(self, ray: Ray, nearest: float) -> Hit:
        offset = ray.origin - self.centre
        b, result = offset.dot(ray.direction), Hit(t=tm.inf)
        square = b * b - offset.norm_sqr() + self.radius**2
        if square > 0 and 1e-3 < -b - ti.sqrt(square) < nearest:
            result.t = -b - ti.sqrt(square)
            result.normal = tm.normalize(ray.at(result.t) - self.centre)
            result.kind = self.kind
        return result

@ti.data_oriented
class Scene:
    def __init__(self, spheres):
        self.listed, self.spheres = spheres, Sphere.field()
        ti.root.dense(ti.i, len(spheres)).place(self.spheres)
        self.image = tm.vec3.field(shape=(3, 2))
        for i, sphere in enumerate(spheres):
            self.spheres[i] = sphere

    @ti.func
    def nearest(self, ray):
        best = Hit(t=1e9)
        for i in range(self.spheres.shape[0]):
            hit = self.spheres[i].hit(ray, best.t)
            if hit.t < best.t:
                best = hit
        return best.kind != 0, best.t, best.normal, best.kind

    @ti.kernel
    def render(self, eye: tm.vec3, angle: float):
        for u, v in self.image:
            uv = (ti.Vector([u, v]) + 0.5) / ti.Vector(self.image.shape) - 0.5
            ray = Ray(eye, tm.vec3(uv * ti.tan(angle * math.pi / 180), -1).normalized())
            colour = tm.vec3(1)
            for _ in range(4):
                found, t, normal, kind = self.nearest(ray)
                if not found:
                    colour *= tm.mix(tm.vec3(1), tm.vec3(0.5, 0.7, 1), ray.direction.y)
                    break
                colour *= 0.5 if kind == Kind.MATTE else 0.9
                ray = Ray(origin=ray.at(t), direction=tm.reflect(ray.direction, normal))
            self.image[u, v] = ti.pow(colour, 1 / 2.2)

scene = Scene([Sphere(tm.vec3(0, 0, -2), 0.7, Kind.MIRROR), Sphere([0, -101, -2], 100, 1)])
scene.render(tm.vec3(0), 45)
scene.image  #> [[[0.698642, 0.711277, 0.72974], [0.945796, 0.967915, 1.0]], [[0.51784, 0.596646, 0.695616], [0.708198, 0.816894, 0.953238]], [[0.698642, 0.711277, 0.72974], [0.945796, 0.967915, 1.0]]]

# %% a step of MPM
dim, n, dx, dt = 2, 8, 1 / 8, np.float32(1e-2)
GRAVITY, OFFSETS = np.array([0, -9.8]), [(0, 0), (1, 1)]
x, F = ti.Vector.field(dim, float, 3), ti.Matrix.field(dim, dim, float, 3)
grid_v, grid_m = ti.Vector.field(dim, float, (2,) + (n,) * dim), ti.field(float, (n,) * dim)
x.from_numpy(np.array([[0.3, 0.4], [0.35, 0.45], [0.6, 0.5]]))
F.fill([[1.1, 0.1], [0, 0.95]])

@ti.kernel
def step(frame: ti.i32) -> ti.f32:
    grid_m.fill(0)
    for p in x:
        base = (x[p] / dx - 0.5).cast(int)
        fx = x[p] / dx - base
        w = [0.5 * (1.5 - fx) ** 2, 0.75 - (fx - 1) ** 2, 0.5 * (fx - 0.5) ** 2]
        U, sig, V = ti.svd(F[p])
        J = 1.0
        for d in ti.static(range(dim)):
            sig[d, d] = min(max(sig[d, d], 0.97), 1.05)
            J *= sig[d, d]
        F[p] = U @ sig @ V.transpose()
        stress = (F[p] - U @ V.transpose()) @ F[p].transpose() + ti.Matrix.identity(float, dim) * J * (J - 1)
        for offset in ti.static(ti.grouped(ti.ndrange(*(3,) * dim))):
            weight = 1.0
            for d in ti.static(range(dim)):
                weight *= w[offset[d]][d]
            grid_v[frame, base + offset] += weight * stress @ (offset - fx)
            grid_m[base + offset] += weight
    fastest = 0.0
    for I in ti.grouped(grid_m):
        if grid_m[I] > 0:
            grid_v[frame, I] += dt * ti.Vector(GRAVITY) + [0, GRAVITY[1] * dt]
        outside = (I < 3) & (grid_v[frame, I] < 0) | (I > n - 3) & (grid_v[frame, I] > 0)
        grid_v[frame, I] = ti.select(outside, 0, grid_v[frame, I])
        for a, b in ti.static(OFFSETS):
            ti.atomic_max(fastest, grid_v[frame, I + ti.Vector([a, b])].norm() if all(I < n - 1) else 0)
    return fastest

step(1), F[0], grid_m[3, 3]  #> [0.200533, [[1.04208, 0.0713978], [-0.0270218, 0.975518]], 0.5751]

# %% annotations (CPU only)
import functools
import typing

x = ti.field(int, 3)

@ti.func
def pair(a: ti.i32) -> (ti.i32, ti.f32):
    return a, a

@ti.func
def typed_pair(a: int) -> typing.Tuple[int, tm.vec2]:
    return a, tm.vec2(a)

@ti.func
def of_any_size(v: ti.types.vector()) -> float:
    return v.sum()

@ti.func
def nothing(a: ti.template()) -> None:
    a[0] = 1

in_kernel("a, b = pair(1); print(a, b)")  #!> 1 1.000000
in_kernel("print(of_any_size(tm.vec3(1)))")  #!> 3.000000
in_kernel("c, d = typed_pair(2); print(c, d)")  #!> 2 [2.000000, 2.000000]
in_kernel("nothing(x)")

@ti.func
def by_class(v: ti.Vector):
    return v.x  #> TaichiSyntaxError

@ti.func
def by_matrix_class(v: ti.Matrix):
    return v.sum()  #> TaichiSyntaxError

@ti.func
def by_field_class(f: ti.Field):
    return f[0]  #> TaichiSyntaxError

@ti.func
def by_numpy(a: np.float32):
    return a  #> TaichiSyntaxError

@ti.func
def by_any(a: typing.Any):
    return a  #> TaichiSyntaxError

@ti.func
def gives_class(a) -> ti.Vector:
    return ti.Vector([a, a])

in_kernel("print(gives_class(1))")  #> [1, 1]

@ti.func
def gives_template(a) -> ti.template():
    return a

in_kernel("print(gives_template(1))")  #> 1

@ti.kernel
def bare(f: ti.template, a: ti.types.ndarray):
    f[0] = a[0]  #!>

def counted(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) + 1
    return wrapper

@counted
@ti.kernel
def decorated(a: int) -> int:
    return a

decorated(1)  #> 2

def make(scale):
    @ti.kernel
    def scaled(a: int) -> int:
        return a * scale
    return scaled

make(2)(3), make(3)(3)  #> [6, 9]

# %% struct corners (CPU only)
@ti.dataclass
class Complex:
    re: float
    im: float

    @ti.func
    def __add__(self, other):
        return Complex(self.re + other.re, self.im + other.im)

    @ti.func
    def conjugate(self):
        self.im = -self.im

    @ti.func
    def twice_conjugated(self):
        self.conjugate()
        self.conjugate()
        return self.im

    @staticmethod
    @ti.func
    def unit():
        return Complex(1, 0)

@ti.dataclass
class Shape:
    form: int
    size: tm.ivec2
    z: Complex

@ti.func
def changes_a_copy(z):
    z.re = 9
    z.conjugate()

shapes, LISTED = Shape.field(shape=2), [Complex(1, 2), Complex(3, 4)]
in_kernel("z = Complex(1, 2); print(z.twice_conjugated()); changes_a_copy(z); print(z.re, z.im)")  #> 2.000000 | 1.000000 2.000000
in_kernel("z = Complex(1, 2) + Complex(3, 4); print(z.im)")  #!> 6.000000
in_kernel("print(Complex.unit().re)")  #!> 1.000000
in_kernel("s = shapes[0]; s.form = 1; s.size.y = 2; s.z.im = 3; s.z.conjugate(); shapes[1] = s; shapes[1].z.conjugate()")
shapes[0].form, shapes[1].form, shapes[1].z.im  #> [0, 1, 3.0]
in_kernel("shapes[0], shapes[1] = shapes[1], shapes[0]")
in_kernel("for k in ti.static(range(2)):\n    print(LISTED[k].im)")  #> 2.000000 | 4.000000
in_kernel("z = LISTED[1]; z.re += 1; print(z.re, LISTED[1].re)")  #> 4.000000 3.000000
in_kernel("zs = [Complex(1, 2), Complex(3, 4)]; zs[1].re = 5; print(zs[1].re)")  #> 5.000000
in_kernel("LISTED[0].re = 5")  #> TaichiSyntaxError
in_kernel("z = Complex(1, 2); z = {'re': 3, 'im': 4}; print(z.im, isinstance(z, Complex))")  #> 4.000000 1
in_kernel("print(ti.select(True, Complex(1, 2), Complex(3, 4)).re)")  #> TaichiTypeError
in_kernel("print(Complex(1, 2) == Complex(1, 2))")  #> 0
in_kernel("z = ti.zero(Complex(1, 2))")  #> TaichiTypeError
in_kernel("shapes[0].z = Shape()")  #> TaichiTypeError

# %% a field that is one list
found = ti.field(int)
ti.root.dynamic(ti.i, 16).place(found)
in_kernel("found.append(3); found.append(4); print(found.length(), found[1])")  #> 2 4
in_kernel("found.deactivate(); print(found.length())")  #> 0

# %% a starred vector
in_kernel("v = tm.ivec2(1, 2); print(ti.Vector([*v, 3]), ti.Vector([7, *v]), max(0, *v))")  #!> [1, 2, 3] [7, 1, 2] 2

# %% profiler (CPU only)
ti.init(ti.cpu, kernel_profiler=True)

@ti.kernel
def nothing():
    pass

nothing(), nothing(), ti.sync()  #> [None, None, None]
ti.profiler.get_kernel_profiler_total_time() >= 0  #> True
ti.profiler.clear_kernel_profiler_info()
ti.profiler.clear_scoped_profiler_info()
ti.profiler.query_kernel_profiler_info("absent").counter  #> 0

# %% annotations of results that are wrong
@ti.func
def with_distance(v) -> tm.vec2:
    return v, v.sum()
@ti.func
def brightness(v) -> tm.vec3:
    return v.max()
@ti.func
def padded(v) -> ti.types.struct(a=int):
    return tm.vec3(v, 0)
in_kernel("v, d = with_distance(tm.vec2(1, 2))\nprint(d, brightness(v), padded(v))")  #> 3.0 2.0 [1.0, 2.0, 0.0]

# %% the type of a vector reaches NumPy
@ti.kernel
def corner() -> tm.vec2:
    return tm.vec2(1, 2)
v = tm.vec3(1, 2, 3)
{str(each.to_numpy().dtype) for each in (v, v + v, 2 * v, v.normalized(), v.xy, v.cross(v), tm.mat3(1).transpose() @ v, corner())} == {"float32"}  #> True
[str(np.array(each).dtype) for each in ([v, v], tm.ivec2(1) + 1, ti.Vector([1, 2], ti.u8), v + ti.Vector([0.5, 1, 2]))]  #> ['float32', 'int32', 'uint8', 'float64']
tm.ivec2(1, 3) / 2, tm.vec2(1, 3) > 2  #> [[0.5, 1.5], [False, True]]
ti.Vector([200, 1], ti.u8) * 2, (tm.vec2(1e30) * 1e30).to_numpy() > 1e61  #!> [[400, 2], [False, False]]

# %% arguments by keyword, and integers as flags
in_kernel("a = 4.0\nv = tm.vec2(0)\nv.fill(val=a)\nprint(ti.atan2(x2=a, x1=0), ti.select(cond=a > 1, x1=1, x2=2), ti.sqrt(x=v), ti.pow(a, exponent=2))")  #> 0.0 1 [2.0, 2.0] 16.0
@ti.kernel
def flag(on: bool) -> int:
    return on
flag(2), flag(0)  #> [1, 0]

# %% digits of quotients and of printed numbers
in_kernel("a = ti.f16(3)\nprint(a / 7 * 1000, 7 / a * 1000)")  #> 428.571 2333.333
@ti.kernel
def tiny():
    print(ti.f64(3) / 7e6, end="e6\n")
tiny()  #> 0.428571
