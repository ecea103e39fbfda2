"""`ti.GUI`: a canvas, the screen that shows it, and the events that come back."""

import math
import os
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from labkit.gui import inputs
from labkit.gui.canvas import Canvas
from labkit.gui.inputs import Control, EventType, Inputs, matches_key
from labkit.gui.screens import FrameFolder, Screen, in_notebook
from labkit.io import images
from labkit.io.arguments import one_number

_FRAMES_AFTER_CLOSING = 5


class ClosedError(RuntimeError):
    """Raised by `show` after the GUI has closed, to end a loop that never checks `running`."""


class GUI(Canvas):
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
        super().__init__(res, background_color)
        self.name, self.fast_gui, self.frame = name, fast_gui, 0
        self.fps_limit: float | None = 60
        self.event: inputs.Event | None = None
        self.key_pressed: set[str] = set()
        self._inputs, self._screen = Inputs(), Screen()
        self._frame_limit, self._frames_since_closing, self._shown_at = _frame_limit(), 0, -math.inf
        if self.get_bool_environ("TI_GUI_SHOW", show_gui):
            fullscreen = self.get_bool_environ("TI_GUI_FULLSCREEN", fullscreen)
            self._screen = _open_screen(name, self.res, self._inputs, fullscreen, self._frame_limit)
        self._close_screen = weakref.finalize(self, self._screen.close)
        self._close_screen.atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @staticmethod
    def get_bool_environ(key: str, default: bool) -> bool:
        return bool(int(os.environ.get(key) or default))

    @property
    def running(self) -> bool:
        """False once the GUI has been closed or stopped."""
        return self._inputs.running

    @running.setter
    def running(self, running: bool) -> None:
        self._inputs.running = bool(running)

    def close(self) -> None:
        self.running = False
        self._screen = Screen()
        self._close_screen()

    def show(self, file: images.FileName | None = None) -> None:
        """Show the frame, save it if `file` is given, and clear the canvas."""
        screen = self._screen
        self._frames_since_closing = 0 if self.running else self._frames_since_closing + 1
        if self._frames_since_closing > _FRAMES_AFTER_CLOSING and (screen.is_watched or self._frame_limit):
            raise ClosedError(
                f"the GUI `{self.name}` was closed; `while gui.running:` ends without this error"
            )
        picture = images.to_picture(self.img).convert("RGB")
        if file:
            images.save(picture, file)
        time.sleep(self._seconds_to_wait())
        self._shown_at = time.perf_counter()
        if screen.is_watched or not file:
            screen.present(picture)
        self.frame += 1
        if self.frame == self._frame_limit and self.running:
            self._inputs.close()
        self.clear()

    def animate(self, draw: Callable[[], object], frames: int | None = None) -> None:
        """Call `draw()` and `show()` while the GUI is running, or `frames` times.

        In a notebook this returns at once, and the animation goes on whenever no cell is running.
        """
        if not callable(draw):
            raise TypeError(f"`animate` takes a function that draws one frame, not {draw!r}")
        last = math.inf if frames is None else self.frame + frames

        def advance() -> bool:
            if self.running and self.frame < last:
                draw()
                self.show()
            return self.running and self.frame < last

        if not self._screen.animate(advance, self._seconds_to_wait):
            while advance():
                pass

    def _seconds_to_wait(self) -> float:
        if not (self.fps_limit and self._screen.is_watched):
            return 0.0
        return max(0.0, self._shown_at + 1 / self.fps_limit - time.perf_counter())

    def slider(self, text: str, minimum: float, maximum: float, step: float | None = None) -> Control:
        """Add a slider. Its `value` starts at `minimum`, and can be read and set."""
        bounds = one_number(minimum, "`minimum`"), one_number(maximum, "`maximum`")
        if not all(map(math.isfinite, bounds)):
            raise ValueError(f"the ends of a slider must be finite, not {bounds}")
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

    def get_cursor_pos(self) -> tuple[float, float]:
        return self._inputs.cursor


def _frame_limit() -> int | None:
    text = os.environ.get("LABKIT_FRAMES")
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"LABKIT_FRAMES must be a positive integer, not {text!r}")
    return int(text) if text else None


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


def _open_screen(
    name: str, res: tuple[int, int], inputs: Inputs, fullscreen: bool, limit: int | None
) -> Screen:
    """A widget in a notebook, or else a window, or else a folder."""
    if in_notebook():
        from labkit.gui.notebook import NotebookScreen

        return NotebookScreen(name, res, inputs)
    try:
        from labkit.gui.window import Window

        return Window(name, res, inputs, fullscreen)
    except (ImportError, ConnectionError) as error:
        return FrameFolder(name, inputs, limit, str(error))
