"""The base class of labkit's widgets that run a script in the browser."""

from pathlib import Path

import anywidget
import ipywidgets
import traitlets


def script(*paths: Path) -> str:
    """Joins JavaScript files into the module of a `ScriptedWidget`."""
    return "".join(path.read_text(encoding="utf-8") for path in (Path(__file__).with_suffix(".js"), *paths))


class ScriptedWidget(anywidget.AnyWidget):
    """Loads a script, which exchanges all state and messages through `channel`, a plain widget model.

    If a slow browser takes over two seconds to load the script, anywidget drops every later message to its
    own model, for good. So this model holds only what it is created with. The script finds the other with
    `await channelOf(model)`.
    """

    channel_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, channel: ipywidgets.Widget) -> None:
        self.channel = channel
        super().__init__(channel_id=channel.model_id)

    @property
    def mark(self) -> str:
        """An HTML attribute for a nearby output, by which the script's `findOutput` knows it."""
        return f'data-labkit="{self.channel_id}"'

    def close(self) -> None:
        super().close()
        self.channel.close()
