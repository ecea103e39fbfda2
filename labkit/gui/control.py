"""The controls that a screen shows: beside the picture for `ti.GUI`, and in sub-windows for `ti.ui`."""

import itertools
import math
from typing import Any, Literal, NamedTuple, TypedDict

from labkit.base.locks import new_lock
from labkit.io.arguments import one_number, rgb_to_hex

Kind = Literal["slider", "label", "button", "checkbox", "colour", "text"]

_ids = itertools.count()
_lock = new_lock()  # In a notebook, edits arrive on another thread.


class Row(TypedDict):
    """A control as plain data.

    `value` is a slider's share of its range, whether a box is checked, or a colour's or text's `#rrggbb`.
    `steps` is the number of steps in a slider's range, or 0 if it is continuous.
    """

    id: int
    kind: Kind
    caption: str
    value: Any
    steps: float


class Control:
    """One control and its value. A slider without a `step` is continuous."""

    def __init__(
        self,
        kind: Kind,
        text: str,
        *,
        bounds: tuple[float, float] = (0.0, 0.0),
        step: float | None = None,
        event_name: str = "",
    ) -> None:
        self.id, self.kind, self.text, self.event_name = next(_ids), kind, str(text), event_name
        self.bounds, self.step = bounds, step
        self._value: Any = float(bounds[0])
        self._unread_edits = 0

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: float) -> None:
        self._value = one_number(value, "the value of a control")

    def edit(self, value: Any = None) -> None:
        """Take what the user did: a click, a slider's share, a box's state, or red, green and blue."""
        with _lock:
            self._unread_edits += 1
            if self.kind == "slider":
                self.slide(float(value))
            elif self.kind == "checkbox":
                self._value = bool(value)
            elif self.kind == "colour":
                self._value = tuple(map(float, value))

    def exchange(self, value: Any) -> Any:
        """Give the user's value if it is new. Otherwise show the program's `value`, and give that."""
        with _lock:
            if not self._unread_edits:
                self._value = value
            elif self.kind == "slider":
                self._value = self._clamped(self._value)  # The program may have changed the range meanwhile.
            self._unread_edits = 0
            return self._value

    def take_click(self) -> bool:
        """True once for each click."""
        with _lock:
            was_clicked = self._unread_edits > 0
            self._unread_edits -= was_clicked
            return was_clicked

    def slide(self, share: float) -> None:
        low, high = self.bounds
        offset = share * (high - low)
        if self.step and share < 1:
            offset = round(offset / self.step) * self.step
        self._value = self._clamped(low + offset)

    def row(self) -> Row:
        caption, value, (low, high) = self.text, self._value, self.bounds
        if self.kind in ("slider", "label"):
            number = format(value, ".0f" if self.step and value % 1 == 0 else ".6g")
            caption = f"{caption}: {number}" if caption else number
            share = (value - low) / (high - low or 1)
            value = min(share, 1.0) if share > 0 else 0.0
        elif self.kind in ("colour", "text"):
            value = (
                f"#{rgb_to_hex([each + 0.5 / 255 if each > 0 else 0 for each in value]):06x}" if value else ""
            )
        steps = abs(high - low) / self.step if self.step else 0
        return Row(id=self.id, kind=self.kind, caption=caption, value=value, steps=steps)

    def _clamped(self, value: float) -> float:
        return min(max(value, min(self.bounds)), max(self.bounds))


class SubWindow(NamedTuple):
    """A titled box of controls on the picture. `x`, `y` and `width` are shares of it, from its top left."""

    name: str
    title: str
    x: float
    y: float
    width: float
    controls: list[Control]


def slider_bounds(minimum: float, maximum: float) -> tuple[float, float]:
    bounds = one_number(minimum, "`minimum`"), one_number(maximum, "`maximum`")
    if not all(map(math.isfinite, bounds)):
        raise ValueError(f"the ends of a slider must be finite, not {bounds}")
    return bounds
