# %% arguments (CPU only)
x = ti.field(ti.f32, 4)

@ti.kernel
def scaled(a: ti.i32, b: float, v: tm.vec2) -> ti.f32:
    return a * b + v.y

scaled(2, 1.5, tm.vec2(1)), scaled(b=2, a=np.int64(3), v=[1, 2]), scaled(True, np.float32(1), (1, 2)), scaled(1, 1, np.ones(2))  #> [4.0, 8.0, 3.0, 2.0]
scaled(1.5, 1, [1, 2])  #> TaichiRuntimeTypeError
scaled(1, "text", [1, 2])  #> AttributeError
scaled(1, x, [1, 2])  #> AttributeError
scaled(1, None, [1, 2])  #> AttributeError
scaled(1, 1, 1)  #> TypeError
scaled(1, 1, [1, 2, 3])  #!> TaichiRuntimeTypeError
scaled(1, 1, [1])  #> IndexError
scaled(1, 1)  #> TaichiSyntaxError
scaled(1, 1, [1, 2], 4)  #> TaichiSyntaxError
scaled(1, 1, [1, 2], a=1)  #> TaichiSyntaxError
scaled(1, 1, [1, 2], c=1)  #> TaichiSyntaxError
scaled(2**31, 1, [1, 2])  #!> TaichiRuntimeTypeError
scaled.__name__  #> 'scaled'

@ti.kernel
def untyped(a):
    pass  #> TaichiSyntaxError

@ti.kernel
def text(a: str):
    pass  #> TaichiSyntaxError

@ti.kernel
def starred(*a: int):
    pass  #> TaichiSyntaxError

@ti.kernel
def keywords(**a: int):
    pass  #> TaichiSyntaxError

@ti.kernel
def keyword_only(*, a: int):
    pass  #!>

@ti.kernel
def default(a: int = 3) -> int:
    return a  #!>

@ti.kernel
def assigns(a: int):
    a = 1

assigns(1)  #> TaichiSyntaxError

@ti.kernel
def assigns_entry(v: tm.vec2) -> float:
    v.x = 5
    return v.x

assigns_entry([1, 2])  #!> 5.0

@ti.kernel
def unsigned(a: ti.u8, flag: bool) -> ti.u8:
    return a + flag

unsigned(255, True)  #> 0
unsigned(-1, False)  #> TypeError

# %% results
@ti.kernel
def matrix() -> ti.types.matrix(2, 2, int):
    return ti.Matrix([[1, 2], [3, 4]])

matrix()  #> [[1, 2], [3, 4]]

@ti.kernel
def several() -> tuple[int, float, tm.vec2]:
    return 1, 2, tm.vec2(3)

several()  #> [1, 2.0, [3.0, 3.0]]

@ti.kernel
def truth() -> bool:
    return 2 > 1

truth()  #!> True

@ti.kernel
def listed() -> tm.vec2:
    return [1, 2]

listed()  #> [1.0, 2.0]

@ti.kernel
def nothing() -> None:
    pass

nothing()  #!>

@ti.kernel
def unannotated():
    return 1

unannotated()  #> TaichiSyntaxError

@ti.kernel
def missing() -> int:
    pass

missing()  #> TaichiSyntaxError

@ti.kernel
def vector_for_scalar() -> int:
    return tm.ivec2(1)

vector_for_scalar()  #> TaichiCompilationError

@ti.kernel
def scalar_for_vector() -> tm.vec2:
    return 1.0

scalar_for_vector()  #> TaichiCompilationError

@ti.kernel
def too_long() -> tm.vec2:
    return tm.vec3(1)

too_long()  #> TaichiCompilationError

@ti.kernel
def too_few() -> tuple[int, int]:
    return 1

too_few()  #> TaichiCompilationError

# %% functions (CPU only)
x = ti.field(ti.i32, 4)

@ti.func
def add(a, b=10):
    a += b
    return a

@ti.func
def swap(a: ti.template(), b: ti.template()):
    a, b = b, a

@ti.func
def typed(a: int, v: tm.ivec2) -> float:
    return a + v.x

@ti.func
def factorial(n: ti.template()):
    if ti.static(n <= 1):
        return 1
    else:
        return n * factorial(n - 1)

@ti.func
def apply(f: ti.template(), a):
    return f(a), f(a, b=1)

@ti.func
def fill(f):
    for i in f:
        f[i] = i

@ti.pyfunc
def both(a):
    return ti.Vector([a, 2 * a]).sum()

@ti.real_func
def first_above(limit: int) -> int:
    for i in range(100):
        if i * i > limit:
            return i
    return -1

@ti.kernel
def calls():
    a, b = 1, 2
    swap(a, b)
    fill(x)
    swap(x[0], x[3])
    print(a, b, add(a), add(a, b=b), add(*(1, 2)), typed(1.9, tm.ivec2(2)), factorial(5), *apply(add, 1), both(a), first_above(10), x[0])

