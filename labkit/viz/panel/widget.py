"""The live view of an experiment: controls, source beside the chart, and tabs."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import ipywidgets as widgets
from IPython.display import DisplayHandle, display

from labkit.profiling.experiment import Experiment
from labkit.profiling.knobs import show_value
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.results.verdict import standing
from labkit.runtime.progress import Progress
from labkit.viz.panel import views
from labkit.viz.panel.chart import draw_chart
from labkit.viz.panel.controls import Controls
from labkit.viz.panel.edits import edits_html
from labkit.viz.panel.table import table_html
from labkit.viz.panel.tabs import Tabs
from labkit.viz.panel.trade_off import with_trade_off
from labkit.viz.picture import Html

_SECONDS_BETWEEN_SWEEP_DRAWINGS = 0.5
_NO_KERNEL = "Run this cell to get the controls."
# With the kernel gone, JupyterLab puts "model not found" in the panel's place, two outputs above the table.
_LOST_PANEL = ".jp-OutputArea-child:has(+ * + * .labkit-saved):not(:has(.labkit-panel))"
_SAVED_STYLE = (
    ".labkit-saved td {white-space: nowrap}"
    f"{_LOST_PANEL} > .jp-OutputArea-output {{display: none}}"
    f'{_LOST_PANEL}::after {{content: "{_NO_KERNEL}"; color: var(--jp-ui-font-color2)}}'
)


class _Root(widgets.VBox):  # type: ignore[misc]
    def __repr__(self) -> str:
        """The text for a saved notebook. The default would spell out every child widget."""
        return _NO_KERNEL


class Panel:
    """Shows `experiment`, and redraws whenever it is measured. The sliders include the `listed` values."""

    def __init__(self, experiment: Experiment, listed: Sequence[Mapping[str, Any]] = ()) -> None:
        self.experiment = experiment
        self.controls = Controls(experiment, listed, self._run_chosen)
        self.tabs = Tabs(experiment, self._draw_tab)
        self.status = widgets.HTML()
        self.edits = widgets.HTML()
        self.source = widgets.HTML(_dom_classes=["labkit-source"])
        self.chart = widgets.HTML(_dom_classes=["labkit-chart"])
        self.progress = widgets.FloatProgress(max=1, layout={"display": "none", "width": "auto"})
        css = files(__package__).joinpath("widget.css").read_text(encoding="utf-8")
        style = widgets.HTML(f"<style>{css}</style>")
        style.layout.display = "none"
        middle = widgets.HBox([self.source, self.chart], _dom_classes=["labkit-middle"])
        self.widget = _Root(
            [
                style,
                self.controls.widget,
                self.controls.link,
                self.progress,
                self.status,
                middle,
                self.edits,
                self.tabs.widget,
            ],
            _dom_classes=["labkit-panel"],
        )
        self._current: Measurement | None = None
        self._saved: dict[str, DisplayHandle] = {}
        self._saved_rows: list[tuple[Measurement, bool]] = []
        self._next_drawing = 0.0
        experiment.listeners.append(self._follow)
        experiment.progress = self._show_counting
        experiment.on_finished = lambda: self._time_lines(in_cell=True)

    def show(self) -> None:
        """Display the panel, and after it a plain chart and table, which need no kernel once saved."""
        display(self.widget)
        self._saved_rows = []
        self._saved = {
            part: display(Html(""), metadata=self.controls.link.copy_metadata(part), display_id=True)
            for part in ("chart", "table")
        }

    def show_again(self) -> None:
        """Display the panel under a cell that was run again with a wrong option."""
        self.show()
        self._draw()
        self.status.value = views.problem("These are the results of the previous run.") + self.status.value

    def sweep(self, configurations: Sequence[Mapping[str, Any]]) -> None:
        """Time the reference and these, count them, and show the first. An interrupt passes through."""
        every, measurements = [{}, *configurations], []
        with self.busy() as report:
            report(f"0 of {len(every)}", 0)
            for done, measurement in enumerate(self.experiment.measure_each(every), 1):
                measurements.append(measurement)
                report(f"{done} of {len(every)}", done / len(every))
            if self.experiment.counting:
                self._draw()
                for done, measurement in enumerate(measurements):
                    report("counting", done / len(every))
                    self.experiment.add_counts(measurement)
            # A cluster returns them in any order.
            first = every[bool(configurations)]
            self._current = next((each for each in measurements if _has(each, first)), self._current)
            if standing(reference := self.experiment.measurements[0]).differing:
                self._current = reference  # An edit that changed the result matters most.
            self._saved_rows = []

    @contextmanager
    def busy(self) -> Iterator[Progress]:
        """Shows the progress bar during a `with` block, and redraws the chart less often."""

        def report(text: str, share: float | None) -> None:
            self.progress.description, self.progress.value = text, share or 0

        self.progress.layout.display = None
        try:
            yield report
        finally:
            self.progress.layout.display = "none"
            self._draw()
        self._time_lines()

    def close(self) -> None:
        """Let go of the experiment. Jupyter keeps every widget, and all it refers to, until it is closed."""
        self.experiment.listeners.remove(self._follow)
        self.experiment.progress = self.experiment.on_finished = None
        _close(self.widget)

    @property
    def _is_busy(self) -> bool:
        return self.progress.layout.display is None

    def _follow(self, measurement: Measurement) -> None:
        self._current = measurement
        if not self._is_busy or time.monotonic() > self._next_drawing:
            self._draw()
            self._next_drawing = time.monotonic() + _SECONDS_BETWEEN_SWEEP_DRAWINGS

    def _show_counting(self, text: str, share: float | None) -> None:
        self.status.value = views.counting_html(text, share)

    def _draw(self) -> None:
        current = self._current
        if current is None:
            return
        measurements = self.experiment.measurements
        chart = draw_chart(measurements, current, with_misses=self.experiment.counting is not None)
        chart = with_trade_off(chart, measurements, current)
        self.chart.value = chart.svg()
        why_uncached = self.experiment.why_inert("bls", [current.values["bls"]])
        failures = views.failures_html([each for each in measurements if each is not current])
        timed = views.step_html(self.experiment.workload, current)
        self.status.value = views.status_html(current, why_uncached) + timed + failures
        self.controls.show(self.experiment.configuration(current))
        self.source.value = views.source_html(current, measurements[0])
        self.edits.value = edits_html(self.experiment)
        self._draw_tab()
        rows = [(each, each.counts is not None) for each in measurements]
        if self._saved and rows != self._saved_rows:
            self._saved_rows = rows
            table = views.failures_html(measurements) + table_html(self.experiment)
            mark = self.controls.link.mark
            table = f'<div class="labkit-saved" {mark}><style>{_SAVED_STYLE}</style>{table}</div>'
            for part, content in {"chart": chart.picture(), "table": Html(table)}.items():
                self._saved[part].update(content, metadata=self.controls.link.copy_metadata(part))

    def _run_chosen(self) -> None:
        with self._showing_errors():
            self.status.value = "Measuring…"
            self.experiment.add_counts(self.experiment.measure(self.controls.configuration))
            self._time_lines()

    def _time_lines(self, *, in_cell: bool = False) -> None:
        if (current := self._current) and current.line_shares is None:
            with self._showing_errors(in_cell=in_cell):
                self.experiment.time_lines(current)
                self.source.value = views.source_html(current, self.experiment.measurements[0])

    def _draw_tab(self) -> None:
        if self._current is not None:
            with self._showing_errors():
                self.tabs.show(self._current)

    @contextmanager
    def _showing_errors(self, *, in_cell: bool = False) -> Iterator[None]:
        """Shows exceptions in the panel, because the browser hides those of a widget's callback.

        An interrupt passes through if it is to stop a cell.
        """
        try:
            yield
        except KeyboardInterrupt:
            if in_cell or self._is_busy:
                raise
            self._draw()
            self.status.value = views.problem("Interrupted. The finished rows are kept.")
        except Exception as error:
            self.status.value = views.problem(f"{type(error).__name__}: {error}")


def _has(measurement: Measurement, configuration: Mapping[str, Any]) -> bool:
    return all(
        show_value(name, measurement.values[name]) == show_value(name, value)
        for name, value in configuration.items()
    )


def _close(widget: widgets.Widget) -> None:
    for child in (
        *getattr(widget, "children", ()),
        *(getattr(widget, name, None) for name in ("layout", "style")),
    ):
        if isinstance(child, widgets.Widget):
            _close(child)
    widget.close()
