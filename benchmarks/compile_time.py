"""How the time to compile a kernel for the CPU grows with its unrolled size. The kernel cache is off."""

import linecache
import textwrap
import time

import labkit as ti


def matrix_product(n):
    a, b, c = (ti.Matrix.field(n, n, float, 64) for _ in range(3))

    @ti.kernel
    def multiply():
        for i in a:
            c[i] = a[i] @ b[i]

    return multiply


def indexed_vector(n):
    x = ti.field(int, 64)

    @ti.kernel
    def index():
        for i in x:
            v = ti.Vector.zero(int, n)
            for j in range(n):
                v[j] = x[i] + j
            x[i] = v[x[i]]

    return index


def early_returns(n):
    x, y = ti.field(float, 1000), ti.field(float, 1000)

    @ti.func
    def first_above(i):
        for j in ti.static(range(n)):
            if x[(i + j) % 1000] > x[i]:
                return j * 1.0
        return -1.0

    @ti.kernel
    def search():
        for i in x:
            y[i] = first_above(i)

    return search


def nested_calls(n):
    x = ti.field(float, 1000)

    @ti.func
    def iterate(v, depth: ti.template()):
        if ti.static(depth == 0):
            return v
        return iterate(v, depth - 1) * v + 1

    @ti.kernel
    def evaluate():
        for i in x:
            x[i] = iterate(x[i], n)

    return evaluate


def generated(body):
    """A kernel whose loop over `x` has this body."""
    source = f"@ti.kernel\ndef kernel():\n    for i in x:\n{textwrap.indent(body, ' ' * 8)}\n"
    name, namespace = f"<generated {hash(source)}>", {"ti": ti, "x": ti.field(float, 1000)}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace["kernel"]


def elif_chain(n):
    return generated("el".join(f"if x[i] < {k}: x[i] *= {k}\n" for k in range(n)))


def long_sum(n):
    return generated("x[i] = " + " + ".join(f"x[i] * {k}" for k in range(n)))


def renderer(decorator, n):
    """Each of a material's `n` layers calls the one below it in three places. The last traces a ray."""
    spheres, image = ti.Vector.field(4, float, 16), ti.Vector.field(3, float, (32, 32))
    vec3 = ti.math.vec3

    @decorator
    def trace(origin: vec3, direction: vec3) -> vec3:
        nearest, normal = 1e9, direction
        for k in range(16):
            offset = origin - spheres[k].xyz
            half = offset.dot(direction)
            distance = -half - ti.sqrt(half**2 - offset.norm_sqr() + spheres[k].w ** 2)
            if 0 < distance < nearest:
                nearest, normal = distance, (offset + distance * direction).normalized()
        return ti.exp(-abs(normal)) * ti.max(normal.y, 0) ** 5

    @decorator
    def shade(origin: vec3, direction: vec3, layer: ti.template()) -> vec3:
        if ti.static(layer == 0):
            return trace(origin, direction)
        jitter = vec3(ti.random(), ti.random(), ti.random())
        if jitter.x < 0.3:
            return shade(origin, ti.math.reflect(direction, jitter.normalized()), layer - 1)
        if jitter.x < 0.6:
            return 0.9 * shade(origin, ti.math.refract(direction, jitter.normalized(), 0.7), layer - 1)
        return 0.5 * shade(origin + jitter, (direction + jitter).normalized(), layer - 1)

    @ti.kernel
    def render():
        for i, j in image:
            image[i, j] = shade(vec3(0, 0, 5), vec3(i - 16, j - 16, -32).normalized(), n)

    return render


def renderer_inlined(n):
    return renderer(ti.func, n)


def renderer_with_calls(n):
    return renderer(ti.real_func, n)


SIZES = {
    matrix_product: (6, 12, 18),
    indexed_vector: (128, 1024, 8192),
    early_returns: (30, 300, 1500),
    elif_chain: (30, 300, 1500),
    long_sum: (30, 300, 1500),
    nested_calls: (30, 300, 900),
    renderer_inlined: (2, 3, 4),
    renderer_with_calls: (2, 4, 16, 64),
}


def main():
    ti.init(ti.cpu, offline_cache=False)
    matrix_product(2)()  # Loads LLVM.
    for make, sizes in SIZES.items():
        for n in sizes:
            kernel, started = make(n), time.perf_counter()
            kernel()
            print(f"{make.__name__}({n}): {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
