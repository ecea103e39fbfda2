"""How the time to compile a kernel for the CPU grows with its unrolled size. The kernel cache is off."""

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


def main():
    ti.init(ti.cpu, offline_cache=False)
    matrix_product(2)()  # Loads LLVM.
    for make, sizes in ((matrix_product, (6, 12, 18)), (indexed_vector, (128, 1024, 8192))):
        for n in sizes:
            kernel, started = make(n), time.perf_counter()
            kernel()
            print(f"{make.__name__}({n}): {time.perf_counter() - started:.2f} s")


if __name__ == "__main__":
    main()
