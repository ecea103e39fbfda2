import base64
import io

import numpy as np
import pytest
from PIL import Image

import labkit as ti
from labkit.base.span import Span
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.profiling import Experiment
from labkit.profiling.results.measurement import KernelRecord, Measurement, Timing
from labkit.profiling.verdicts.comparison import Agreement
from labkit.viz.panel import chart, field_image, views
from labkit.viz.panel.table import table_html
from labkit.viz.panel.widget import Panel


def ramp(n=8, name="plain"):
    if name != "plain":
        raise ValueError(name)
    x = ti.Vector.field(2, ti.f32, shape=(n, n))

    @ti.kernel
    def fill():
        for i, j in x:
            x[i, j][0] = i < j

    return fill


@pytest.fixture
def panel():
    lab = Experiment(ramp)
    configurations = lab.combinations({"layout": ["blocked:2+soa"], "n": [8]})
    panel = Panel(lab, configurations)
    panel.sweep(configurations)
    yield panel
    panel.close()


def test_a_slider_runs_a_new_configuration_once(panel):
    slider, first = panel.controls.sliders["layout"], panel.chart.value
    slider.value = "morton"
    assert panel.experiment.results.layout.tolist() == ["as_written", "blocked:2+soa", "morton"]
    second = panel.chart.value
    slider.value = "blocked:2+soa"

    assert len(panel.experiment.results) == 3
    assert len({first, second, panel.chart.value}) == 3
    assert "blocked:2+soa" in panel.status.value


def test_the_controls_follow_the_experiment(panel):
    assert panel.controls.sliders["n"].options == ("4", "8", "16")
    panel.experiment.run(block_dim=5, n=6)

    shown = {name: slider.value for name, slider in panel.controls.sliders.items()}
    assert shown.items() >= {"layout": "as_written", "block_dim": "5", "n": "6"}.items()
    assert len(panel.experiment.results) == 3


def test_every_tab_shows_the_current_configuration(panel):
    tabs = panel.tabs
    assert 'i</span> <span class="o">&lt;' in panel.source.value
    assert tabs.table.value.count("<tr") == 3 and "labkit-current" in tabs.table.value
    tabs.widget.selected_index = 1
    assert "dense(i: 2, j: 2)" in tabs.layout.value and "place(x.1: f32)" in tabs.layout.value
    tabs.widget.selected_index = 2
    assert tabs.field_tab.field.value == "x" and "<img" in tabs.field_tab.image.value
    tabs.widget.selected_index = 3
    first = tabs.listing.value
    tabs.stage.index = len(tabs.stage.options) - 2
    assert "assembly" in tabs.stage.value and tabs.listing.value != first
    assert "labkit-problem" not in panel.status.value


@pytest.mark.parametrize("tab", range(4))
def test_a_failure_shows_as_text(panel, tab):
    panel.tabs.widget.selected_index = tab
    panel.experiment.run(name="<script>$^$")

    assert "failed. ValueError: &lt;script&gt;" in panel.status.value
    assert "<script>" not in panel.status.value + panel.tabs.table.value + panel.chart.value


@pytest.mark.parametrize(
    ("error", "shown"), [(OSError("no <luck>"), "no &lt;luck"), (KeyboardInterrupt, "Interrupted")]
)
def test_an_exception_in_a_callback_shows_in_the_panel(panel, monkeypatch, error, shown):
    def fail(_):
        raise error

    monkeypatch.setattr(panel.experiment, "measure", fail)
    panel.controls.sliders["layout"].value = "morton"
    assert shown in panel.status.value


def test_the_panel_opens_on_the_first_listed_and_shows_why_other_rows_failed():
    lab = Experiment(ramp)
    configurations = lab.combinations({"name": ["plain", "<wrong>"], "layout": ["morton", "soa"]})
    panel = Panel(lab, configurations)
    panel.sweep(configurations)

    assert panel.controls.configuration.items() >= configurations[0].items()
    assert panel.status.value.startswith("<b>morton</b>")
    assert "and 1 more failed. ValueError: &lt;wrong&gt;" in panel.status.value
    assert "failed: &lt;wrong&gt;" in panel.chart.value and "&lt;wrong&gt;" in panel.tabs.table.value
    panel.close()


def test_with_a_browser_only_the_position_where_a_slider_rests_is_measured(panel):
    panel.controls.link.receive({})
    for layout in ("row_major", "column_major"):
        panel.controls.sliders["layout"].value = layout
    panel.controls.link.receive({"moved": {"layout": "morton", "n": "4"}})

    assert [each.changes for each in panel.experiment.measurements[2:]] == [{"layout": "morton", "n": 4}]


