"""The gradient's length in a narrow band, stored in blocks of 2 x 2 x 2."""


def build(ti):
    n = 192
    distance, slope = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ijk, n // 16).pointer(ti.ijk, 8).dense(ti.ijk, 2).place(distance, slope)

    @ti.kernel
    def band():
        for cell in ti.grouped(ti.ndrange(n, n, n)):
            d = (cell - n / 2 + 0.25).norm() - 70
            if abs(d) < 2.3:
                distance[cell] = d

    @ti.kernel
    def differentiate():
        for cell in ti.grouped(distance):
            g = ti.Vector.zero(ti.f32, 3)
            for axis in ti.static(range(3)):
                step = ti.Vector.unit(3, axis, ti.i32)
                g[axis] = distance[cell + step] - distance[cell - step]
            slope[cell] = g.norm() / 2

    band()
    return differentiate, slope.to_numpy
