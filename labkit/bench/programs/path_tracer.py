"""The volumetric path tracer: analytic transmittance, the gain from skipping, and a picture of MPM."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from labkit.bench.measuring import median_ms
from labkit.bench.report import Findings, Row
from labkit.examples.path_tracer import PathTracer, fallen_boxes


def measure(small: bool) -> Findings:
    n, seconds, pixels, samples = (16, 0.005, 16, 4) if small else (48, 0.36, 256, 64)
    rows = list(_transmittance(n, pixels))
    density, albedo = fallen_boxes(n, seconds)
    for case, skip in (("one bound for the grid", False), ("skipping empty blocks", True)):
        tracer = PathTracer(density, albedo, pixels, skip=skip)
        rows.append(Row("4 samples a pixel, ms", case, median_ms(partial(tracer.render, 4))))
    about = (
        f"The 3D MPM scene after {seconds} s, on {n}^3 voxels and {pixels}^2 pixels. No time was published."
    )
    return Findings(about, rows, tracer.render(samples) ** (1 / 2.2))


def _transmittance(n: int, pixels: int) -> Iterator[Row]:
    """Checks the light through two absorbing slabs, thinner than a block, against the Beer-Lambert law."""
    density = np.zeros((n, n, n), np.float32)
    density[:, :, 1:4], density[:, :, -5:-3] = 0.2 * n, 0.3 * n
    depth, samples = density[0, 0].mean(), 16
    tracer = PathTracer(density, 0, pixels)
    for yaw in (0, 0.3, 0.6):
        ours = tracer.render(samples, yaw=yaw, pitch=0, width=0.1, sky=1).mean(dtype=float)
        exact = math.exp(-depth / math.cos(yaw))
        case, standard_error = f"at {yaw} radians", math.sqrt(exact * (1 - exact) / (samples * pixels**2))
        yield Row("transmittance", f"{case}, traced", ours)
        yield Row("transmittance", f"{case}, analytic", exact)
        yield Row("difference in standard errors", case, abs(ours - exact) / standard_error, limit=4)