def tooltip(slider):
    """As it is sent to the browser, by ipywidgets 8 or 7."""
    state = slider.get_state()
    return state["tooltip" if "tooltip" in state else "description_tooltip"]


def tab_titles(panel):
    tabs = panel.tabs.widget
    return [tabs.get_title(index) for index in range(len(tabs.children))]


def test_a_knob_without_effect_is_disabled():
    panel = Panel(Experiment(lambda: lambda: None))
    panel.sweep([])
    assert all(
        slider.disabled and "No effect" in tooltip(slider) for slider in panel.controls.sliders.values()
    )


def shaded(share=0.6, name="plain"):
    return lambda: (share, name)


def test_a_share_stays_within_one_and_a_slider_with_one_value_says_how_to_get_more():
    lab = Experiment(shaded)
    panel = Panel(lab, lab.combinations({"share": [0.1], "name": ["plain"]}))
    panel.sweep([])
    share, name = panel.controls.sliders["share"], panel.controls.sliders["name"]

    assert share.options == ("0.05", "0.1", "0.6", "1.0")
    assert name.disabled and "--set name=" in tooltip(name)
    lab.run(name="other")
    assert not name.disabled and not tooltip(name)


def timed(milliseconds, baseline=None, **rest):
    step = Timing(milliseconds, milliseconds, milliseconds)
    return Measurement({"n": milliseconds}, {}, None, step, baseline, baseline and baseline.step, **rest)


def test_only_a_matching_result_outside_the_noise_is_called_faster():
    reference = timed(1.0)
    rest = timed(0.5, reference), timed(0.99, reference), timed(4.0, reference)
    wrong = timed(0.1, reference, agreement=Agreement(False, 1.0))

    said = [chart.verdict(each)[0] for each in (reference, *rest, wrong)]
    assert said == ["reference", "2× faster", "within noise", "4× slower", "result differs"]
    assert "labkit-problem" in views.summary_html(wrong)


@pytest.mark.parametrize("third_quartile", [4.0, 400.0])
def test_bars_are_as_long_as_their_times_however_wide_a_spread(third_quartile):
    reference = timed(1.0)
    slowest = timed(4.0, reference)
    slowest.step = Timing(4.0, 4.0, third_quartile)
    picture = chart.draw_chart([reference, timed(2.0, reference), slowest], None).picture()
    pixels = np.asarray(Image.open(io.BytesIO(picture.png)).convert("RGB"), int)
    blue = (abs(pixels - [0x4C, 0x8D, 0xC9]).max(axis=2) < 12).sum(axis=1)
    lengths = blue[blue > 20]
    assert lengths.max() / lengths.min() == pytest.approx(2, rel=0.04) and lengths.max() > 150


def stacked_bar(step_ms, *kernels):
    """The length of each part, by its tooltip. A kernel is its name, its time and its launches."""
    records = [
        KernelRecord(name, (), (), (), (), Timing(ms, ms, ms), launches, 0, False)
        for name, ms, launches in kernels
    ]
    shapes = chart.draw_chart([timed(step_ms, kernels=tuple(records))], None).shapes
    parts = {each.words: each.width for each in shapes if each.kind == "bar" and each.words}
    return {words: round(100 * width / sum(parts.values())) for words, width in parts.items()}


def test_a_step_of_several_kernels_is_a_stacked_bar():
    parts = stacked_bar(10, ("p2g", 3, 2), ("g2p", 3, 1))
    assert parts == {"p2g: 6 ms": 60, "g2p: 3 ms": 30, "Python and the rest: 1 ms": 10}
    assert stacked_bar(10, ("only", 9, 1)) == {}
    assert stacked_bar(25, *((f"k{ms}", ms, 1) for ms in range(1, 8)))["other kernels: 3 ms"] == 11


def test_a_heading_names_what_sets_a_size_apart():
    few, many = (timed(1.0, shapes={"u": (160, 160), "tiles": (n,), "total": ()}) for n in (10, 2000))

    assert chart._heading(many, [few, many]) == "Size of tiles: 2,000"
    assert chart._heading(few, [few]) == "Size of u: 160 × 160; tiles: 10"


def test_the_image_of_a_field_has_the_fields_own_indices(monkeypatch):
    def setup():
        x = ti.field(ti.f32, shape=(4, 1, 8), offset=(-2, 0, 100))
        return lambda: x.fill(1)

    monkeypatch.setattr(field_image, "to_smooth_picture", lambda figure: figure.axes[0])
    axes = field_image.draw_field(Experiment(setup, counters="off").measurements[0].fields[0])

    assert (axes.get_ylabel(), axes.get_ylim()) == ("i", (1.5, -2.5))
    assert (axes.get_xlabel(), axes.get_xlim()) == ("k", (99.5, 107.5))