calls()  #> 2 1 12 3 3 3.000000 120 11 2 6 4 3
both(2)  #> 6
add(1)  #> TaichiSyntaxError
first_above(1)  #> TaichiSyntaxError
in_kernel("add()")  #> TaichiSyntaxError
in_kernel("add(1, 2, 3)")  #> TaichiSyntaxError
in_kernel("add(1, c=3)")  #> TaichiSyntaxError
in_kernel("typed(1, 1)")  #> TaichiSyntaxError
in_kernel("typed(tm.vec2(1), tm.vec2(1))")
in_kernel("typed(1, tm.vec3(1))")  #> TaichiSyntaxError
in_kernel("a = 1; swap(a, 2)")  #> TaichiSyntaxError
in_kernel("a = fill(x)")
in_kernel("a = add; print(a(1))")  #!> 11
in_kernel("calls()")  #!> TaichiSyntaxError
in_kernel("def inner():\n    pass")  #> TaichiSyntaxError
in_kernel("f = lambda a: a")  #> TaichiSyntaxError

@ti.real_func
def bump(a: ti.ref(ti.i32)):
    a += 1

in_kernel("a = 1; bump(a); print(a)")  #> 2

@ti.real_func
def fibonacci(n: int) -> int:
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)

in_kernel("print(fibonacci(10))")  #> 55

# %% classes (CPU only)
@ti.data_oriented
class Base:
    GAIN = 2

    def __init__(self, n):
        self.n, self.x = n, ti.field(ti.i32, n)

    @ti.func
    def value(self, i):
        return i

    @staticmethod
    @ti.func
    def twice(a):
        return a * 2

    @classmethod
    @ti.func
    def gained(cls, a):
        return a * cls.GAIN

    @property
    def last(self):
        return self.n - 1

    @property
    @ti.kernel
    def total(self) -> int:
        s = 0
        for i in self.x:
            s += self.x[i]
        return s

    @ti.kernel
    def fill(self, extra: int):
        for i in self.x:
            self.x[i] = self.gained(self.twice(self.value(i))) + Base.twice(self.last) + extra

    @staticmethod
    @ti.kernel
    def square(a: int) -> int:
        return a * a

    @classmethod
    @ti.kernel
    def gain(cls) -> int:
        return cls.GAIN

    @ti.kernel
    def __call__(self, i: int) -> int:
        return self.x[i]

    @ti.func
    def __getitem__(self, i):
        return self.x[i]

    @ti.kernel
    def assigns(self):
        self.n = 3

class Derived(Base):
    GAIN = 3

    @ti.func
    def value(self, i):
        return Base.value(self, i) + 1

@ti.data_oriented
class Third(Derived):
    @ti.func
    def value(self, i):
        return super().value(i) + 10


base, derived, third = Base(3), Derived(2), Third(2)
base.fill(100), derived.fill(extra=0), base.x, derived.x  #> [None, None, [104, 108, 112], [8, 14]]
base.total, derived.total  #> [324, 22]
base(1)  #!> 108
third.fill(0)  #!>
third.x  #!> [68, 74]
Base.square(3), base.square(4)  #!> [9, 16]
Base.gain(), derived.gain()  #!> [2, 3]

@ti.kernel
def first(of: ti.template()) -> int:
    return of[1] + of.value(0)

first(base), first(derived)  #> [108, 15]
base.value(1)  #> TaichiSyntaxError
base.assigns()  #> TaichiSyntaxError
in_kernel("print(base.colour)")  #> TaichiCompilationError
in_kernel("print(base.total)")  #!> TaichiSyntaxError

class Plain:
    @ti.kernel
    def run(self):
        pass

Plain().run()  #> TaichiSyntaxError

# %% templates (CPU only)
@ti.kernel
def laplace(u: ti.template(), out: ti.template(), wraps: ti.template()):
    for I in ti.grouped(u):
        total = ti.zero(u[I])
        for axis in ti.static(range(len(u.shape))):
            step = ti.Vector.unit(len(u.shape), axis)
            if ti.static(wraps):
                total += u[(I + step) % ti.Vector(u.shape)]
            elif I[axis] + 1 < u.shape[axis]:
                total += u[I + step]
        out[I] = total

line, line_out = ti.field(int, 3), ti.field(int, 3)
grid, grid_out = ti.Vector.field(2, float, (2, 2)), ti.Vector.field(2, float, (2, 2))
line.from_numpy(np.arange(3, dtype=np.int32)), grid.fill([1, 2])  #> [None, None]
laplace(line, line_out, True), laplace(grid, grid_out, False), line_out, grid_out  #> [None, None, [1, 2, 0], [[[2.0, 4.0], [1.0, 2.0]], [[1.0, 2.0], [0.0, 0.0]]]]

