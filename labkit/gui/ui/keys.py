"""The names of `ti.ui`'s keys, and its view of what the user presses."""

from collections import deque
from typing import NamedTuple

from labkit.gui.inputs import MOST_UNREAD_EVENTS, EventType, Inputs

SHIFT, CTRL, ALT, CAPSLOCK = "Shift", "Control", "Alt", "CapsLock"
ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "
UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
LMB, MMB, RMB = "LMB", "MMB", "RMB"
PRESS, RELEASE = "Press", "Release"

_TYPES = {EventType.Press: PRESS, EventType.Release: RELEASE}
_RENAMED = {"Caps_Lock": CAPSLOCK} | {f"{key}_{side}": key for key in (SHIFT, CTRL, ALT) for side in "LR"}


class Event(NamedTuple):
    """A key or a mouse button has gone down or up."""

    key: str
    type: str


class Keys:
    """Unlike `ti.GUI`, `ti.ui` has no events for motion, repeats or closing, and a filter drops nothing."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        self._events: deque[Event] = deque(maxlen=MOST_UNREAD_EVENTS)
        # A tap may begin and end between two frames. It counts as pressed in one frame, this one or the next.
        self._taps: set[str] = set()
        self._last_chance: set[str] = set()

    def take_events(self, tag: str | None, most: int | None = None) -> list[Event]:
        if tag not in (None, PRESS, RELEASE):
            raise ValueError(f"the tag is `ti.ui.PRESS`, `ti.ui.RELEASE` or None, not {tag!r}")
        self._collect()
        taken = [event for event in self._events if tag in (None, event.type)][:most]
        for event in taken:
            self._events.remove(event)
        return taken

    def is_pressed(self, key: str) -> bool:
        if not isinstance(key, str):
            raise TypeError(f"a key is a string, such as 'w' or `ti.ui.LMB`, not {key!r:.60}")
        self._collect()
        key = _name(key)
        if key in self._taps:
            self._taps.remove(key)
            self._last_chance.add(key)
        return key in self._last_chance or key in map(_name, list(self._inputs.held.values()))

    def next_frame(self) -> None:
        self._collect()
        self._taps, self._last_chance = set(), self._taps

    def _collect(self) -> None:
        while self._inputs.events:
            event = self._inputs.events.popleft()
            if event.type in _TYPES and not event.is_repeat and event.key != "WMClose":
                self._events.append(Event(_name(event.key), _TYPES[event.type]))
                if event.type is EventType.Press:
                    self._taps.add(_name(event.key))


def _name(key: str) -> str:
    return key.lower() if len(key) == 1 else _RENAMED.get(key, key)