def test_a_long_label_keeps_the_words_that_tell_it_apart():
    changes = {"layout": "column_major", "block_dim": 1024, "threads": 1, "without": "vectorize", "bits": 16}
    long, short = Measurement(changes, {}, None, Timing(1, 1, 1)), timed(1.0)

    assert " ".join(chart.label_lines(long)) == chart.label(long)
    assert chart.draw_chart([long], None).width < chart.draw_chart([short], None).width + 200


def test_the_bar_of_the_cell_as_written_gives_the_values_that_the_others_vary():
    reference = Measurement({}, {"n": 8, "m": 2, "layout": "as_written"})
    variables = chart.varied_variables([reference, Measurement({"n": 4, "layout": "aos"}, {})])

    assert chart.label_lines(reference, variables) == ["as written (n=8)"]


def test_a_note_of_several_lines_is_said_once():
    atomics = [
        Remark(Kind.ATOMIC, Span("cell", line, 0, 1, ""), name)
        for line, name in ((12, "x"), (9, "y"), (10, "x"))
    ]

    assert views.merge_notes([*atomics, Remark(Kind.FENCED, None)]) == [
        "a `while` may wait for another thread, so accesses are fenced",
        "line 9: the update of `y` stays atomic",
        "lines 10, 12: the update of `x` stays atomic",
    ]


def test_a_field_of_one_cell_shows_as_a_number():
    def setup():
        total = ti.field(ti.f32, shape=())

        @ti.kernel
        def add():
            total[None] += 2.5

        return add

    panel = Panel(Experiment(setup, counters="off"))
    panel.sweep([])
    panel.tabs.widget.selected_index = 2
    assert panel.tabs.field_tab.image.value.endswith("after one step: 2.5")
    panel.close()


def test_a_chart_of_many_configurations_stays_small():
    reference = timed(1.0)
    every = [reference, *(timed(1 + step / 100, reference) for step in range(1, 500))]
    picture = chart.draw_chart(every, every[250]).picture()
    assert Image.open(io.BytesIO(picture.png)).height < 1000 and len(picture.png) < 40_000


def test_a_match_that_proves_nothing_and_an_unusual_timing_are_shown_as_text():
    def setup(shortcut=False):
        fill, state = ramp(n=1), iter([0])

        def step():
            if next(state, None) is None:
                raise ValueError("<script>")
            fill()

        return step

    lab = Experiment(setup, counters="off")
    lab.run(shortcut=True)
    row = lab.measurements[1]
    row.step, row.baseline_step = Timing(1, 1, 1), Timing(2, 2, 2)
    row.baseline.step = row.baseline_step
    assert chart.verdict(row)[0] == "2× faster, unproven"
    for markup in (views.status_html(row, ""), table_html(lab)):
        assert "proves nothing, because the result is all zero" in markup
        assert "raises ValueError: &lt;script&gt;" in markup and "<script>" not in markup


def test_a_mesh_gets_a_tab_whose_picture_follows_the_patch_size(panel):
    def setup(patch_size=8):
        corners = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])
        points = np.concatenate([np.add(corners, (x, 0, 0)) for x in range(4)])
        faces = np.concatenate([np.array([[0, 1, 2], [1, 3, 2]]) + 4 * x for x in range(4)])
        strip = ti.Patcher.from_arrays(points, faces, patch_size=patch_size)
        strip.verts.place({"mass": ti.f32})

        @ti.kernel
        def weigh():
            for v in strip.verts:
                v.mass = 1

        return weigh

    def main_colours():
        png = base64.b64decode(tab.image.value.partition("base64,")[2].partition('"')[0])
        return sum(count > 10_000 for count, _ in Image.open(io.BytesIO(png)).getcolors(1 << 16))

    assert "Mesh" not in tab_titles(panel)
    with_mesh = Panel(lab := Experiment(setup), lab.combinations({"patch_size": [4]}))
    with_mesh.sweep([])
    with_mesh.tabs.widget.selected_index = tab_titles(with_mesh).index("Mesh")
    tab = with_mesh.tabs.mesh_tab
    assert "<code>strip</code>: 8 triangles in 1 patch of up to 8" in tab.image.value
    assert main_colours() == 2  # With the white background.
    with_mesh.controls.sliders["patch_size"].value = "4"
    assert "in 2 patches" in tab.image.value and main_colours() == 3
    tab.turn.value = 90  # Edge on.
    assert main_colours() == 1
    with_mesh.close()
