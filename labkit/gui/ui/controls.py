"""Immediate-mode controls: each frame declares them anew, and each call gives the control's value."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from labkit.gui.control import Control, Kind, SubWindow, slider_bounds
from labkit.io.arguments import ArgumentTypeError, one_number

_Identity = tuple[str, Kind, str]
_DEFAULT_SUB_WINDOW = "Controls", 0.02, 0.02, 0.0, 0.0


class Gui:
    """A control is the same from frame to frame if its sub-window, kind and label are.

    Equal ones are told apart by their order. As in Dear ImGui, a label is shown up to `##`, and if it holds
    `###`, only what follows identifies it.
    """

    def __init__(self) -> None:
        self._previous: dict[tuple[_Identity, int], Control] = {}
        self._declared: dict[tuple[_Identity, int], Control] = {}
        self._counts = Counter[_Identity]()
        self._sub_windows: dict[str, SubWindow] = {}
        self._open: list[SubWindow] = []

    @contextmanager
    def sub_window(self, name: str, x: float, y: float, width: float, height: float) -> Iterator[Self]:
        """`begin` and `end` as a `with` block."""
        self.begin(name, x, y, width, height)
        try:
            yield self
        finally:
            del self._open[-1:]

    def begin(self, name: str, x: float, y: float, width: float, height: float) -> None:
        """Put the next controls in a box. Its place and size are shares of the picture, from the top left."""
        self._open.append(self._sub_window(name, x, y, width, height))

    def end(self) -> None:
        if not self._open:
            raise RuntimeError("`end` has no matching `begin` in this frame")
        self._open.pop()

    def text(self, text: str, color: Any = None) -> None:
        rgb = None if color is None else _rgb(color, "`color`")
        control = self._declare("text", "")
        control.text = str(text)
        control.exchange(rgb)

    def button(self, text: str) -> bool:
        """True in one frame for each click."""
        return self._declare("button", text).take_click()

    def checkbox(self, text: str, old_value: bool) -> bool:
        value = bool(old_value)
        return bool(self._declare("checkbox", text).exchange(value))

    def slider_int(self, text: str, old_value: int, minimum: int, maximum: int) -> int:
        if not math.isfinite(one_number(old_value, "the value of a slider")):
            raise ValueError(f"the value of `slider_int` must be finite, not {old_value}")
        return round(self._slider(text, int(old_value), minimum, maximum, step=1))

    def slider_float(self, text: str, old_value: float, minimum: float, maximum: float) -> float:
        return self._slider(text, one_number(old_value, "the value of a slider"), minimum, maximum, step=None)

    def color_edit_3(self, text: str, old_value: Any) -> tuple[float, ...]:
        """Red, green and blue, from 0 to 1."""
        rgb = _rgb(old_value, "the value of `color_edit_3`")
        return tuple(self._declare("colour", text).exchange(rgb))

    def end_frame(self) -> list[SubWindow]:
        """Give this frame's sub-windows. A control that it has not declared is forgotten, with its clicks."""
        sub_windows = list(self._sub_windows.values())
        self._previous, self._declared, self._sub_windows, self._open = self._declared, {}, {}, []
        self._counts.clear()
        return sub_windows

    def _slider(self, text: str, value: float, minimum: float, maximum: float, step: int | None) -> float:
        bounds = slider_bounds(minimum, maximum)
        control = self._declare("slider", text)
        control.bounds, control.step = bounds, step
        return float(control.exchange(value))

    def _sub_window(self, name: str, *shares: float) -> SubWindow:
        x, y, width, _ = numbers = [one_number(each, "the place or size of a sub-window") for each in shares]
        if not all(map(math.isfinite, numbers)):
            raise ValueError(f"the place and size of a sub-window must be finite, not {shares}")
        title, name = _split(name)
        return self._sub_windows.setdefault(name, SubWindow(name, title, x, y, width, []))

    def _declare(self, kind: Kind, label: str) -> Control:
        parent = self._open[-1] if self._open else self._sub_window(*_DEFAULT_SUB_WINDOW)
        text, name = _split(label)
        identity = parent.name, kind, name
        self._counts[identity] += 1
        key = identity, self._counts[identity]
        control = self._declared[key] = self._previous.get(key) or Control(kind, text)
        if kind != "text":
            control.text = text
        parent.controls.append(control)
        return control


def _split(label: str) -> tuple[str, str]:
    """The part of a label that is shown, and the part that identifies it."""
    label = str(label)
    return label.partition("##")[0], label.rpartition("###")[2]


def _rgb(color: Any, meaning: str) -> tuple[float, ...]:
    try:
        return tuple(one_number(color[at], meaning) for at in range(3))
    except (TypeError, IndexError, KeyError):
        raise ArgumentTypeError(f"{meaning} is red, green and blue from 0 to 1, not {color!r:.60}") from None
