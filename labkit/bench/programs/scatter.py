"""Particle-to-grid in five ways, with their times, atomic conflicts and sectors."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline

from labkit.bench.measuring import median_ms, on_cuda, relative_error, with_knobs
from labkit.bench.report import Findings, Row
from labkit.examples.scatter import SUPPORTS, Scatter, cloud
from labkit.profiling import counters

_CASES = {
    "naive": "naive atomics",
    "gather": "gather",
    "indirect": "indirect shuffling",
    "blocked": "blocked layout",
    "bls": "BLS",
}
_PUBLISHED = {"gather": 2.0, "blocked": 4.45}


def measure(small: bool) -> Findings:
    n, counted = (8, 8) if small else (32, 20)
    rows = [row for support in SUPPORTS for row in (*_times(n, support), *_counts(counted, support))]
    about = (
        f"Particle-to-grid for {len(cloud(n)[0]):,} random SoA particles, 8 to a cell, on {n}^3. Ordering"
        f" them is not timed. The simulated counts are from the warp model, on {counted}^3, and leave out"
        " shared memory. The published figures are from a GPU."
    )
    return Findings(about, rows)


def reference(x: NDArray[Any], v: NDArray[Any], n: int, support: int) -> NDArray[Any]:
    """The momentum and the mass at each node, in double precision and with SciPy's B-splines."""
    spline = BSpline.basis_element(np.arange(support + 1) - support / 2, extrapolate=False)
    nodes = np.floor(x + 0.5).astype(int) + (np.arange(support) - support // 2)[:, None, None]
    weights = np.nan_to_num(spline(x.astype(float) - nodes))
    carried, grid = np.column_stack([v, np.ones(len(v))]).T, np.zeros((4, n**3))
    for i, j, k in itertools.product(range(support), repeat=3):
        at = (nodes[i, :, 0] * n + nodes[j, :, 1]) * n + nodes[k, :, 2]
        weight = weights[i, :, 0] * weights[j, :, 1] * weights[k, :, 2]
        grid += [np.bincount(at, weight * each, n**3) for each in carried]
    return grid.T.reshape(n, n, n, 4)


def _times(n: int, support: int) -> Iterator[Row]:
    """Times each method. On the CPU, it does so with private copies and with real atomics."""
    x, v = cloud(n)
    exact, title = reference(x, v, n, support), _title(support)
    variants: dict[str, dict[str, str]] = {"": {}}
    if not on_cuda():
        variants = {" with private copies": {}, " with real atomics": {"without": "demote_atomics"}}
    times, errors = {}, {}
    for method in _CASES:
        scatter = Scatter(x, v, n, method, support)
        for variant, knobs in variants.items():
            with with_knobs(**knobs):
                scatter.grid.fill(0)
                scatter.transfer()
                errors[method, variant] = relative_error(scatter.grid.to_numpy(), exact)
                times[method, variant] = median_ms(scatter.transfer)
    for variant, (method, case) in itertools.product(variants, _CASES.items()):
        yield Row(f"{title}: time{variant}, ms", case, times[method, variant])
    atomic = list(variants)[-1]
    for method, case in list(_CASES.items())[1:]:
        speed_up, published = times["naive", atomic] / times[method, atomic], _PUBLISHED.get(method)
        yield Row(
            f"{title}: speed-up over naive{atomic}", case, speed_up, published if support == 3 else None
        )
    for method, case in _CASES.items():
        worst = np.max([errors[method, variant] for variant in variants])
        yield Row(f"{title}: relative error against NumPy", case, worst, limit=1e-5)


def _counts(n: int, support: int) -> Iterator[Row]:
    (x, v), title = cloud(n), _title(support)
    for method, case in _CASES.items():
        counts = counters.count(Scatter(x, v, n, method, support).transfer, source="simulated", arch="cuda")
        step, fields = counts.step, counts.fields
        on_grid = fields[fields.field.str.contains("grid")].sum(numeric_only=True)
        on_particles = fields[fields.field.str.contains(r"\b[xv]\b")].sum(numeric_only=True)
        for quantity, value in {
            "atomic conflicts per warp of 32": step["atomic_conflicts"] / on_grid.requests,
            "sectors per request, particles": on_particles.sectors / on_particles.requests,
            "sectors per request, grid": on_grid.sectors / on_grid.requests,
            "sectors per particle, in all": step["sectors"] / len(x),
        }.items():
            yield Row(f"{title}: {quantity} (simulated)", case, value)


def _title(support: int) -> str:
    return " x ".join([str(support)] * 3)
