import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

import labkit as ti
from labkit import viz
from labkit.profiling.counters import Limits, trace
from labkit.viz import accesses, plots
from labkit.viz.picture import RED


@ti.kernel
def fill(x: ti.template()):
    for cell in ti.grouped(ti.ndrange(*x.shape)):
        x[cell] = 1


def filled(shape, caches="16/64:4", **options):
    x = ti.field(ti.f32, shape, **options)
    return trace(lambda: fill(x), caches=caches)


@pytest.fixture
def figure_of(monkeypatch):
    """Makes a drawing function give its figure."""
    for module in (accesses, plots):
        monkeypatch.setattr(module, "to_picture", lambda figure: figure)


def red_pixels(picture):
    pixels = np.asarray(Image.open(io.BytesIO(picture.png)).convert("RGB")) / 255
    return (abs(pixels - to_rgb(RED)).max(axis=2) < 0.05).sum()


def test_the_red_area_follows_the_misses():
    along, across = (viz.hits_and_misses(walk=filled((8, 8), order=order)) for order in ("ij", "ji"))

    assert red_pixels(across) / red_pixels(along) == pytest.approx(4, rel=0.1)


def test_each_cell_shows_the_level_that_served_it_and_rules_part_the_lines(figure_of):
    (axes,) = viz.hits_and_misses(walk=filled((4, 8), "16/32:2,1K:4", order="ji")).axes

    assert axes.images[0].get_array().tolist() == [[2] * 8, *[[1] * 8] * 3]
    assert len(axes.collections[0].get_segments()) == 4 * 7 and "32 of 32" in axes.get_title()


def test_the_path_and_the_timeline_follow_the_accesses(figure_of):
    grid, timeline = viz.access_paths("x", walk=filled((2, 4), order="ji")).axes

    assert [text.get_position() for text in grid.texts[:5]] == [(0, 0), (1, 0), (2, 0), (3, 0), (0, 1)]
    assert timeline.collections[0].get_offsets()[:, 1].astype(int).tolist() == [0, 0, 1, 1] * 2


@pytest.mark.parametrize(("cells", "shape"), [(5, (1, 5)), (64, (4, 16)), (1000, (32, 32))])
def test_a_vector_is_folded_into_rows(figure_of, cells, shape):
    picture = viz.hits_and_misses(walk=filled(cells)).axes[0].images[0].get_array()

    assert picture.shape == shape and (picture >= 0).sum() == cells


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(ValueError, match=r"no field 'y'.*it has: x"):
        viz.hits_and_misses("y", walk=filled((4, 4)))
    with pytest.raises(ValueError, match="one or two axes"):
        viz.hits_and_misses(walk=filled((4, 4, 4)))
    with pytest.raises(ValueError, match="at most 32 x 32"):
        viz.access_paths(walk=filled((64, 64)))
    with pytest.raises(TypeError, match="at least one trace"):
        viz.access_paths()


def test_the_roof_bends_where_the_limits_meet_and_a_kernel_in_cache_stands_at_the_edge(figure_of):
    step = pd.DataFrame({"kernel": ["far", "near"], "flops_per_byte": [0.5, np.inf], "gflops": [4.0, 30.0]})

    (axes,) = viz.roofline(Limits(10e9, 80e9, 2), step=step).axes

    roof, far, near = (line.get_xydata().tolist() for line in axes.lines)
    assert roof[1] == [8, 80] and roof[0][1] == 10 * roof[0][0]
    assert far == [[0.5, 4]] and near == [[axes.get_xlim()[1], 30]]
    with pytest.raises(ValueError, match="no floating-point"):
        viz.roofline(Limits(1, 1, 1), step=step.assign(gflops=0))


def test_predictions_counts_and_times_stand_side_by_side(figure_of):
    series = {
        name: pd.Series([base, 2 * base]) for base, name in enumerate(("predicted", "counted", "measured"), 1)
    }

    left, right = viz.side_by_side(**series).axes

    assert [line.get_ydata().tolist() for line in (*left.lines, *right.lines)] == [[1, 2], [2, 4], [3, 6]]
    with pytest.raises(ValueError, match="needs a prediction"):
        viz.side_by_side(**series | {"predicted": pd.Series([1])})


def test_names_in_a_plot_stay_text():
    assert viz.curves(pd.DataFrame({"$^$": [1, 2]}), "$^$").png