@ti.kernel
def copy(a: ti.template(), b: ti.template()):
    for I in ti.grouped(a):
        b[I] = a[I]

single, other = ti.field(int, ()), ti.field(float, ())
single[None] = 4
copy(single, other), other  #> [None, 4.0]

@ti.kernel
def shown(value: ti.template()):
    print(value)

shown(1), shown(2.5), shown((1, 2)), shown(True)  #> 1 | 2.500000 | [1, 2] | 1 | [None, None, None, None]
shown([1, 2])  #!> [1, 2]
shown(tm.vec2(1, 2))  #!> [1.000000, 2.000000]

@ti.kernel
def reflect(f: ti.template(), dtype: ti.template()):
    ti.static_print(f.shape, f.dtype == ti.f32, f.n, f.m)
    ti.static_assert(f.n == 2, "two components")
    a = ti.static(f)
    print(ti.cast(a[0, 0].y + 0.5, dtype), ti.static(isinstance(f, ti.MatrixField)), ti.static(hasattr(f, "n")), ti.static(dtype in (ti.i32, ti.i64)))
    for k, offset in ti.static(enumerate(ti.ndrange(1, (2, 4)))):
        print(k, offset)
    for offset in ti.static(ti.grouped(ti.ndrange(*((2,) * 1)))):
        print(offset[0])
    for p, q in ti.static(zip("ab", reversed(range(2)))):
        print(p, q)

reflect(grid, ti.i32)  #> (2, 2) True 2 1 | 2 1 1 1 | 0 [0, 2] | 1 [0, 3] | 0 | 1 | a 1 | b 0
reflect(ti.Vector.field(3, float, (1, 1)), ti.i32)  #> TaichiCompilationError
in_kernel("n = 3\nfor i in ti.static(range(n)):\n    pass")  #> TaichiTypeError
in_kernel("n = 3\nif ti.static(n > 1):\n    pass")  #> TaichiCompilationError
in_kernel("n = 3; ti.static_assert(n > 1)")  #> TaichiTypeError
in_kernel("ti.static_assert(False)")  #> TaichiCompilationError
in_kernel("n = ti.static(3); n = 4")  #> TaichiSyntaxError
in_kernel("f = line")  #> TaichiTypeError
in_kernel("print(ti.static())")  #> TaichiTypeError

# %% statements (CPU only)
x, y = ti.field(ti.i32, 4), ti.field(ti.i32, (2, 2))
TABLE, N = [1, 2, 3], 2

@ti.kernel
def statements(n: int):
    a = b = 0
    c: ti.f32 = 1
    while True:
        a += 1
        if a % 2 == 0:
            continue
        elif a > 5:
            break
        b += a
    ti.loop_config(serialize=True)
    for i, j in ti.ndrange((1, n), 2):
        b = b * 2 + i + j
    ti.loop_config(block_dim=32, parallelize=2)
    for I in ti.grouped(ti.ndrange(2, 2)):
        y[I] = I.sum()
    for k in ti.ndrange(n):
        x[k] = k
    options = {"a": a, "b": [i * n for i in range(3) if i != 1]}
    print(a, b, c, options["b"][1], (d := n + 1) * 2, d, TABLE[N], y[1, 1], x[2], sep=", ", end="!\n")
    print(f"{c:.2f} {a:d} {tm.vec2(c):.1f} {c:e}", "{} and {name}".format(a, name=b), "{1} {0:.1f}".format(c, a))

