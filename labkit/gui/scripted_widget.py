"""The base class of labkit's widgets that run a script in the browser."""

import anywidget
import ipywidgets
import traitlets


class ScriptedWidget(anywidget.AnyWidget):
    """Loads a script, which exchanges all state and messages through `channel`, a plain widget model.

    If a slow browser takes over two seconds to load the script, anywidget drops every later message to its
    own model, for good. So this model holds only what it is created with. The script finds the other with
    `await model.widget_manager.get_model(model.get("channel_id"))`.
    """

    channel_id = traitlets.Unicode().tag(sync=True)

    def __init__(self, channel: ipywidgets.Widget) -> None:
        self.channel = channel
        super().__init__(channel_id=channel.model_id)

    def close(self) -> None:
        super().close()
        self.channel.close()
