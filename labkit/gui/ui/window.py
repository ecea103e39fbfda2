"""`ti.ui.Window`: a frame to draw into, the screen that shows it, and the events that come back."""

from collections.abc import Callable
from typing import Any

from PIL import Image

from labkit.gui.ui.canvas import Canvas
from labkit.gui.ui.controls import Gui
from labkit.gui.ui.framebuffer import Framebuffer, Target
from labkit.gui.ui.keys import Event, Keys
from labkit.gui.ui.scene import Scene
from labkit.gui.viewer import Viewer
from labkit.io import images
from labkit.io.arguments import ArgumentTypeError, Floats, ShapeError, one_number, one_point, resolution

_VSYNC_FPS = 60


class _Frame(Framebuffer):
    """Once it `is_over`, it stays readable until the canvas draws again or chooses a background."""

    is_over = False

    def begin(self) -> None:
        if self.is_over:
            self.clear()
            self.is_over = False

    def add(self, target: Target, layer: Callable[[Any], None]) -> None:
        self.begin()
        super().add(target, layer)

    @property
    def background(self) -> tuple[float, float, float]:
        return self._background

    @background.setter
    def background(self, colour: tuple[float, float, float]) -> None:
        self.begin()
        self._background = colour


class Window(Viewer):
    """A live widget in a notebook, a window from a script, and a folder of frames without a display.

    Draw on `get_canvas()`, then call `show`. With `show_window=False` nothing is shown, and saving or reading
    the picture ends the frame too. `pos` is the window's place on the desktop, in pixels from the top left.
    """

    def __init__(
        self,
        name: str,
        res: Any,
        vsync: bool = False,
        show_window: bool = True,
        fps_limit: float = 1000,
        pos: Any = (100, 100),
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"the first argument of `ti.ui.Window` is its name, not {name!r}")
        self._res, self._is_hidden = resolution(res), not show_window
        limit = None if fps_limit is None else one_number(fps_limit, "`fps_limit`")
        if vsync:
            limit = min(limit or _VSYNC_FPS, _VSYNC_FPS)
        x, y = map(int, one_point(pos)[0])
        self._frame = _Frame(self._res)
        self._canvas, self._scene, self._gui = Canvas(self._frame), Scene(), Gui()
        self._is_saved = self._was_ended_by_reading = False
        super().__init__(name, self._res, is_shown=show_window, fps_limit=limit, position=(x, y))
        self._keys = Keys(self._inputs)
        self.event = Event("", "")
        """The event that `get_event` found last."""

    def get_canvas(self) -> Canvas:
        return self._canvas

    def get_scene(self) -> Scene:
        return self._scene

    def get_gui(self) -> Gui:
        return self._gui

    @property
    def GUI(self) -> Gui:
        """The older spelling of `get_gui()`."""
        return self._gui

    def get_window_shape(self) -> tuple[int, int]:
        return self._res

    def get_events(self, tag: str | None = None) -> list[Event]:
        """The waiting events of type `PRESS`, of type `RELEASE`, or of both. The others go on waiting."""
        self._screen.poll()
        return self._keys.take_events(tag)

    def get_event(self, tag: str | None = None) -> bool:
        """Put the first of `get_events` into `self.event`, if there is one."""
        self._screen.poll()
        found = self._keys.take_events(tag, most=1)
        self.event = found[0] if found else self.event
        return bool(found)

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys is down. A tap between two frames counts for one frame."""
        return any(map(self._keys.is_pressed, keys))

    def show(self) -> None:
        """Show the frame and its controls, and begin the next."""
        if not (self._was_ended_by_reading and self._frame.is_over):
            self._frame.begin()
            self._finish()
        self._was_ended_by_reading = False

    def save_image(self, filename: images.FileName) -> None:
        """Save the frame, without the controls, in the format that the suffix names."""
        images.save(self._picture(), filename)
        self._is_saved = True
        self._after_reading()

    def get_image_buffer_as_numpy(self) -> Floats:
        """The frame as RGBA from 0 to 1, of shape (width, height, 4)."""
        colours = self._frame.colours()
        self._after_reading()
        return colours

    def get_depth_buffer_as_numpy(self) -> Floats:
        """The depth of each pixel: 1 at the near plane, and 0 at the far plane or where nothing is."""
        return self._frame.depths()

    def get_depth_buffer(self, depth: Any) -> None:
        """Write those depths into a field or an ndarray of the window's shape."""
        if not hasattr(depth, "from_numpy"):
            raise ArgumentTypeError(f"`depth` must be a field or an ndarray, not a {type(depth).__name__}")
        if tuple(depth.shape) != self._res:
            raise ShapeError(f"`depth` must have the window's shape {self._res}, not {depth.shape}")
        if not depth.dtype.is_float:
            raise ArgumentTypeError(f"`depth` must hold floats, not {depth.dtype}")
        depth.from_numpy(self.get_depth_buffer_as_numpy())

    def destroy(self) -> None:
        """Close the window. In a notebook its last frame stays."""
        self.close()

    def _picture(self) -> Image.Image:
        return images.to_picture(self._frame.pixels())

    def _after_reading(self) -> None:
        if self._is_hidden and not self._frame.is_over:
            self._was_ended_by_reading = True
            self._finish()

    def _finish(self) -> None:
        self._check_open()
        self._inputs.sub_windows = self._gui.end_frame()
        self._frame.is_over, is_saved, self._is_saved = True, self._is_saved, False
        self._end_frame(self._picture, is_saved=is_saved)
        self._keys.next_frame()
