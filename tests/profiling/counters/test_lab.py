"""Counters in an experiment and in its panel."""

import io

import numpy as np
import pytest
from PIL import Image

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.counters import Counts, simulation
from labkit.profiling.counters.counts import Origin
from labkit.profiling.results.measurement import Measurement, Timing
from labkit.viz.panel import chart, views
from labkit.viz.panel.widget import Panel
from labkit.viz.text import show_count

CACHES = "64/1K:4,4K:8"
CELLS = 96 * 96


def copy(line=96):
    x, y = ti.field(ti.f32, (line, line)), ti.field(ti.f32, (line, line), order="ji")

    @ti.kernel
    def move():
        for i, j in ti.ndrange(line, line):
            value = x[i, j]
            y[i, j] = value if value < 1 else 1.0

    return move


def test_each_row_has_its_counts_and_each_field_and_line_its_share():
    lab = Experiment(copy, caches=CACHES)
    lab.sweep(layout=["row_major"], line=[96])

    results, fields, lines = lab.results, lab.field_counts, lab.line_counts
    assert results.l1_misses.tolist() == [CELLS // 16 + CELLS, CELLS // 8]
    assert set(results.counter_source) == {"simulated"} and results.attrs["counters"] == [
        f"simulated caches {CACHES}"
    ]
    assert fields[["layout", "field", "l1_misses"]].values.tolist() == [
        ["as_written", "x", CELLS // 16],
        ["as_written", "y", CELLS],
        ["row_major", "x", CELLS // 16],
        ["row_major", "y", CELLS // 16],
    ]
    assert lines.code[0] == "value = x[i, j]" and lines.l1_misses.tolist() == fields.l1_misses.tolist()
    assert set(lines.line_value) == {96} == set(fields.line)


def test_every_time_comes_before_any_count_and_nothing_is_counted_twice():
    lab, heard = Experiment(copy, caches=CACHES), []
    lab.listeners.append(lambda measurement: heard.append(measurement.counts is not None))

    lab.sweep(layout=["row_major", "morton"])
    lab.run(layout="morton")

    assert heard == [False] * 3 + [True] * 3 + [True]


def test_another_model_can_count_a_configuration_without_adding_a_row():
    lab = Experiment(copy, counters="off")

    sectors = lab.count(source="simulated", arch="cuda", layout="row_major", line=32).step.sectors

    assert sectors == 2 * 32 * 32 // 8 and len(lab.results) == 1 and lab.field_counts.empty


def test_rows_on_cuda_have_the_counts_of_warps(cuda):
    row = Experiment(copy, counters="simulated").results.iloc[0]

    assert (row.arch, row.loads, row.sectors) == ("cuda", CELLS, CELLS // 8 + CELLS) and row.isna().l1_misses


def test_the_kernel_profiler_sees_the_first_run_only():
    ti.init(kernel_profiler=True)

    Experiment(copy).run(layout="morton")

    assert ti.profiler.query_kernel_profiler_info("move").counter == 1


@pytest.fixture
def panel():
    panel = Panel(Experiment(copy, caches=CACHES))
    panel.sweep([])
    yield panel
    panel.close()


def test_the_panel_shows_counts_in_the_table_and_beside_the_source(panel):
    # A line without misses has a cell in the gutter too, whenever a sample of the time falls on it.
    gutter = [line for line in panel.source.value.splitlines() if 'title="first-level misses' in line]

    assert ["x 576" in gutter[0], ">6%<" in gutter[0], "y 9.22k" in gutter[1], ">94%<" in gutter[1]] == [
        True
    ] * 4
    assert "<td>9.79k</td>" in panel.tabs.table.value and "<td>simulated</td>" in panel.tabs.table.value


def test_an_interrupted_count_shows_progress_keeps_its_time_and_can_be_asked_for_again(panel, monkeypatch):
    shown = []

    def interrupt(*report):
        show(*report)
        shown.append(panel.status.value)
        raise KeyboardInterrupt

    show = panel.experiment.progress
    with monkeypatch.context() as patch:
        patch.setattr(simulation, "_SECONDS_BETWEEN_REPORTS", -1)
        patch.setattr(panel.experiment, "progress", interrupt)
        panel.controls.sliders["layout"].value = "morton"

    row = panel.experiment.results.iloc[1]
    assert "<progress" in shown[0] and "Interrupted" in panel.status.value
    assert row.time_ms > 0 and row.counter_source == "off" and row.isna().l1_misses
    assert panel.experiment.run(layout="morton").loads.item() == CELLS


def counted(misses, field="x"):
    counts = Counts("simulated", "", {"k": 1}, {Origin("k", field, "cell", 1, ""): {"l1_misses": misses}})
    return Measurement({"n": misses}, {}, step=Timing(1, 1, 1), counts=counts)


def test_bars_are_as_long_as_their_misses():
    rows = [counted(100), counted(300)]
    rows[1].baseline, rows[1].baseline_step = rows[0], rows[0].step

    picture = chart.draw_chart(rows, None, with_misses=True).picture()

    pixels = np.asarray(Image.open(io.BytesIO(picture.png)).convert("RGB"), int)
    lengths = (abs(pixels - [0xF2, 0xC1, 0x4E]).max(axis=2) < 12).sum(axis=1)
    assert lengths.max() / lengths[lengths > 20].min() == pytest.approx(3, rel=0.03)


def test_a_fields_name_stays_text_in_the_gutter():
    heat = views.Gutter([], counted(5, field='x["><script>"]').counts)

    markup = heat.added_to('<span class="linenos">1</span>', "cell")

    assert "100%" in markup and "<script>" not in markup


def test_counts_are_shown_in_three_digits():
    assert [*map(show_count, (0, 999, 1000, 999_600, 12_345_678))] == ["0", "999", "1k", "1M", "12.3M"]
