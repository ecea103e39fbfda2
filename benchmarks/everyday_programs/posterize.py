"""A photograph becomes a cartoon, on NumPy arrays: bilateral filter, k-means, edges and error diffusion."""

import numpy as np

HEIGHT, WIDTH = 300, 400
COLOURS = 12


def photograph():
    y, x = np.mgrid[:HEIGHT, :WIDTH] / 60
    waves = np.stack([np.sin(x + np.cos(y)), np.cos(x * y / 6), np.sign(np.sin(x - 2 * y)) * 0.6], -1)
    noisy = 128 + 100 * waves + np.random.default_rng(8).normal(0, 8, waves.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def build(ti):
    vec3 = ti.math.vec3
    Bytes = ti.types.ndarray(dtype=ti.u8, ndim=3)
    Image = ti.types.ndarray(dtype=vec3, ndim=2)
    Plane = ti.types.ndarray(dtype=ti.f32, ndim=2)
    Labels = ti.types.ndarray(dtype=ti.i32, ndim=2)
    Palette = ti.types.ndarray(dtype=vec3, ndim=1)

    @ti.kernel
    def decode(src: Bytes, dst: Image):
        for i, j in dst:
            dst[i, j] = (vec3(src[i, j, 0], src[i, j, 1], src[i, j, 2]) / 255) ** 2.2

    @ti.kernel
    def bilateral(src: Image, dst: Image, sigma_space: ti.f32, sigma_colour: ti.f32):
        h, w = src.shape[0], src.shape[1]
        reach = ti.ceil(2 * sigma_space, ti.i32)
        for i, j in ti.ndrange(h, w):
            total, weights = vec3(0), 0.0
            for y in range(max(i - reach, 0), min(i + reach + 1, h)):
                for x in range(max(j - reach, 0), min(j + reach + 1, w)):
                    near = ((y - i) ** 2 + (x - j) ** 2) / sigma_space**2
                    alike = (src[y, x] - src[i, j]).norm_sqr() / sigma_colour**2
                    weight = ti.exp(-0.5 * (near + alike))
                    total += weight * src[y, x]
                    weights += weight
            dst[i, j] = total / weights

    @ti.kernel
    def assign(image: Image, palette: Palette, labels: Labels) -> ti.i32:
        changed = 0
        for i, j in image:
            best, least = 0, 1e30
            for k in range(palette.shape[0]):
                distance = (image[i, j] - palette[k]).norm_sqr()
                if distance < least:
                    best, least = k, distance
            if labels[i, j] != best:
                labels[i, j] = best
                changed += 1
        return changed

    @ti.kernel
    def accumulate(image: Image, labels: Labels, sums: Plane):
        for i, j in image:
            for c in ti.static(range(3)):
                sums[labels[i, j], c] += image[i, j][c]
            sums[labels[i, j], 3] += 1

    @ti.func
    def brightness(colour):
        return colour.dot(vec3(0.2126, 0.7152, 0.0722))

    @ti.kernel
    def sobel(image: Image, edges: Plane):
        for i, j in edges:
            stencil = ti.Matrix([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
            slope = ti.Vector([0.0, 0.0])
            for a, b in ti.static(ti.ndrange(3, 3)):
                y = min(max(i + a - 1, 0), edges.shape[0] - 1)
                x = min(max(j + b - 1, 0), edges.shape[1] - 1)
                slope += brightness(image[y, x]) * ti.Vector([stencil[a, b], stencil[b, a]])
            edges[i, j] = ti.math.smoothstep(0.1, 0.5, slope.norm())

    @ti.kernel
    def paint(labels: Labels, palette: Palette, edges: Plane, out: Bytes):
        for i, j in labels:
            colour = (palette[labels[i, j]] * (1 - 0.8 * edges[i, j])) ** (1 / 2.2)
            for c in ti.static(range(3)):
                out[i, j, c] = ti.cast(colour[c] * 255 + 0.5, ti.u8)

    @ti.kernel
    def dither(src: Bytes, error: Labels, out: Labels):
        ti.loop_config(serialize=True)
        for i in range(out.shape[0]):
            for j in range(out.shape[1]):
                value = ti.cast(src[i, j, 1], ti.i32) + error[i, j + 1] // 16
                out[i, j] = 255 if value > 127 else 0
                rest = value - out[i, j]
                error[i, j + 2] += 7 * rest
                error[i + 1, j] += 3 * rest
                error[i + 1, j + 1] += 5 * rest
                error[i + 1, j + 2] += rest

    photo = photograph()
    linear, smooth = ti.ndarray(vec3, (HEIGHT, WIDTH)), ti.ndarray(vec3, (HEIGHT, WIDTH))
    edges = np.zeros((HEIGHT, WIDTH), np.float32)
    cartoon, newsprint = np.zeros_like(photo), np.zeros((HEIGHT, WIDTH), np.int32)
    seeds = (photo[:: HEIGHT // 3, :: WIDTH // 4].reshape(COLOURS, 3) / 255) ** 2.2

    def step():
        decode(photo, linear)
        bilateral(linear, smooth, 1.5, 0.15)
        palette, labels = seeds.astype(np.float32), np.full((HEIGHT, WIDTH), -1, np.int32)
        rounds = 0
        while assign(smooth, palette, labels) > 100 and rounds < 5:
            sums = np.zeros((COLOURS, 4), np.float32)
            accumulate(smooth, labels, sums)
            palette = sums[:, :3] / np.maximum(sums[:, 3:], 1)
            rounds += 1
        sobel(smooth, edges)
        paint(labels, palette, edges, cartoon)
        dither(photo, np.zeros((HEIGHT + 1, WIDTH + 2), np.int32), newsprint)

    return step, lambda: np.append(cartoon, newsprint)
