# %% values in Python (CPU only)
Ray = ti.types.struct(origin=tm.vec3, t=ti.f32, hits=ti.i32)
Ray().to_dict()  #> {'origin': [0.0, 0.0, 0.0], 't': 0.0, 'hits': 0}
Ray(tm.vec3(1, 2, 3), 2, 3.7).to_dict()  #> {'origin': [1.0, 2.0, 3.0], 't': 2.0, 'hits': 3}
Ray(hits=2, origin=[1, 2, 3]).to_dict()  #> {'origin': [1.0, 2.0, 3.0], 't': 0.0, 'hits': 2}
Ray(origin=2).to_dict()  #> {'origin': [2.0, 2.0, 2.0], 't': 0.0, 'hits': 0}
Ray(1, 2, 3, 4).to_dict()  #> {'origin': [1.0, 1.0, 1.0], 't': 2.0, 'hits': 3}
Ray(colour=2).to_dict()  #> {'origin': [0.0, 0.0, 0.0], 't': 0.0, 'hits': 0}
Ray(tm.vec3(1), origin=tm.vec3(2)).to_dict()  #> {'origin': [1.0, 1.0, 1.0], 't': 0.0, 'hits': 0}
Ray(origin=tm.vec2(1, 2)).to_dict()  #> IndexError
Ray(t=tm.vec2(1, 2)).to_dict()  #> TypeError
ray = Ray(t=1.5)
ray.t = 4
ray.origin.y = 2
ray["hits"] = 5
ray.t, ray.origin, ray["hits"], len(ray), list(ray.keys), list(ray.entries)  #> [4, [0.0, 2.0, 0.0], 5, 3, ['origin', 't', 'hits'], ['origin', 't', 'hits']]
[name for name, _ in ray.items], list(Ray.members), ray.methods  #> [['origin', 't', 'hits'], ['origin', 't', 'hits'], {}]
ray.origin = [7.5, 8.0, 9.0]
ray.origin  #> [7.5, 8.0, 9.0]
ray.colour  #> AttributeError
ray["colour"]  #> KeyError
print(Ray(t=1.5))  #> {'origin': [0.0, 0.0, 0.0], 't': 1.5, 'hits': 0}
isinstance(ray, ti.Struct), isinstance(3, Ray)  #> [True, False]
loose = ti.Struct(a=1, v=[1.5, 2], inner={"b": 2})
loose.a, loose.v, loose.inner.b, loose.to_dict()  #> [1, [1.5, 2.0], 2, {'a': 1, 'v': [1.5, 2.0], 'inner': {'b': 2}}]
ti.Struct({"a": 1, "b": 2.5}).to_dict()  #> {'a': 1, 'b': 2.5}
ti.Struct(1, 2)  #> TaichiSyntaxError
ray + ray  #> TypeError
Ray.cast(ti.Struct(origin=[1, 2, 3], t=1, hits=2.5)).to_dict()  #> {'origin': [1.0, 2.0, 3.0], 't': 1.0, 'hits': 2}
Ray.cast(ti.Struct(t=1))  #> TaichiSyntaxError
Ray.filled_with_scalar(2).origin   #> [2.0, 2.0, 2.0]
ti.types.struct(a="text")  #> ValueError
Nest = ti.types.struct(ray=Ray, m=tm.mat2)
Nest().to_dict()  #> {'ray': {'origin': [0.0, 0.0, 0.0], 't': 0.0, 'hits': 0}, 'm': [[0.0, 0.0], [0.0, 0.0]]}
Nest(ray=Ray(t=3), m=[[1, 2], [3, 4]]).to_dict()  #> {'ray': {'origin': [0.0, 0.0, 0.0], 't': 3.0, 'hits': 0}, 'm': [[1.0, 2.0], [3.0, 4.0]]}
Nest(ray={"origin": [1, 2, 3], "t": 1, "hits": 2}).to_dict()  #> {'ray': {'origin': [1.0, 2.0, 3.0], 't': 1.0, 'hits': 2}, 'm': [[0.0, 0.0], [0.0, 0.0]]}
Nest(ray=1).to_dict()  #> {'ray': {'origin': [1.0, 1.0, 1.0], 't': 0.0, 'hits': 0}, 'm': [[0.0, 0.0], [0.0, 0.0]]}

