"""A path tracer whose rays end after very different numbers of bounces, on three materials."""

import numpy as np


def build(ti):
    n, count = 256, 40
    vec3 = ti.math.vec3
    rng = np.random.default_rng(0)
    spheres = ti.Struct.field({"centre": vec3, "radius": ti.f32, "kind": ti.i32}, shape=count)
    spheres.from_numpy(
        {
            "centre": (rng.random((count, 3)) * 4 - 2).astype(np.float32),
            "radius": (0.3 + 0.3 * rng.random(count)).astype(np.float32),
            "kind": rng.integers(0, 3, count, np.int32),
        }
    )
    image = ti.field(ti.f32, (n, n))

    @ti.func
    def nearest(origin, direction):
        best, which = 1e9, -1
        for k in range(count):
            to = spheres[k].centre - origin
            along = to.dot(direction)
            gap = spheres[k].radius ** 2 - to.norm_sqr() + along * along
            if gap > 0:
                t = along - ti.sqrt(gap)
                if 1e-3 < t < best:
                    best, which = t, k
        return best, which

    @ti.kernel
    def render():
        for i, j in image:
            light = 0.0
            for _ in range(8):
                origin = vec3(0, 0, -6)
                direction = vec3((i + ti.random()) / n - 0.5, (j + ti.random()) / n - 0.5, 1).normalized()
                weight = 1.0
                for _bounce in range(50):
                    t, k = nearest(origin, direction)
                    if k < 0:
                        light += weight * (1 + 0.5 * direction.y)
                        break
                    origin += t * direction
                    normal = (origin - spheres[k].centre).normalized()
                    z, angle = 2 * ti.random() - 1, 6.2831853 * ti.random()
                    ring = ti.sqrt(1 - z * z)
                    jitter = vec3(ring * ti.cos(angle), ring * ti.sin(angle), z)
                    if spheres[k].kind == 0:
                        direction = (normal + 0.99 * jitter).normalized()
                    elif spheres[k].kind == 1:
                        direction = (ti.math.reflect(direction, normal) + 0.1 * jitter).normalized()
                    else:
                        weight *= 0.5 + 0.5 * (1 + direction.dot(normal)) ** 5
                        direction = ti.math.reflect(direction, normal)
                    weight *= 0.9
            image[i, j] = light / 8

    # The two sides draw different random numbers, so only the mean is compared.
    return render, lambda: [image.to_numpy().mean()]