statements(3)  #> 7, 167, 1.000000, 6, 8, 4, 3, 2, 2! | 1.00 7 [1.0, 1.0] 1.000000e+00 7 and 167 7 1.0
in_kernel("print(undefined)")  #> TaichiNameError
in_kernel("if x[0] == 0:\n    a = 1\nprint(a)")  #> TaichiNameError
in_kernel("for i in range(2):\n    pass\nprint(i)")  #> TaichiNameError
in_kernel("for i in range(2):\n    i = 1")  #> RuntimeError
in_kernel("i = 0\nfor i in range(2):\n    pass")  #> TaichiSyntaxError
in_kernel("for i in range(2):\n    break")  #> TaichiSyntaxError
in_kernel("for i in x:\n    break")  #> TaichiSyntaxError
in_kernel("for i in range(2):\n    pass\nelse:\n    pass")  #> TaichiSyntaxError
in_kernel("while False:\n    pass\nelse:\n    pass")  #> TaichiSyntaxError
in_kernel("for i in range():\n    pass")  #> TaichiSyntaxError
in_kernel("for i in range(1.5):\n    print(i)")  #> 0
in_kernel("for i, j in range(2):\n    pass")  #> TaichiCompilationError
in_kernel("for i, j in x:\n    pass")  #> TaichiCompilationError
in_kernel("for i in y:\n    pass")  #> TaichiCompilationError
in_kernel("for i in ti.ndrange(2, 2):\n    pass")  #> TaichiSyntaxError
in_kernel("for i, j in ti.grouped(y):\n    pass")  #> TaichiSyntaxError
in_kernel("for i in ti.ndrange(1.5):\n    pass")  #> TaichiTypeError
in_kernel("for i in ti.ndrange((1, 2, 3)):\n    pass")  #> TaichiSyntaxError
in_kernel("for i in ti.grouped(range(2)):\n    pass")  #!>
in_kernel("for i in TABLE:\n    pass")  #> TaichiCompilationError
in_kernel("for i in 3:\n    pass")  #> TaichiCompilationError
in_kernel("for k in range(2):\n    for i in x:\n        pass")  #> RuntimeError
in_kernel("n = 1; print(TABLE[n])")  #> TaichiCompilationError
in_kernel("print(TABLE[5])")  #> TaichiCompilationError
in_kernel("N = 5; print(N)")  #> 5
in_kernel("N += 1")  #> TaichiCompilationError
in_kernel("global N")  #> TaichiSyntaxError
in_kernel("a = 1; del a")  #> TaichiSyntaxError
in_kernel("a, b = 1, 2, 3")  #> TaichiSyntaxError
in_kernel("a, b = 1")  #> TaichiSyntaxError
in_kernel("a = 'text'")  #> TaichiTypeError
in_kernel("a = None")
in_kernel("a: int")  #> TaichiSyntaxError
in_kernel("a = 1; a: float = 2")  #> TaichiTypeError
in_kernel("a = 1; print(a is None)")  #> TaichiSyntaxError
in_kernel("a = 1; print(a in (1, 2))")  #> TaichiSyntaxError
in_kernel("a = {1, 2}")  #> TaichiSyntaxError
in_kernel("try:\n    pass\nexcept Exception:\n    pass")  #> TaichiSyntaxError
in_kernel("raise ValueError")  #> TaichiSyntaxError
in_kernel("with open('file'):\n    pass")  #> TaichiSyntaxError
in_kernel("print(1 / 0)")  #> TaichiCompilationError
in_kernel("a = 1; print(f'{a:.2f}')")  #!> 1.00
in_kernel("a = 1; print('{} {}'.format(a))")  #> TaichiSyntaxError
in_kernel("print(x)")  #!> <field of i32, shape (4,)>
in_kernel("ti.loop_config(colour=1)")  #> TaichiTypeError
in_kernel("a = [1, 2]; a[0] = 5; a[1] += 1; print(a)")  #> [5, 3]
in_kernel("a = []; a.append(x[1]); print(a, len(a))")  #> [1] 1
in_kernel("'''A docstring.'''\n...")

# %% debug mode
ti.init(ti.cpu, debug=True)
x, a = ti.field(ti.i32, 4), ti.ndarray(ti.i32, 4)

@ti.kernel
def checked(n: int):
    assert n < 3, f"{n} is too large"
    assert n > 0, "%d is too small" % n
    assert n != 2

checked(1)
checked(3)  #> TaichiAssertionError
checked(0)  #> TaichiAssertionError
checked(2)  #> TaichiAssertionError

@ti.kernel
def read(a: ti.types.ndarray(), i: int, j: int, k: int) -> int:
    v = tm.ivec2(1, 2)
    return x[i] + a[j] + v[k]

read(a, 3, 3, 1)  #> 2
read(a, 4, 0, 0)  #> TaichiAssertionError
read(a, -1, 0, 0)  #> TaichiAssertionError
read(a, 0, 4, 0)  #> TaichiAssertionError
read(a, 0, 0, 2)  #> TaichiAssertionError
read(a, 0, 0, 0)  #> 1
in_kernel("for i in x:\n    x[i + 1] = 1")  #> TaichiAssertionError
in_kernel("assert 1.5")  #!>
in_kernel("assert False, 3")  #> TaichiAssertionError
x[4]  #> TaichiAssertionError
ti.init(ti.cpu)
in_kernel("assert False")

# %% the least digits of an integer
in_kernel('n = 42\nprint(f"{n:.5d}|{-n:.5d}|{n:8.5d}|{n:.1d}", "{:.3d}".format(ti.Vector([n, 1])))')  #> 00042|-00042|   00042|42 [042, 001]

# %% unsigned vectors follow the default integer
ti.init(ti.cpu, default_ip=ti.i64)
in_kernel("v = tm.uvec2(1, 2)\nprint(v << 40)")  #> [1099511627776, 2199023255552]
tm.uvec3.field(shape=1).dtype == ti.u64  #> True