# %% dataclasses
@ti.dataclass
class Sphere:
    centre: tm.vec3
    radius: float

    @ti.func
    def area(self):
        return 4 * tm.pi * self.radius**2

    @ti.func
    def grow(self, by):
        self.radius += by
        self.centre.x = self.area()

    @ti.pyfunc
    def diameter(self):
        return 2 * self.radius

    def is_small(self):
        return self.radius < 1

    def shrink(self):
        self.radius = 0

spheres = Sphere.field(shape=3)

@ti.func
def doubled(s: Sphere) -> Sphere:
    s.radius *= 2
    return s

@ti.kernel
def use() -> tm.vec4:
    for i in spheres:
        spheres[i] = Sphere(tm.vec3(i), i + 1)
        spheres[i].grow(0.5)
    s = Sphere(radius=1)
    copy = s
    s.grow(1)
    return tm.vec4(s.radius, copy.radius, doubled(s).diameter(), spheres[2].area())

use()  #> [2.0, 1.0, 8.0, 153.938]
spheres.to_numpy()  #> {'centre': [[28.2743, 0.0, 0.0], [78.5398, 1.0, 1.0], [153.938, 2.0, 2.0]], 'radius': [1.5, 2.5, 3.5]}
Sphere(radius=0.5).is_small(), Sphere(radius=3).diameter(), spheres[1].is_small()  #> [True, 6.0, False]
Sphere(radius=1).area()  #> TaichiSyntaxError
sorted(Sphere.methods)  #> ['area', 'diameter', 'grow', 'is_small', 'shrink']
in_kernel("s = Sphere(); print(s.is_small())")  #> 1
in_kernel("s = Sphere(radius=2); s.shrink(); print(s.radius)")  #> TaichiCompilationError
in_kernel("s = Sphere(); s.colour = 1")  #> TaichiCompilationError
in_kernel("s = Sphere(); print(s.colour)")  #> TaichiCompilationError
in_kernel("s = Sphere(); s = 1")  #> TaichiTypeError
in_kernel("s = 1; s = Sphere()")  #> TaichiTypeError
in_kernel("s = Sphere(); s = ti.Struct(a=1)")  #> TaichiTypeError
in_kernel("s = Sphere(); s += s")  #> TaichiCompilationError
in_kernel("s = Sphere() + 1")  #> TaichiTypeError
in_kernel("s = Sphere(1, 2, 3)")
in_kernel("s = doubled(1.0)")  #> TaichiCompilationError

in_kernel("s = Sphere()\nif s:\n    pass")  #> TaichiCompilationError
in_kernel("spheres[0] = 1.0")  #> TaichiTypeError
in_kernel("spheres[0, 1].radius = 1.0")  #> TaichiIndexError

@ti.dataclass
class WithDefault:
    a: int = 3  #> TaichiSyntaxError

# %% values in kernels
Pair = ti.types.struct(a=ti.i32, v=tm.vec2)
Nest = ti.types.struct(pair=Pair, weight=ti.f64)
CONSTANT = Pair(a=3, v=[1, 2])

@ti.func
def bump(p: ti.template()):
    p.a += 1

@ti.func
def two():
    return Pair(1, 2), Pair(3, 4)

@ti.kernel
def values(at: int):
    n = Nest(pair=CONSTANT, weight=0.5)
    bump(n.pair)
    n.pair.v[at] = 9
    print(n.pair.a, n.pair.v, n.weight, CONSTANT.a)
    p = Pair(1, 2)
    q = Pair(3, 4)
    print(p.a, q["a"], Pair(2.7).a)
    loose = ti.Struct(x=1.5, inner=ti.Struct(i=at))
    loose.inner.i += 2
    print(loose.x, loose.inner.i)
    total = Pair()
    for i in range(10):
        total.a += i
        ti.atomic_max(total.v.x, i)
    print(total.a, total.v)
    for key in ti.static(total.keys):
        print(key, total[key])

