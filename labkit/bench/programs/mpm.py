"""MLS-MPM: conservation; particles as AoS and SoA, ordered and shuffled; block-local storage off and on."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from labkit.bench.measuring import relative_error, run_or_raise
from labkit.bench.report import Findings, Row
from labkit.examples.mpm import MPM, three_boxes
from labkit.profiling import Experiment

_PUBLISHED = {
    "SoA, shuffled": 21.2,
    "AoS, shuffled": 4.3,
    "P2G, off": 5.10,
    "P2G, on": 2.01,
    "G2P, off": 1.98,
    "G2P, on": 0.72,
}
_TRANSFERS = {"P2G": "particles_to_grid", "G2P": "grid_to_particles"}
_STEPS = 10


def measure(small: bool) -> Findings:
    sizes = {2: 32} if small else {2: 512, 3: 96}
    rows = [row for dim, n in sizes.items() for row in (*_conservation(dim, n), *_times(dim, n))]
    scenes = " and ".join(
        f"{len(three_boxes(dim, n)[0]):,} particles on {n}^{dim}" for dim, n in sizes.items()
    )
    return Findings(f"Water, jelly and snow: {scenes}. The published figures are from a GPU.", rows)


def _conservation(dim: int, resolution: int) -> Iterator[Row]:
    """Checks mass and momentum. The boxes reach no wall, so only gravity may change their momentum."""
    positions, materials = three_boxes(dim, resolution)
    scene = MPM(positions, materials, resolution)
    scene.v.from_numpy((1 + np.sin(20 * positions[:, ::-1])).astype(np.float32))
    expected = scene.v.to_numpy().mean(axis=0, dtype=float)
    expected[1] -= _STEPS * scene.dt * scene.gravity
    for _ in range(_STEPS):
        scene.step()
    mass = scene.grid_mass.to_numpy().sum(dtype=float) / (scene.mass * len(positions))
    momentum = relative_error(scene.v.to_numpy().mean(axis=0, dtype=float), expected)
    yield Row(f"{dim}D: relative error", "mass on the grid", abs(mass - 1), limit=1e-5)
    yield Row(f"{dim}D: relative error", f"momentum after {_STEPS} steps", momentum, limit=1e-5)


def _times(dim: int, resolution: int) -> Iterator[Row]:
    def set_up(particles: str = "aos", order: str = "ordered") -> Callable[[], None]:
        positions, materials = three_boxes(dim, resolution, order)
        return MPM(positions, materials, resolution, particles=particles).step

    lab = Experiment(set_up, counters="off")
    steps, transfers = {}, {}
    for particles, order in itertools.product(("AoS", "SoA"), ("ordered", "shuffled")):
        rows = run_or_raise(lab, particles=particles.lower(), order=order)
        steps[f"{particles}, {order}"] = rows.step_ms.iloc[0]
    for (short, kernel), bls in itertools.product(_TRANSFERS.items(), ("off", "on")):
        transfers[f"{short}, {bls}"] = run_or_raise(lab, bls=bls).time_ms[kernel]

    published = _PUBLISHED if dim == 3 else {}
    for quantity, times in (("step, ms", steps), ("block-local storage, ms", transfers)):
        yield from (Row(f"{dim}D: {quantity}", case, ms, published.get(case)) for case, ms in times.items())
    times = steps | transfers
    for case, slow, fast in (
        ("AoS over SoA, shuffled", "SoA, shuffled", "AoS, shuffled"),
        ("block-local P2G", "P2G, off", "P2G, on"),
        ("block-local G2P", "G2P, off", "G2P, on"),
    ):
        theirs = published[slow] / published[fast] if published else None
        yield Row(f"{dim}D: speed-up", case, times[slow] / times[fast], theirs)
