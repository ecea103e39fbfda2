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


SIZES = {
    matrix_product: (6, 12, 18),
    indexed_vector: (128, 1024, 8192),
    early_returns: (30, 300, 1500),
    elif_chain: (30, 300, 1500),
    long_sum: (30, 300, 1500),
    nested_calls: (30, 300, 900),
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