values(1)  #> 4 [1.000000, 9.000000] 0.500000000000 3 | 1 3 2 | 1.500000 3 | 45 [9.000000, 0.000000] | a 45 | v [9.000000, 0.000000]
in_kernel("n = 1; p = Pair(1) if n > 0 else Pair(2); print(p.a)")  #!> 1
in_kernel("p: Pair = Pair(1); print(p.a)")  #!> 1
in_kernel("p, q = two(); print(q.a)")  #!> 3
in_kernel("print(Nest(CONSTANT))")  #!> {'pair': {'a': 3, 'v': [1.0, 2.0]}, 'weight': 0.0}
in_kernel("a, v = Pair(1, 2); print(a, v)")  #> TaichiSyntaxError

# %% arguments and results
Pair = ti.types.struct(a=ti.i32, v=tm.vec2)
Nest = ti.types.struct(pair=Pair, m=tm.mat2, flag=ti.u8)

@ti.kernel
def changed(n: Nest, by: float) -> Nest:
    return Nest(Pair(n.pair.a + 1, n.pair.v * by), n.m @ n.m, n.flag)

changed(Nest(Pair(1, [2, 3]), [[1, 2], [3, 4]], 200), 2).to_dict()  #> {'pair': {'a': 2, 'v': [4.0, 6.0]}, 'm': [[7.0, 10.0], [15.0, 22.0]], 'flag': 200}
changed(changed(Nest(), 1), 1).pair.a  #> 2
changed(Pair(), 1)  #> TaichiRuntimeTypeError
changed(1, 1)  #> TaichiRuntimeTypeError
changed({"pair": Pair()}, 1)  #> TaichiRuntimeTypeError
cells = Nest.field(shape=2)
cells[1].pair.a = 6
changed(cells[1], 1).pair.a  #!> 7

@ti.kernel
def assigns(p: Pair) -> int:
    p.a = 5
    return p.a

assigns(Pair())  #> 5
assigns(ti.Struct(a=1, v=[1.0, 2.0]))  #> 5

@ti.kernel
def wrong() -> Pair:
    return 1

wrong()  #> TaichiCompilationError

@ti.kernel
def by_template(p: ti.template()) -> int:
    return p.a

by_template(Pair(4)), by_template(Pair(5))  #> [4, 5]

# %% argument packs
View = ti.types.argpack(scale=ti.f32, shift=tm.vec2)
Job = ti.types.argpack(view=View, out=ti.types.ndarray(ti.f32, 1), pair=ti.types.struct(a=ti.i32))

@ti.func
def moved(view: ti.template(), x):
    return x * view.scale + view.shift.y

@ti.kernel
def apply(first: int, job: Job, last: int):
    for i in job.out:
        job.out[i] = moved(job.view, i) + job.pair.a + first * 100 + last * 1000

view, out = View(2, tm.vec2(0, 0.5)), ti.ndarray(ti.f32, 3)
job = Job(view=view, out=out, pair=Job.members["pair"](10))
apply(1, job, 2)
out  #> [2110.5, 2112.5, 2114.5]
view.scale, view["shift"], list(view.keys), view.to_dict()  #> [2.0, [0.0, 0.5], ['scale', 'shift'], {'scale': 2.0, 'shift': [0.0, 0.5]}]

@ti.kernel
def scale_of(view: View) -> float:
    return view.scale

view.scale = 3
scale_of(view)  #> 3.0
scale_of(1)  #> TaichiRuntimeTypeError
scale_of(View(scale=1))  #> TypeError
View(1, tm.vec2(1), 3).scale  #> 1.0

