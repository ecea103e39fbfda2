"""The Field tab: a field after one step, or how a result differs from the reference's."""

import math
from collections.abc import Callable
from html import escape

import ipywidgets as widgets

from labkit.profiling.experiment import Experiment
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.results.verdict import standing
from labkit.profiling.verdicts.difference import FEWEST_CELLS_SHOWN, Difference, View
from labkit.viz.panel import views
from labkit.viz.panel.chart import label
from labkit.viz.panel.difference_image import difference_html, draw_difference
from labkit.viz.panel.field_image import draw_field, single_cell_html
from labkit.viz.text import AXES


class FieldTab:
    """Calls `on_change` when one of its controls changes. `show` must follow, unless it made the change."""

    def __init__(self, experiment: Experiment, on_change: Callable[[], None]) -> None:
        self._experiment = experiment
        self._shown: tuple[Measurement | None, str | None, View] = None, None, View()
        self.field = widgets.Dropdown(description="field")
        self.zoom = widgets.SelectionSlider(description="zoom", options=[("1×", 1)], continuous_update=False)
        self.centre = [widgets.IntSlider(continuous_update=False) for _ in range(2)]
        self.image = widgets.HTML()
        controls = [self.field, self.zoom, *self.centre]
        self.widget = widgets.VBox([widgets.HBox(controls, _dom_classes=["labkit-row"]), self.image])
        for control in controls:
            control.observe(lambda _: on_change(), "value")
        self._show_sliders(None)

    def show(self, measurement: Measurement) -> None:
        compared = standing(measurement)
        fields = {field.name: field for field in measurement.fields if field.picture is not None}
        names = list(dict.fromkeys([*compared.differing, *fields]))
        keeps_choice = measurement is self._shown[0] or self.field.value in (compared.differing or names)
        name = self.field.value if keeps_choice else next(iter(names), None)
        self.field.options = [
            (f"{each} (differs)" if each in compared.differing else each, each) for each in names
        ]
        self.field.value = name

        is_same_result = (measurement, name) == self._shown[:2]
        centre = tuple(each.value for each in self.centre if each.description)
        view = View(self.zoom.value, centre) if is_same_result and self.zoom.value > 1 else View()
        if (measurement, name, view) == self._shown:
            return
        difference = None
        if name is None:
            self.image.value = views.hint("No field to show.")
        elif compared.reference and name in compared.differing:
            difference = self._draw_difference(measurement, compared.reference, name, view)
        elif math.prod(fields[name].shape) == 1 and not fields[name].window:
            self.image.value = single_cell_html(fields[name])
        else:
            self.image.value = views.image_html(draw_field(fields[name]))
        if not is_same_result:
            self._show_sliders(difference)
        self._shown = measurement, name, view

    def _draw_difference(
        self, measurement: Measurement, reference: Measurement, name: str, view: View
    ) -> Difference | None:
        found = self._experiment.difference(measurement, name, view)
        if isinstance(found, str):
            self.image.value = f"No picture of <code>{escape(name)}</code>: {escape(found)}."
            return None
        picture = found.window and draw_difference(found, label(measurement), label(reference))
        self.image.value = (
            f"<div>{difference_html(name, found)}</div>{views.image_html(picture) if picture else ''}"
        )
        return found

    def _show_sliders(self, difference: Difference | None) -> None:
        """Starts with the whole result, centred on its worst cell."""
        extent = difference.extent if difference else {}
        most = max(map(len, extent.values()), default=0) // FEWEST_CELLS_SHOWN
        self.zoom.options = [(f"{1 << power:,}×", 1 << power) for power in range(max(most.bit_length(), 1))]
        self.zoom.value = 1
        for slider in self.centre:
            slider.description = ""
        for slider, (axis, cells) in zip(self.centre, extent.items(), strict=False):
            assert difference is not None
            with slider.hold_trait_notifications():
                slider.min, slider.max, slider.value = cells[0], cells[-1], difference.worst[axis]
            slider.description = f"around {AXES[axis]}"
        for slider in (self.zoom, *self.centre):
            slider.layout.display = None if most > 1 and slider.description else "none"
