import io
import math
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import labkit as ti
from labkit import viz
from labkit.profiling import Experiment
from labkit.profiling.results.measurement import Accuracy, Measurement, Timing
from labkit.viz.panel import trade_off
from labkit.viz.panel.widget import Panel
from labkit.viz.sketch import Sketch

quant = ti.types.quant


def strips(html):
    """For each word, a letter for each bit, and the labels under it with their lengths."""
    return [
        (
            "".join(letter or "-" for letter in re.findall(r'<td title="bit[^>]*>(.?)</td>', table)),
            [(int(n), text) for n, text in re.findall(r'<td colspan="(\d+)"[^>]*>([^<]*)</td>', table)],
        )
        for table in html.markup.split("<table")[1:]
    ]


@pytest.fixture(params=["dense", "pointer"])
def packed(request):
    v, tag = ti.Vector.field(2, quant.float(exp=3, frac=4)), ti.field(quant.int(2, signed=False))
    word = ti.BitpackedFields(16).place(v, shared_exponent=True).place(tag)
    getattr(ti.root, request.param)(ti.i, 2).dense(ti.i, 4).place(word)
    return v, tag


def test_a_word_shows_each_bit_and_its_owner(packed):
    v, tag = packed
    labels = [(3, ""), (2, "&lt;t&gt;: 2"), (4, "v.1: 4"), (4, "v.0: 4"), (3, "shared: 3")]
    assert strips(viz.bit_layout(v=v, **{"<t>": tag})) == [("···--s---s---eee", labels)]
    assert (4, "other: 4") in strips(viz.bit_layout(tag=tag))[0][1]


def test_trees_and_cache_lines_show_words(packed):
    v, tag = packed
    assert "place(u16[v.0, v.1, tag])" in viz.tree(v=v, tag=tag).markup
    assert re.findall(r"v.0 … tag<br>(\d)", viz.cache_lines(v=v, tag=tag).markup)[:4] == list("0123")


def test_a_quantized_array_numbers_its_cells():
    x = ti.field(quant.int(2, signed=False))
    ti.root.dense(ti.i, 2).quant_array(ti.i, 4, max_num_bits=8).place(x)

    assert strips(viz.bit_layout(x=x)) == [("-" * 8, [(2, cell) for cell in "3210"])]
    assert "quant_array(i: 4)" in viz.tree(x=x).markup
    assert viz.cache_lines(x=x).markup.count("x ×4") == 2
    assert viz.memory_order(x=x).png


def test_a_plain_field_has_no_bit_layout():
    with pytest.raises(ValueError, match="quantized type"):
        viz.bit_layout(x=ti.field(ti.f32, shape=4))


def wave(bits=12):
    x = ti.field(quant.fixed(bits), shape=256)

    @ti.kernel
    def fill():
        for i in x:
            x[i] = 0.9 * ti.sin(i)

    return fill


def test_the_panel_charts_the_error_and_draws_the_word():
    lab = Experiment(wave, counters="off")
    panel = Panel(lab, lab.combinations({"bits": [6, 70]}))
    panel.sweep([{"bits": 6}])

    assert "less accurate" in panel.status.value and "labkit-problem" not in panel.status.value
    assert f"relative error {lab.results.quant_error.iloc[-1]:.2g} in x" in panel.status.value
    assert "quant_error" in panel.tabs.table.value
    assert "Error against the same code unquantized" in panel.chart.value
    panel.tabs.widget.selected_index = 1
    assert "6 of 8 bits" in panel.tabs.layout.value
    panel.controls.sliders["bits"].value = "70"
    assert "from 1 to 64" in panel.status.value
    panel.close()


def test_a_line_joins_each_label_of_the_error_chart_to_its_own_point():
    rows, step = [], Timing(1, 1, 1)
    for bits in (8, 9, 10, 11, 12):  # Their errors are too close for a line of text each.
        errors = {"x": SimpleNamespace(relative=1e-3 + 1e-5 / bits)}
        accuracy = Accuracy(errors, step, 32, step, False)
        rows.append(
            Measurement({"bits": bits}, {"bits": bits}, step=step, accuracy=accuracy, memory_bytes=bits)
        )
        rows[-1].baseline, rows[-1].baseline_step = rows[0] if bits > 8 else None, step
    shapes = trade_off.with_trade_off(Sketch(0, 0), rows, None).shapes

    labels = [each for each in shapes if each.words.startswith("bits=")]
    dots = sorted(each.x + each.width / 2 for each in shapes if each.kind == "dot")[:5]
    leaders = {
        round(each.y + each.height): each.x for each in shapes if each.kind == "line" and each.x in dots
    }
    assert [each.words for each in labels] == [f"bits={bits}" for bits in range(8, 13)]
    assert [leaders[round(each.y)] for each in labels] == dots
    assert np.diff([each.y for each in labels]).min() >= 12


def test_no_error_and_an_unbounded_one_have_their_own_places_on_the_axis():
    heights, ticks = trade_off._error_axis([0.0, 0.002, math.inf])
    assert ticks == {-4: "exact", -3: "0.001", -2: "0.01", -1: "inf"}
    assert heights == [-4, math.log10(0.002), -1]


def test_a_gallery_has_y_upward():
    picture = viz.gallery({"bright on top": np.array([[0.0, 1.0], [0.0, 1.0]])})
    grey = np.asarray(Image.open(io.BytesIO(picture.png)).convert("L"))
    column = grey[:, grey.shape[1] // 4]
    assert column[len(column) // 3] > 240 and column[-len(column) // 4] < 15


def test_curves_follow_their_table():
    first, second = (viz.curves(pd.Series(values, name="a"), "y").png for values in ([1, 2, 3], [1, 3, 2]))
    assert first != second