# %% fields
Particle = ti.types.struct(x=tm.vec2, mass=ti.f32, tag=ti.i8)
p = Particle.field(shape=3)
p.shape, list(p.keys), p.x.shape, p.x.n, p.tag.dtype == ti.i8, list(p.field_dict)  #> [[3], ['x', 'mass', 'tag'], [3], 2, True, ['x', 'mass', 'tag']]
p[0] = Particle([1, 2], 3, 4)
p[1] = {"x": [5, 6], "mass": 7, "tag": 8}
p[2].x[1] = 9
p[2].mass = 10
p.tag[2] = 11
p.to_numpy()  #> {'x': [[1.0, 2.0], [5.0, 6.0], [0.0, 9.0]], 'mass': [3.0, 7.0, 10.0], 'tag': [4, 8, 11]}
p.get_member_field("mass")  #> [3.0, 7.0, 10.0]
p[1].x = [0, 1]
p[1].x  #> [0.0, 1.0]
p[0] = p[1]
p[0].tag  #> 8
p[0] = 1  #> TypeError
p[0] = {"mass": 1}  #> KeyError
p[0, 0]  #> AssertionError
p.colour  #> AttributeError
q = ti.Struct.field({"x": tm.vec2, "mass": ti.f32, "tag": ti.i8}, shape=3, layout=ti.Layout.SOA)
q.copy_from(p)
q.mass  #> [7.0, 7.0, 10.0]
q.fill(2)
q.to_numpy()  #> {'x': [[2.0, 2.0], [2.0, 2.0], [2.0, 2.0]], 'mass': [2.0, 2.0, 2.0], 'tag': [2, 2, 2]}
q.from_numpy({"x": np.ones((3, 2), np.float32), "mass": np.arange(3, dtype=np.float32), "tag": np.zeros(3, np.int8)})
q.to_numpy()  #> {'x': [[1.0, 1.0], [1.0, 1.0], [1.0, 1.0]], 'mass': [0.0, 1.0, 2.0], 'tag': [0, 0, 0]}
q.from_numpy({"mass": np.arange(3, dtype=np.float32)})  #> KeyError
q.copy_from(p.mass)  #> AttributeError
q.copy_from(Particle.field(shape=4))  #> ValueError
ti.field(Particle, shape=2).shape  #> ValueError
Particle.field(offset=2)  #> TaichiSyntaxError
one = ti.Struct.field({"inner": Particle, "n": int}, shape=())
one[None].inner.x.y = 3
one.inner.x[None], one.shape  #> [[0.0, 3.0], []]

@ti.kernel
def step(f: ti.template()) -> float:
    total = 0.0
    for I in ti.grouped(f):
        f[I].x += f.mass[I]
        total += f[I].x.sum()
    one[None].inner = f[1]
    return total

step(q), one[None].inner.mass  #> [12.0, 1.0]
in_kernel("q.fill(1)")  #> TaichiCompilationError
q.tag  #> [0, 0, 0]

learning = ti.types.struct(x=tm.vec2, mass=float).field(shape=2, needs_grad=True)
learning.grad[1].x.y = 2
learning.x.grad, learning.grad.mass  #> [[[0.0, 0.0], [0.0, 2.0]], [0.0, 0.0]]

# %% layouts of fields
Particle = ti.types.struct(x=tm.vec2, mass=ti.f32)
aos, soa = Particle.field(shape=8), Particle.field(shape=8, layout=ti.Layout.SOA)
shifted, blocks, apart, listed = Particle.field(shape=(2, 2)), Particle.field(), Particle.field(), Particle.field()
ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(blocks)
ti.root.dense(ti.i, 4).place(apart.x)
ti.root.dense(ti.i, 4).place(apart.mass)
ti.root.dense(ti.i, 2).dynamic(ti.j, 8).place(listed)

@ti.kernel
def use():
    print(ti.get_addr(aos.mass, 1) - ti.get_addr(aos.mass, 0), ti.get_addr(soa.mass, 1) - ti.get_addr(soa.mass, 0))
    print(ti.get_addr(soa.x, 1) - ti.get_addr(soa.x, 0))
    blocks[5].mass = 2
    apart[3] = blocks[5]
    listed[1].append(Particle(1, 2))
    listed[1].append(Particle(3, 4))
    for i, j in shifted:
        shifted[i, j].mass = 10 * i + j
    count = 0
    for i in blocks:
        count += 1
    print(count, apart[3].mass, listed[1].length(), listed[1, 1].x, ti.is_active(blocks.parent(2), 2))

use()  #> 12 4 | 8 | 2 2.000000 2 [3.000000, 3.000000] 1
Particle.field(shape=2, offset=-3)[-2].mass  #!> 0.0
shifted.mass, shifted[1, 1].mass, blocks.snode.shape  #> [[[0.0, 1.0], [10.0, 11.0]], 11.0, [8]]

# %% a misspelt member of a cell
bodies = ti.Struct.field({"mass": ti.f32}, shape=2)
bodies[0].mas = 1
bodies[0]["mas"] = 1  #> KeyError
bodies.mass  #> [0.0, 0.0]
