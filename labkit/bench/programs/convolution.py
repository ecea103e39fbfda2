"""A sparse convolution layer: agreement with a dense one, and time against occupancy."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from labkit.bench.baselines import rulebook_convolution
from labkit.bench.measuring import median_ms, relative_error, with_knobs
from labkit.bench.references import Array, dense_convolution
from labkit.bench.report import Findings, Row
from labkit.examples.convolution import SIDE, Convolution, ListedConvolution, random_layer

_PUBLISHED_SPEEDUP = 13


def measure(small: bool) -> Findings:
    n, channels, occupancies = (16, 4, (0.05, 0.4)) if small else (96, 16, (0.01, 0.03, 0.1, 0.4))
    occupied, weights, features = random_layer(min(n, 32), 0.1, channels)
    layer = _loaded(occupied, weights, features)
    layer.forward()
    error = relative_error(layer.output(), dense_convolution(occupied, weights, features))
    rows = [Row("relative error", "against a dense convolution", error, limit=1e-5)]

    errors = []
    for shape, occupancy in itertools.product(("ball", "shell"), occupancies):
        occupied, weights, features = random_layer(n, occupancy, channels, hollow=shape == "shell")
        case = f"{shape}, {occupied.mean():.0%} occupied"
        rival = partial(rulebook_convolution(occupied, weights), features)
        for method, suffix in ((Convolution, ""), (ListedConvolution, ", with lists")):
            layer = _loaded(occupied, weights, features, method=method)
            rows.append(Row(f"time{suffix}, ms", case, median_ms(layer.forward)))
            with with_knobs(threads=1):
                speedup = median_ms(rival) / median_ms(layer.forward)
            published = _PUBLISHED_SPEEDUP if occupancy == occupancies[0] else None
            rows.append(Row(f"speed-up over a rulebook{suffix}", case, speedup, published))
            errors.append(relative_error(layer.output(), rival()))
        rows.append(Row("share of the active blocks that is occupied", case, _fill(occupied)))
    rows.append(Row("relative error", "against the rulebook, at worst", np.max(errors), limit=1e-5))
    dense = _loaded(np.ones_like(occupied), weights, np.ones((n**3, channels)), grid="dense")
    rows.append(Row("time, ms", "dense grid, all occupied", median_ms(dense.forward)))
    about = (
        f"{channels} channels in and out, on {n}^3. The published speed-up is over a sparse CNN library."
        " Ours is over that method in NumPy, and on the CPU labkit has one thread for it."
    )
    return Findings(about, rows)


def _loaded(
    occupied: Array, weights: Array, features: Array, grid: str = "pointer", method: Any = Convolution
) -> Any:
    layer = method(occupied, weights, grid=grid)
    layer.set_input(features)
    return layer


def _fill(occupied: Array) -> float:
    by_block = occupied.reshape((len(occupied) // SIDE, SIDE) * 3).mean(axis=(1, 3, 5))
    return float(by_block[by_block > 0].mean())
