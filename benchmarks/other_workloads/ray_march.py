"""Sphere tracing of a wavy torus, in which rays end after different numbers of steps."""


def build(ti):
    w, h = 333, 222
    depth = ti.field(ti.f32, (w, h))

    @ti.func
    def distance(p):
        ring = ti.Vector([p.xy.norm() - 0.7, p.z])
        return ring.norm() - 0.25 + 0.02 * ti.sin(9 * ti.atan2(p.y, p.x))

    @ti.kernel
    def render():
        for i, j in depth:
            ray = ti.Vector([(i - w / 2) / h, (j - h / 2) / h, 1.0]).normalized()
            t, steps = 0.0, 0
            while steps < 60 and t < 4:
                d = distance(ti.Vector([0.0, 0.0, -2.0]) + t * ray)
                if d < 1e-4:
                    break
                t += 0.8 * d
                steps += 1
            depth[i, j] = ti.min(t, 4)

    return render, depth.to_numpy
