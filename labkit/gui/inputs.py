"""What the user does: key and mouse events, and the values of the controls."""

import enum
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from labkit.gui.control import Control, SubWindow

MOST_UNREAD_EVENTS = 10_000
WHEEL_NOTCH = 120


class EventType(enum.Enum):
    Move = 0
    Press = 1
    Release = 2


@dataclass
class Event:
    type: EventType = EventType.Move
    key: str = ""
    pos: tuple[float, float] = (0.0, 0.0)
    delta: tuple[int, int] = (0, 0)
    modifier: list[str] = field(default_factory=list)
    is_repeat: bool = False


class EventFilter:
    """Selects events. Each item of `e_filter` is a key, a type, or a pair (type, key)."""

    def __init__(self, *e_filter: Any) -> None:
        self.filter = {tuple(entry) if isinstance(entry, list) else entry for entry in e_filter}

    def match(self, e: Event) -> bool:
        return not self.filter.isdisjoint({e.type, e.key, (e.type, e.key)})


def matches_key(key: str, pressed: Iterable[str]) -> bool:
    """Whether a key has this name. A modifier such as `Shift` matches `Shift_L` and `Shift_R`."""
    return not {key, f"{key}_L", f"{key}_R"}.isdisjoint(pressed)


class Inputs:
    """The event queue and the state of the keys, mouse and controls. Screens write it; viewers read it."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque(maxlen=MOST_UNREAD_EVENTS)
        self.controls: list[Control] = []
        self.sub_windows: Sequence[SubWindow] = ()
        self.cursor = (0.0, 0.0)
        self.running = True
        # By physical key, because a key that goes down as `!` may come up as `1`.
        self.held: dict[Hashable, str] = {}

    def move(self, x: float, y: float) -> None:
        if (x, y) != self.cursor:
            self.cursor = (x, y)
            self._report(EventType.Move, "Motion")

    def scroll(self, dx: int, dy: int) -> None:
        self._report(EventType.Move, "Wheel", (dx, dy))

    def press(self, key: str, physical: Hashable = None) -> None:
        key = self.held.get(physical or key, key)
        self._report(EventType.Press, key, is_repeat=(physical or key) in self.held)
        self.held[physical or key] = key

    def release(self, physical: Hashable) -> None:
        if physical in self.held:
            self._report(EventType.Release, self.held[physical])
            del self.held[physical]

    def release_all(self) -> None:
        """Releases every key. Called when the focus is lost, since the real releases then go elsewhere."""
        for physical in list(self.held):
            self.release(physical)

    def edit(self, control_id: int, value: Any = None) -> None:
        """Pass on what the user did to a control, unless the control has gone since."""
        for controls in (self.controls, *(each.controls for each in self.sub_windows)):
            for control in controls:
                if control.id == control_id:
                    control.edit(value)
                    if control.event_name:
                        self._report(EventType.Press, control.event_name)

    def close(self) -> None:
        self._report(EventType.Press, "WMClose")
        self.running = False

    def _report(
        self, kind: EventType, key: str, delta: tuple[int, int] = (0, 0), *, is_repeat: bool = False
    ) -> None:
        modifier = [name for name in ("Shift", "Control", "Alt") if matches_key(name, self.held.values())]
        self.events.append(Event(kind, key, self.cursor, delta, modifier, is_repeat))
