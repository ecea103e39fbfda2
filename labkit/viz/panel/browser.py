"""The part of the panel that runs in the browser, in `browser.js`, because a busy kernel cannot answer."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ipywidgets
import traitlets

from labkit.gui.jupyter_kernel import on_main_thread
from labkit.gui.scripted_widget import ScriptedWidget, script


class _Channel(ipywidgets.Widget):  # type: ignore[misc]
    sliders = traitlets.Dict().tag(sync=True)
    """The model id of each slider, by its name."""


class BrowserLink(ScriptedWidget):
    """Reports where the sliders have come to rest, says when they wait, and keeps the saved copy current.

    In a front end where the script cannot do that, `is_connected` stays False.
    """

    _esm = script(Path(__file__).with_suffix(".js"))

    def __init__(self, on_rest: Callable[[Mapping[str, str]], None]) -> None:
        super().__init__(_Channel())
        self.is_connected = False
        self._on_rest = on_rest
        self.channel.on_msg(lambda _link, content, _buffers: on_main_thread(self.receive, content))

    def receive(self, message: Mapping[str, Any]) -> None:
        self.is_connected = True
        if "moved" in message:
            self._on_rest(message["moved"])
        else:
            self.channel.send({"kernel": "free"})

    def copy_metadata(self, part: str) -> dict[str, str]:
        """Marks an output, so that the script can find it after the page has been reloaded."""
        return {"labkit_copy": f"{self.channel_id} {part}"}
