"""A sparse convolution layer: agreement with a dense one, and time against occupancy."""

from functools import partial

from labkit.bench.measuring import median_ms, relative_error, with_knobs
from labkit.bench.references import dense_convolution
from labkit.bench.report import Findings, Row
from labkit.bench.rivals import rulebook_convolution
from labkit.examples.convolution import Convolution, random_layer

_PUBLISHED_SPEEDUP = 13


def measure(small: bool) -> Findings:
    n, channels, occupancies = (16, 4, (0.05, 0.4)) if small else (96, 16, (0.01, 0.03, 0.1, 0.4))
    occupied, weights, features = random_layer(min(n, 32), 0.1, channels)
    layer = Convolution(occupied, weights)
    layer.set_input(features)
    layer.forward()
    error = relative_error(layer.output(), dense_convolution(occupied, weights, features))
    rows = [Row("relative error", "against a dense convolution", error, limit=1e-5)]

    for occupancy in occupancies:
        occupied, weights, features = random_layer(n, occupancy, channels)
        case = f"{occupied.mean():.0%} occupied"
        for grid in ("dense", "pointer"):
            layer = Convolution(occupied, weights, grid=grid)
            layer.set_input(features)
            rows.append(Row(f"on a {grid} grid, ms", case, median_ms(layer.forward)))
        rival = partial(rulebook_convolution(occupied, weights), features)
        with with_knobs(threads=1):
            ours, theirs = median_ms(layer.forward), median_ms(rival)
        published = _PUBLISHED_SPEEDUP if occupancy == occupancies[0] else None
        rows.append(Row("by a rulebook in NumPy, ms", case, theirs))
        rows.append(Row("speed-up over the rulebook", case, theirs / ours, published))
        rows.append(
            Row("relative error", f"rulebook, {case}", relative_error(layer.output(), rival()), limit=1e-5)
        )
    about = (
        f"{channels} channels in and out, on a spherical shell in {n}^3. The published speed-up is over a"
        " sparse CNN library. Ours is over that method in NumPy, and on the CPU labkit has one thread."
    )
    return Findings(about, rows)
