"""The frames a second that `ti.ui` draws, and how long its first frame takes from a cold cache.

    python benchmarks/ui_frame_rate.py [--count 100000] [--res 800] [--seconds 1]

A frame reads the fields, draws them, and ends as the bytes that a screen gets. Showing those is not timed.
The first frame is timed in a new process with an empty cache, from its first drawing call.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import labkit as ti
from labkit.gui.ui.framebuffer import Framebuffer

COLD = (
    "particles, radius 4 px",
    "triangles of a smooth mesh",
    "particles, mesh and lines",
    "2D circles, radius 2 px",
)


def field_of(array):
    dtype = ti.f32 if array.dtype.kind == "f" else ti.i32
    field = (
        ti.Vector.field(array.shape[-1], dtype, array.shape[:-1])
        if array.ndim > 1
        else ti.field(dtype, len(array))
    )
    field.from_numpy(array)
    return field


def knot(triangles):
    """The vertices and the indices of a tube that fills most of the view."""
    around = max(round((triangles / 20) ** 0.5), 3)
    along = max(triangles // (2 * around), 3)
    u, v = 2 * np.pi * np.mgrid[:along, :around] / np.reshape([along, around], (2, 1, 1))
    reach, height = 0.45 + 0.2 * np.cos(3 * u) + 0.13 * np.cos(v), 0.2 * np.sin(3 * u) + 0.13 * np.sin(v)
    points = np.stack([reach * np.cos(2 * u), reach * np.sin(2 * u), height], -1)
    a = np.arange(along * around).reshape(along, around)
    b, c, d = np.roll(a, -1, 0), np.roll(a, (-1, -1), (0, 1)), np.roll(a, -1, 1)
    return field_of(points.reshape(-1, 3)), field_of(np.stack([a, b, c, a, c, d], -1).ravel())


def cases(count, res):
    """For each name, a function that draws one frame."""
    rng, frame = np.random.default_rng(0), Framebuffer((res, res))
    canvas, scene, camera = ti.ui.Canvas(frame), ti.ui.Scene(), ti.ui.Camera()
    camera.position(0.7, 0.8, 2.1)
    camera.lookat(0, 0, 0)
    pixel = 2 * np.tan(np.pi / 8) * camera.curr_position.norm() / res  # Its size at the origin.
    cube, square = rng.random((count, 3)) - 0.5, rng.random((count, 2))
    points, colours, flat = field_of(cube), field_of(cube + 0.5), field_of(square)
    far_first, mesh = field_of(cube[np.argsort(cube[:, 2])]), knot(count)
    image = field_of(rng.random((res, res, 3)))
    gui = ti.GUI("benchmark", res, show_gui=False)

    def scattered(corners, pixels):
        return field_of(
            (cube[:, None] + pixels * pixel * (rng.random((count, corners, 3)) - 0.5)).reshape(-1, 3)
        )

    def in_2d(draw):
        return lambda: (frame.clear(), draw(), frame.pixels())

    def in_3d(add):
        def draw():
            scene.set_camera(camera)
            scene.ambient_light((0.3, 0.3, 0.3))
            scene.point_light((1, 3, 2), (0.7, 0.7, 0.7))
            scene.point_light((-3, 1, 1), (0.3, 0.3, 0.3))
            add()
            canvas.scene(scene)

        return in_2d(draw)

    def particles(radius, centres=points):
        return in_3d(lambda: scene.particles(centres, radius * pixel, per_vertex_color=colours))

    small, large, segments = scattered(3, 12), scattered(3, 100), scattered(2, 20)
    return {
        **{f"particles, radius {radius} px": particles(radius) for radius in (1, 4, 10, 40)},
        "particles, radius 10 px, far ones first": particles(10, far_first),
        "triangles of a smooth mesh": in_3d(lambda: scene.mesh(*mesh)),
        "triangles within 12 px, scattered": in_3d(lambda: scene.mesh(small, two_sided=True)),
        "triangles within 100 px, scattered": in_3d(lambda: scene.mesh(large, two_sided=True)),
        "wireframe of the mesh": in_3d(lambda: scene.mesh(*mesh, show_wireframe=True)),
        "lines within 20 px": in_3d(lambda: scene.lines(segments, 1)),
        "particles, mesh and lines": in_3d(
            lambda: (
                scene.particles(points, pixel),
                scene.mesh(*mesh),
                scene.lines(points, 2, vertex_count=24),
            )
        ),
        "2D circles, radius 2 px": in_2d(lambda: canvas.circles(flat, 2 / res)),
        "set_image": in_2d(lambda: canvas.set_image(image)),
        "ti.GUI circles, radius 1.5 px, no bytes": lambda: (gui.circles(square, 1.5), gui.img),
    }


def seconds(draw):
    started = time.perf_counter()
    draw()
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=100_000, help="of particles, triangles or lines")
    parser.add_argument("--res", type=int, default=800)
    parser.add_argument("--seconds", type=float, default=1, help="for each case")
    parser.add_argument("--first", metavar="CASE", help="only print the seconds of this case's first frame")
    options = parser.parse_args()
    every = cases(options.count, options.res)
    if options.first:
        return print(seconds(every[options.first]))

    from labkit.profiling import describe_machine

    print(describe_machine()["machine"])
    print(f"{options.count:,} primitives at {options.res} x {options.res}, median of each case")
    for name, draw in every.items():
        draw()
        times = [seconds(draw)]
        while sum(times) < options.seconds:
            times.append(seconds(draw))
        median = statistics.median(times)
        print(f"{name:42}{1e3 * median:7.1f} ms{1 / median:8.1f} frames a second", flush=True)
    for name in COLD:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, *sys.argv, "--first", name]
            printed = subprocess.check_output(
                command, env=os.environ | {"LABKIT_CACHE_DIR": cache}, text=True
            )
        print(f"{name:42}{float(printed):7.2f} s for the first frame", flush=True)


if __name__ == "__main__":
    main()
