"""A viewer's widget. `notebook.js` is its other half."""

import asyncio
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display
from PIL import Image

from labkit.base.locks import new_lock
from labkit.gui import control_channel
from labkit.gui.inputs import Inputs
from labkit.gui.jupyter_kernel import interruptible, running_cell_id
from labkit.gui.screens import Screen
from labkit.gui.scripted_widget import ScriptedWidget, script
from labkit.io import images

_MOST_UNSEEN_FRAMES = 6  # The browser reports every third frame that it has drawn.
_PAUSE_SECONDS = 0.05
_SECONDS_BETWEEN_UPDATES = 0.008  # The Jupyter server drops messages beyond 1000 a second.
_SECONDS_BETWEEN_STILLS = 2.0
_MOST_PIXELS_IN_FULL_COLOUR = 600 * 600  # Subsampled colour makes JPEG cheaper to encode and to decode.
_NOTHING = {"text/html": ""}
# Saved just before the widget. Without its kernel the widget is an error message, which this hides.
_MARK = ".jp-OutputArea-child:has(.labkit-before-gui)"
_HIDE_DEAD_WIDGET = f"{_MARK}, {_MARK} + :not(:has(.labkit-gui)) {{ display: none; }}"
_sending = new_lock()  # The control channel's thread sends too.


class _Channel(ipywidgets.Widget):  # type: ignore[misc]
    settings = traitlets.Dict().tag(sync=True)
    frame = traitlets.Dict().tag(sync=True)
    panel = traitlets.Dict().tag(sync=True)


class _View(ScriptedWidget):
    _esm = script(*(Path(__file__).with_name(name) for name in ("notebook_controls.js", "notebook.js")))
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")

    def __repr__(self) -> str:
        """The text that a saved notebook shows in place of the widget."""
        return "Run this cell to get the live picture."


