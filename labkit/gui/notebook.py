"""A GUI's widget. `notebook.js` is its other half."""

import asyncio
import signal
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display
from PIL import Image

from labkit.gui import control_channel
from labkit.gui.inputs import Inputs
from labkit.gui.screens import Screen
from labkit.io import images

_MOST_UNSEEN_FRAMES = 6  # The browser reports every third frame that it has drawn.
_PAUSE_SECONDS = 0.05
_SECONDS_BETWEEN_UPDATES = 0.008  # The Jupyter server drops messages beyond 1000 a second.
_SECONDS_BETWEEN_STILLS = 2.0
_NOTHING = {"text/html": ""}
# Saved just before the widget. Without its kernel the widget is an error message, which this hides.
_MARK = ".jp-OutputArea-child:has(.labkit-before-gui)"
_HIDE_DEAD_WIDGET = {
    "text/html": f'<style class="labkit-before-gui">{_MARK}, {_MARK} + :not(:has(.labkit-gui))'
    " { display: none; }</style>"
}


class _View(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js").read_text()
    _css = Path(__file__).with_suffix(".css").read_text()
    settings = traitlets.Dict().tag(sync=True)
    frame = traitlets.Dict().tag(sync=True)
    panel = traitlets.Dict().tag(sync=True)

    def __repr__(self) -> str:
        """The text that a saved notebook shows in place of the widget."""
        return "Run this cell to get the live picture."


class NotebookScreen(Screen):
    """Appears under each cell that shows a frame, and leaves the cell's last frame in the saved notebook."""

    is_watched = True

    def __init__(self, name: str, res: tuple[int, int], inputs: Inputs) -> None:
        shell: Any = get_ipython()
        self._shell = shell
        self._inputs, self._view = inputs, _View()
        self._view.settings = {
            "id": self._view.model_id,
            "name": name,
            "res": res,
            "type": control_channel.MESSAGE_TYPE,
        }
        self._view.on_msg(lambda _view, content, _buffers: self._receive(content))
        control_channel.of_shell(shell).listeners[self._view.model_id] = self
        self._has_control_channel = False
        self._picture: Image.Image | None = None
        self._is_sent, self._sent, self._seen = True, 0, 0
        self._next_update = self._next_still = 0.0
        self._live: Any = None
        self._still: Any = None
        self._cell: Any = None
        self._in_cell = self._in_background = False
        self._animation: object = None
        self._error = ""

    def present(self, picture: Image.Image) -> None:
        self._picture, self._is_sent = picture, False
        if not self._in_cell and not self._in_background:
            self._display()
        self.poll()

    def poll(self) -> None:
        # Frames that a slow connection cannot carry are dropped, so that the picture does not lag.
        if (self._has_control_channel and self._is_behind) or time.monotonic() < self._next_update:
            return
        if self._picture and not self._is_sent:
            self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            self._send(jpeg := images.encode(self._picture, "jpeg", quality=90, subsampling=0))
            if time.monotonic() > self._next_still:  # The notebook may be saved while the picture moves.
                self._next_still = time.monotonic() + _SECONDS_BETWEEN_STILLS
                self._still.update({"image/jpeg": jpeg}, raw=True)
        self._send_panel()

    def receive_at_once(self, content: dict[str, Any]) -> None:
        self._has_control_channel = True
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
            case ["click", index]:
                inputs.click(inputs.controls[index])
            case ["slide", index, share]:
                inputs.controls[index].slide(share)
                self._send_panel()
            case ["stop"]:
                inputs.close()
                self._send_panel()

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

        def stop_on_rerun(info: Any) -> None:
            if cell and info.cell_id == cell and self._animation is advance:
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
        # Between cells the kernel ignores the interrupt button.
        ignore = signal.signal(signal.SIGINT, signal.default_int_handler)
        self._in_background = True
        try:
            return advance()
        except SystemExit:
            return False
        except (Exception, KeyboardInterrupt) as error:
            report = traceback.TracebackException.from_exception(error)
            del report.stack[:2]  # This method and `advance`.
            self._error = "".join(report.format())
            return False
        finally:
            signal.signal(signal.SIGINT, ignore)
            self._in_background = False

    def _display(self) -> None:
        self._in_cell = True
        self._send_panel()
        self._cell = self._shell.kernel.get_parent().get("metadata", {}).get("cellId")
        display(_HIDE_DEAD_WIDGET, raw=True)
        self._next_still = time.monotonic() + _SECONDS_BETWEEN_STILLS
        self._live = display(self._view, display_id=True)
        self._still = display(_NOTHING, raw=True, display_id=True)
        self._shell.events.register("post_run_cell", self._after_cell)

    def _after_cell(self, _result: object) -> None:
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._in_cell = False
        self._send_last_frame()

    def _send_last_frame(self) -> None:
        """Send the last frame without loss, also for readers who have no kernel."""
        self._send_panel()
        if self._picture:
            png, self._picture = images.encode(self._picture, "png"), None
            self._send(png)
            self._still.update({"image/png": png}, raw=True)

    def _send(self, data: bytes) -> None:
        self._sent, self._is_sent = self._sent + 1, True
        self._view.frame = {"number": self._sent, "data": data}

    def _send_panel(self) -> None:
        controls = [
            {"kind": control.kind, "caption": control.caption, "share": control.share}
            for control in self._inputs.controls
        ]
        moving = self._inputs.running and (self._in_cell or self._animation is not None)
        self._view.panel = {"controls": controls, "moving": moving, "error": self._error}
