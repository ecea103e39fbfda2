import re

import pytest

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.counters.time_model import explanation
from labkit.viz.panel.widget import Panel


def two_kernels(n=256):
    a, b = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def heavy():
        for i, j in a:
            wave = ti.sin(i * 0.1) * ti.cos(j * 0.1) + (i < j) * ti.exp(-0.1 * j) ** 1.5  # <b>
            a[i, j] = wave

    @ti.kernel
    def light():
        b[0, 0] = a[0, 0]

    return lambda: (heavy(), light())


@pytest.fixture
def open_panel(monkeypatch):
    monkeypatch.setattr(explanation, "UNEXPLAINED_RATIO", 1e9)  # The limits are made up.
    panels = []

    def open_(**options):
        panels.append(Panel(Experiment(two_kernels, **options)))
        panels[0].sweep([{"layout": "blocked:8"}])
        return panels[0]

    yield open_
    panels[0].close()


def gutter_of(panel, word):
    (line,) = [each for each in panel.source.value.split('id="labkit-line') if word in each]
    return re.findall(r'labkit-gutter labkit-(\w+)"[^>]*>([^<]*)<', line)


@pytest.mark.parametrize("counters", ["auto", "off"])
def test_the_gutter_has_the_time_of_a_line_without_misses(open_panel, counters):
    panel = open_panel(counters=counters)

    def move_slider():
        panel.controls.sliders["layout"].value = "morton"

    for act in (lambda: None, move_slider, lambda: panel.experiment.run(layout="column_major")):
        act()
        (first, time), second = gutter_of(panel, ">sin<")
        assert first == "time" and time.endswith("s") and second == ("misses", "")


def test_the_status_says_what_limits_the_slowest_kernel(open_panel):
    (why,) = re.findall('labkit-why">(.*?)</div>', open_panel().status.value)

    assert why.startswith("<code>heavy</code>")
    assert f"Arithmetic on line {two_kernels.__code__.co_firstlineno + 6} limits it" in why


def test_the_limits_tab_has_a_bar_for_each_limit_and_a_roofline(open_panel):
    panel = open_panel()
    panel.tabs.widget.selected_index = 4
    heavy, light = re.findall("<table.*?</table>", panel.tabs.limits.value)

    assert re.findall('labkit-bound"><td>(.*?)<', heavy + light) == ["arithmetic", "launch"]
    assert {"gathers", "L2", "DRAM", "imbalance"} < set(re.findall("<td>([^<]*)</td><td><div", heavy))
    assert panel.tabs.limits.value.count("<img") == 1


def test_without_counts_the_limits_tab_says_why_it_is_empty(open_panel):
    panel = open_panel(counters="off")
    panel.tabs.widget.selected_index = 4

    assert "need simulated counts" in panel.tabs.limits.value


def test_two_configurations_assembly_stands_side_by_side_and_source_stays_text(open_panel):
    panel = open_panel(counters="off")
    panel.tabs.widget.selected_index = 5
    tab = panel.tabs.assembly_tab
    assert re.findall("<b>(.*?)</b>", tab.listings.value) == ["blocked:8"]

    tab.beside.label = "as written"

    assert re.findall("<b>(.*?)</b>", tab.listings.value) == ["blocked:8", "as written"]
    assert "wave = ti.sin(i * 0.1)" in tab.listings.value and "# &lt;b&gt;" in tab.listings.value
