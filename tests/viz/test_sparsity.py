import numpy as np
import pytest

import labkit as ti
from labkit import viz
from labkit.profiling import Experiment, counters
from labkit.profiling.results.field_records import describe_now
from labkit.viz.panel.widget import Panel


def two_cells(offset=0):
    x = ti.field(ti.i32)
    ti.root.pointer(ti.ij, 4).bitmasked(ti.ij, 4).place(x, offset=offset)
    x[1, 2], x[1, 3], x[9, 4] = 1, 2, 3
    return x


def test_the_tree_says_what_is_active():
    text = viz.tree(x=two_cells()).markup
    assert "pointer(i: 4, j: 4)   2 of 16 active" in text
    assert "bitmasked(i: 4, j: 4)   3 of 256 active" in text


def test_each_sparse_node_has_a_picture_in_the_fields_indices():
    (record,) = describe_now({"x": two_cells(offset=-4)})
    blocks, cells = record.activity.values()
    assert np.argwhere(blocks.picture).tolist() == [[1, 1], [3, 2]]
    assert np.argwhere(cells.picture).tolist() == [[5, 6], [5, 7], [13, 8]]
    assert blocks.window == cells.window == ((0, 1), (-4, -4), (12, 12))


def test_pictures_of_order_and_lines_show_one_block():
    x = two_cells()
    assert viz.cache_lines(4, x=x).markup.count("x<br>") == 16
    assert viz.memory_order(x=x).png and viz.access_order(x=x).png and viz.active_blocks(x=x).png


def test_the_pictures_of_a_trace_change_with_the_active_cells():
    x = two_cells()

    @ti.kernel
    def double():
        for i, j in x:
            x[i, j] *= 2

    def pictures():
        walk = counters.trace(double, caches="toy")
        return viz.hits_and_misses(walk=walk).png, viz.access_paths(walk=walk).png

    before = pictures()
    x[15, 15] = 1
    assert all(old != new for old, new in zip(before, pictures(), strict=True))


def test_a_dense_field_has_no_active_blocks():
    with pytest.raises(ValueError, match="under a sparse node"):
        viz.active_blocks(x=ti.field(ti.f32, shape=4))


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("filled", [False, True])
def test_every_tab_shows_a_huge_sparse_field(axes, filled):
    def setup():
        x = ti.Vector.field(2, ti.f32)
        along = ti.axes(*range(axes))
        ti.root.hash(along, 1 << 20).dense(along, 2).place(x)
        if filled:
            x[(-5,) * axes] = x[(1 << 19,) * axes] = [3, 4]

        @ti.kernel
        def double():
            for cell in ti.grouped(x):
                x[cell] *= 2

        return double

    panel = Panel(Experiment(setup, counters="off"))
    panel.sweep([])
    for tab in (1, 2):
        panel.tabs.widget.selected_index = tab
    assert "labkit-problem" not in panel.status.value
    assert ("2 active, some outside" if filled else "0 of ") in panel.tabs.layout.value
    assert "<img" in panel.tabs.field_tab.image.value
    picture = panel.experiment.measurements[0].fields[0].picture
    assert picture[~np.isnan(picture)].tolist() == [10, 10] * filled
    panel.close()


def test_the_panel_says_why_nothing_is_cached():
    def setup():
        x = two_cells()

        @ti.kernel
        def double():
            for i, j in x:
                x[i, j] *= 2

        return double

    panel = Panel(Experiment(setup, counters="off"))
    panel.sweep([])
    assert panel.controls.sliders["bls"].options == ("off", "on", "auto")
    panel.controls.sliders["bls"].value = "off"
    assert "Nothing is cached: no loop of the step has ti.block_local" in panel.status.value
    panel.close()
