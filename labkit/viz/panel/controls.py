"""The panel's sliders: one for each knob that has a choice, and one for each variable."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets

from labkit.gui.jupyter_kernel import on_main_thread
from labkit.profiling.experiment import Experiment
from labkit.profiling.knobs import KNOBS, show_value, shown_name
from labkit.viz.panel.browser import BrowserLink

_TOOLTIP = "description_tooltip" if widgets.__version__.startswith("7.") else "tooltip"


class Controls:
    """Calls `on_move` when the user has moved a slider and it has come to rest. `show` does not call it."""

    def __init__(
        self, experiment: Experiment, listed: Sequence[Mapping[str, Any]], on_move: Callable[[], None]
    ) -> None:
        self.widget = widgets.HBox(_dom_classes=["labkit-row"])
        self.sliders: dict[str, widgets.SelectionSlider] = {}
        self._experiment, self._on_move = experiment, on_move
        self._choices: dict[str, dict[str, Any]] = {}
        self._showing = False
        self.link = BrowserLink(self._move)
        for name in (*KNOBS, *experiment.variables):
            values = [each[name] for each in listed if name in each]
            if self._has_choice(name, values):
                self._add(name, values)

    @property
    def configuration(self) -> dict[str, Any]:
        return {name: self._choices[name][slider.value] for name, slider in self.sliders.items()}

    def show(self, configuration: Mapping[str, Any]) -> None:
        """Move the sliders to a configuration, giving them the values that they lack."""
        self._showing = True
        try:
            for name, value in configuration.items():
                if name not in self.sliders and self._has_choice(name, [value]):
                    self._add(name, [value])
                if slider := self.sliders.get(name):
                    if show_value(name, value) not in slider.options:
                        slider.options = self._offer(name, [*self._choices[name].values(), value])
                    slider.value = show_value(name, value)
                    why_disabled = self._why_disabled(name)
                    slider.disabled = bool(why_disabled)
                    tooltip = why_disabled or (KNOBS[name].help if name in KNOBS else "")
                    setattr(slider, _TOOLTIP, tooltip)
        finally:
            self._showing = False

    def _move(self, labels: Mapping[str, str]) -> None:
        self.show({name: self._choices[name][label] for name, label in labels.items()})
        self._on_move()

    def _changed(self, _change: object) -> None:
        """Without the link, each position that reaches Python is measured."""
        if not (self._showing or self.link.is_connected):
            on_main_thread(self._on_move)

    def _why_disabled(self, name: str) -> str:
        if reason := self._experiment.why_inert(name):
            return f"No effect: {reason}."
        option = KNOBS[name].flag + " " if name in KNOBS else f"--set {name}="
        return f"It has only one value. List others with {option}A,B." * (len(self._choices[name]) == 1)

    def _has_choice(self, name: str, values: list[Any]) -> bool:
        """Whether to show a slider. A knob without default stops, such as `arch`, needs a listed value."""
        if name not in KNOBS or KNOBS[name].offer:
            return True
        return any(value != self._experiment.as_written[name] for value in values)

    def _add(self, name: str, listed: list[Any]) -> None:
        values = [self._experiment.as_written[name], *listed]
        offered = list(self._experiment.offer(name) if name in KNOBS else _extra_values(values))
        is_complete = all(value in offered for value in values)
        slider = self.sliders[name] = widgets.SelectionSlider(
            description=shown_name(name, self._experiment.as_written),
            options=self._offer(name, offered if is_complete else values + offered),
            value=show_value(name, values[0]),
            continuous_update=False,
            _dom_classes=["labkit-control"],
        )
        slider.observe(self._changed, "value")
        self.link.channel.sliders = {name: each.model_id for name, each in self.sliders.items()}
        self.widget.children = list(self.sliders.values())

    def _offer(self, name: str, values: list[Any]) -> list[str]:
        if all(value is None or isinstance(value, int | float) for value in values):
            values = sorted(values, key=lambda value: value or 0)
        self._choices[name] = {show_value(name, value): value for value in values}
        return list(self._choices[name])


def _extra_values(values: list[Any]) -> Iterable[Any]:
    """More values for a variable's slider, just outside those that were listed."""
    if all(type(value) is bool for value in values):
        return False, True
    if all(type(value) in (int, float) and value > 0 for value in values):
        least, most = min(values), max(values)
        if type(least) is int:
            return max(least // 2, 1), 2 * most
        # Floats up to 1 are often shares, which mean nothing past it.
        return least / 2, 2 * most if most > 1 else min(2 * most, type(most)(1))
    return ()
