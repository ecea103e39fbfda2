"""What `ti.GUI` and `ti.ui.Window` share: a screen, its inputs, and the pace and end of the frame loop."""

import math
import os
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

from PIL import Image

from labkit.gui.inputs import Inputs
from labkit.gui.screens import FrameFolder, Screen, in_notebook

_FRAMES_AFTER_CLOSING = 5


class ClosedError(RuntimeError):
    """Raised by `show` after closing, to end a loop that never checks `running`."""


class Viewer(ABC):
    """Shows frames in a notebook widget, or else in a window, or else in a folder; or, if hidden, nowhere."""

    def __init__(
        self,
        name: str,
        res: tuple[int, int],
        *,
        is_shown: bool,
        fps_limit: float | None,
        fullscreen: bool = False,
        position: tuple[int, int] | None = None,
    ) -> None:
        self.name, self.frame, self.fps_limit = name, 0, fps_limit
        self._inputs, self._screen = Inputs(), Screen()
        self._frame_limit, self._frames_since_closing, self._shown_at = _frame_limit(), 0, -math.inf
        if bool_environ("TI_GUI_SHOW", is_shown):
            self._screen = self._open_screen(res, bool_environ("TI_GUI_FULLSCREEN", fullscreen), position)
        self._close_screen = weakref.finalize(self, self._screen.close)
        self._close_screen.atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        """False once it has been closed or stopped."""
        return self._inputs.running

    @running.setter
    def running(self, running: bool) -> None:
        self._inputs.running = bool(running)

    def close(self) -> None:
        self.running = False
        self._screen = Screen()
        self._close_screen()

    @abstractmethod
    def show(self) -> None:
        """Show the frame, and begin the next."""

    def animate(self, draw: Callable[[], object], frames: int | None = None) -> None:
        """Call `draw()` and `show()` while `running`, or `frames` times.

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

    def get_cursor_pos(self) -> tuple[float, float]:
        """From (0, 0) at the bottom left to (1, 1) at the top right."""
        return self._inputs.cursor

    def _check_open(self) -> None:
        self._frames_since_closing = 0 if self.running else self._frames_since_closing + 1
        if self._frames_since_closing > _FRAMES_AFTER_CLOSING and (
            self._screen.is_watched or self._frame_limit
        ):
            raise ClosedError(
                f"`{self.name}` was closed; a loop that checks `running` ends without this error"
            )

    def _end_frame(self, picture: Callable[[], Image.Image], *, is_saved: bool) -> None:
        """Present and count a frame. One that the program has saved itself does not go to the folder."""
        if seconds := self._seconds_to_wait():
            time.sleep(seconds)
        self._shown_at = time.perf_counter()
        if self._screen.is_watched or (isinstance(self._screen, FrameFolder) and not is_saved):
            self._screen.present(picture())
        self.frame += 1
        if self.frame == self._frame_limit and self.running:
            self._inputs.close()

    def _seconds_to_wait(self) -> float:
        if not (self.fps_limit and self._screen.is_watched):
            return 0.0
        return max(0.0, self._shown_at + 1 / self.fps_limit - time.perf_counter())

    def _open_screen(
        self, res: tuple[int, int], fullscreen: bool, position: tuple[int, int] | None
    ) -> Screen:
        if in_notebook():
            from labkit.gui.notebook import NotebookScreen

            return NotebookScreen(self.name, res, self._inputs)
        try:
            from labkit.gui.window import WindowScreen

            return WindowScreen(self.name, res, self._inputs, fullscreen, position)
        except (ImportError, ConnectionError) as error:
            return FrameFolder(self.name, self._inputs, self._frame_limit, str(error))


def bool_environ(key: str, default: bool) -> bool:
    return bool(int(os.environ.get(key) or default))


def _frame_limit() -> int | None:
    text = os.environ.get("LABKIT_FRAMES")
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"LABKIT_FRAMES must be a positive integer, not {text!r}")
    return int(text) if text else None
