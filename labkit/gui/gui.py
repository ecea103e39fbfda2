"""`ti.GUI`: a canvas, the screen that shows it, and the events that come back."""

import time
from collections.abc import Iterator
from typing import Any

from labkit.gui import inputs
from labkit.gui.canvas import Canvas
from labkit.gui.control import Control, slider_bounds
from labkit.gui.inputs import EventType, matches_key
from labkit.gui.screens import in_notebook
from labkit.gui.viewer import Viewer, bool_environ
from labkit.io import images


class GUI(Canvas, Viewer):
    """A live widget in a notebook, a window from a script, and a folder of frames without a display.

    Draw, then call `show`. With `show_gui=False` nothing is shown. `fast_gui` changes nothing.
    """

    SHIFT, CTRL, ALT, CAPSLOCK = "Shift", "Control", "Alt", "Caps_Lock"
    ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "
    UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
    LMB, MMB, RMB, WHEEL, MOVE, EXIT = "LMB", "MMB", "RMB", "Wheel", "Motion", "WMClose"
    MOTION, PRESS, RELEASE = EventType.Move, EventType.Press, EventType.Release
    Event, EventFilter, WidgetValue = inputs.Event, inputs.EventFilter, Control

    def __init__(
        self,
        name: str = "labkit",
        res: Any = 512,
        background_color: int = 0,
        show_gui: bool = True,
        fullscreen: bool = False,
        fast_gui: bool = False,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the first argument of `ti.GUI` is its name, not {name!r}; the size is `res`")
        Canvas.__init__(self, res, background_color)
        Viewer.__init__(self, name, self.res, is_shown=show_gui, fps_limit=60, fullscreen=fullscreen)
        self.fast_gui = fast_gui
        self.event: inputs.Event | None = None
        self.key_pressed: set[str] = set()

    get_bool_environ = staticmethod(bool_environ)

    def show(self, file: images.FileName | None = None) -> None:
        """Show the frame, save it if `file` is given, and clear the canvas."""
        self._check_open()
        picture = images.to_picture(self.img).convert("RGB")
        if file:
            images.save(picture, file)
        self._end_frame(lambda: picture, is_saved=bool(file))
        self.clear()

    def slider(self, text: str, minimum: float, maximum: float, step: float | None = None) -> Control:
        """Add a slider. Its `value` starts at `minimum`, and can be read and set."""
        bounds = slider_bounds(minimum, maximum)
        # Taichi ignores the step, so its programs pass 1 for a range from 0 to 1.
        if step is not None and not 0 < step < abs(maximum - minimum):
            step = None
        return self._add(Control("slider", text, bounds=bounds, step=step))

    def label(self, text: str) -> Control:
        """Add a label that shows the number in its `value`."""
        return self._add(Control("label", text))

    def button(self, text: str, event_name: str | None = None) -> str:
        """Add a button. Returns the key of the `PRESS` event that a click gives."""
        return self._add(Control("button", text, event_name=event_name or f"WidgetButton_{text}")).event_name

    def _add(self, control: Control) -> Control:
        self._inputs.controls.append(control)
        return control

    def has_key_event(self) -> bool:
        if not self._inputs.events:
            self._screen.poll()
        return bool(self._inputs.events)

    def get_key_event(self) -> inputs.Event:
        """Wait for the next event."""
        while not self.has_key_event():
            if not (self._screen.is_watched and self.running):
                raise RuntimeError("no event can come, because the GUI is closed or is not shown")
            time.sleep(0.01)
        event = self._inputs.events.popleft()
        is_key = event.key not in {self.EXIT, *(control.event_name for control in self._inputs.controls)}
        if event.type == self.PRESS and is_key:
            self.key_pressed.add(event.key)
        elif event.type == self.RELEASE:
            self.key_pressed.discard(event.key)
        return event

    def get_events(self, *e_filter: Any) -> Iterator[inputs.Event]:
        """The waiting events that match a key, a type or a pair (type, key). The others are dropped."""
        wanted = inputs.EventFilter(*e_filter)
        while self.has_key_event():
            event = self.get_key_event()
            if not e_filter or wanted.match(event):
                yield event

    def get_event(self, *e_filter: Any) -> bool:
        """Put the first of `get_events` into `self.event`, if there is one."""
        event = next(self.get_events(*e_filter), None)
        self.event = event or self.event
        return event is not None

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys is down, now or as of the last event that was read."""
        return any(matches_key(key, [*self.key_pressed, *self._inputs.held.values()]) for key in keys)


def imshow(img: Any, title: str = "imshow") -> None:
    """Show an image: under the cell, in a window until that is closed, or as one frame without a display."""
    array = images.as_image(img, (1, 2, 3, 4))
    if in_notebook():
        from IPython.display import display

        display(
            images.to_picture(Canvas(array.shape[:2], 0).cook_image(array) if array.shape[2] == 2 else array)
        )
        return
    with GUI(title, array.shape[:2]) as gui:
        while gui.running:
            gui.set_image(array)
            gui.show()
            if not gui._screen.is_watched or gui.get_event(GUI.ESCAPE):
                break
