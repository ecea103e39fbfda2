"""A 5 x 5 blur of an 8-bit colour image, with indices clamped at the edges."""

import numpy as np


def build(ti):
    w, h = 750, 500
    image, blurred = (ti.Vector.field(3, ti.u8, (w, h)) for _ in range(2))
    image.from_numpy(np.random.default_rng(0).integers(0, 256, (w, h, 3), np.uint8))

    @ti.kernel
    def blur():
        for i, j in image:
            total = ti.Vector.zero(ti.i32, 3)
            for a, b in ti.ndrange((-2, 3), (-2, 3)):
                pixel = image[ti.math.clamp(i + a, 0, w - 1), ti.math.clamp(j + b, 0, h - 1)]
                total += (3 - abs(a)) * (3 - abs(b)) * ti.cast(pixel, ti.i32)
            blurred[i, j] = ti.cast(total // 81, ti.u8)

    return blur, blurred.to_numpy