class NotebookScreen(Screen):
    """Appears under each cell that shows a frame, and leaves the cell's last frame in the saved notebook."""

    is_watched = True

    def __init__(self, name: str, res: tuple[int, int], inputs: Inputs) -> None:
        shell: Any = get_ipython()
        self._shell = shell
        self._inputs, self._last_edit = inputs, 0
        self._channel = _Channel(settings={"name": name, "res": res, "type": control_channel.MESSAGE_TYPE})
        self._channel.on_msg(lambda _channel, content, _buffers: self._receive(content))
        self._control = control_channel.of_shell(shell)
        self._control.listeners[self._channel.model_id] = self
        self._hears_during_cells = False
        self._picture: Image.Image | None = None
        self._is_sent, self._sent, self._seen = True, 0, 0
        self._next_update = self._next_still = 0.0
        self._live: Any = None
        self._still: Any = None
        self._cell: Any = None
        self._in_cell = self._in_background = False
        self._animation: object = None
        self._error = ""
        self._send()
        self._view = _View(self._channel)

    def present(self, picture: Image.Image) -> None:
        self._picture, self._is_sent = picture, False
        if not self._in_cell and not self._in_background:
            self._display()
        self.poll()

    def poll(self) -> None:
        if self._in_cell:
            self._control.read_ahead()
        # Frames that a slow connection cannot carry are dropped, so that the picture does not lag.
        if (self._hears_during_cells and self._is_behind) or time.monotonic() < self._next_update:
            return
        jpeg = None
        if (picture := self._picture) and not self._is_sent:
            self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            is_large = picture.width * picture.height > _MOST_PIXELS_IN_FULL_COLOUR
            jpeg = images.encode(picture, "jpeg", quality=90, subsampling="4:2:0" if is_large else "4:4:4")
        self._send(jpeg)
        if jpeg and time.monotonic() > self._next_still:  # The notebook may be saved while the picture moves.
            self._next_still = time.monotonic() + _SECONDS_BETWEEN_STILLS
            self._still.update({"image/jpeg": jpeg}, raw=True)

    def receive_at_once(self, content: dict[str, Any]) -> None:
        self._hears_during_cells = True
        self._receive(content)

    def _receive(self, message: dict[str, Any]) -> None:
        inputs = self._inputs
        match message["input"]:
            case ["seen", number]:
                self._seen = max(self._seen, number)
            case ["move", x, y]:
                inputs.move(float(x), float(y))
            case ["scroll", dx, dy]:
                inputs.scroll(dx, dy)
            case ["press", key, physical]:
                inputs.press(key, physical)
            case ["release", physical]:
                inputs.release(physical)
            case ["blur"]:
                inputs.release_all()
            case ["edit", control_id, value, stamp]:
                inputs.edit(control_id, value)
                self._last_edit = max(self._last_edit, stamp)
                self._send()
            case ["stop"]:
                inputs.close()
                self._send()

    def animate(self, advance: Callable[[], bool], seconds_to_wait: Callable[[], float]) -> bool:
        self._animation, self._error = None, ""
        if advance():
            self._animation = advance
            self._shell.kernel.io_loop.add_callback(self._run_animation, advance, seconds_to_wait)
        return True

    def close(self) -> None:
        """Replace the widget with a still picture of the last frame."""
        self._animation = None
        self._send_last_frame()
        if self._live:
            self._live.update(_NOTHING, raw=True)
        self._view.close()

    @property
    def _is_behind(self) -> bool:
        return self._sent - self._seen >= _MOST_UNSEEN_FRAMES

    async def _run_animation(self, advance: Callable[[], bool], seconds_to_wait: Callable[[], float]) -> None:
        """Runs an animation on the kernel's event loop, so that no frame is drawn during a cell."""
        cell = self._cell

        def stop_on_rerun(_info: object) -> None:
            if cell and running_cell_id() == cell and self._animation is advance:
                self._animation = None

        self._shell.events.register("pre_run_cell", stop_on_rerun)
        while self._animation is advance:
            if self._is_behind and self._inputs.running:
                await asyncio.sleep(_PAUSE_SECONDS)  # Nobody is looking.
            elif self._advance_in_background(advance):
                await asyncio.sleep(max(seconds_to_wait(), 0.001))
            else:
                self._animation = None
                self._send_last_frame()
        self._shell.events.unregister("pre_run_cell", stop_on_rerun)

    def _advance_in_background(self, advance: Callable[[], bool]) -> bool:
        self._in_background = True
        try:
            with interruptible():
                return advance()
        except SystemExit:
            return False
        except (Exception, KeyboardInterrupt) as error:
            report = traceback.TracebackException.from_exception(error)
            del report.stack[:2]  # This method and `advance`.
            self._error = "".join(report.format())
            return False
        finally:
            self._in_background = False

    def _display(self) -> None:
        self._in_cell = True
        self._send()
        self._cell = running_cell_id()
        style = f'<style class="labkit-before-gui" {self._view.mark}>{_HIDE_DEAD_WIDGET}</style>'
        display({"text/html": style}, raw=True)
        self._next_still = time.monotonic() + _SECONDS_BETWEEN_STILLS
        bundle: Any = (
            self._view._repr_mimebundle_()
        )  # Given the widget, ipywidgets 7 would drop the display id.
        self._live = display(bundle[0], metadata=bundle[1], raw=True, display_id=True)
        self._still = display(_NOTHING, raw=True, display_id=True)
        self._shell.events.register("post_run_cell", self._after_cell)

    def _after_cell(self, _result: object) -> None:
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._in_cell = False
        self._send_last_frame()

    def _send_last_frame(self) -> None:
        """Send the last frame without loss, also for readers who have no kernel."""
        png, self._picture = images.encode(self._picture, "png") if self._picture else None, None
        self._send(png)
        if png:
            self._still.update({"image/png": png}, raw=True)

    def _send(self, frame: bytes | None = None) -> None:
        """Send what has changed of the controls, and a frame if there is one, as one message."""
        inputs = self._inputs
        with _sending, self._channel.hold_sync():
            if frame:
                self._sent, self._is_sent = self._sent + 1, True
                self._channel.frame = {"number": self._sent, "data": frame}
            self._channel.panel = {
                "last_edit": self._last_edit,  # Read first, so that the rows are at least as new.
                "controls": [control.row() for control in inputs.controls],
                "sub_windows": [
                    each._asdict() | {"controls": [control.row() for control in each.controls]}
                    for each in inputs.sub_windows
                ],
                "moving": inputs.running and (self._in_cell or self._animation is not None),
                "is_deaf": self._in_cell and not self._hears_during_cells,
                "error": self._error,
            }
