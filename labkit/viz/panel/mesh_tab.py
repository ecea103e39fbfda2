"""The Mesh tab: the mesh of the chosen configuration in 3D, coloured by patch."""

from collections.abc import Callable
from html import escape

import ipywidgets as widgets

from labkit.profiling.results.measurement import Measurement
from labkit.viz.meshes import PatchView, describe_patches
from labkit.viz.panel import views


class MeshTab:
    """Calls `on_change` when one of its controls changes. `show` must follow, unless it made the change."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._view: PatchView | None = None
        self.mesh = widgets.Dropdown(description="mesh")
        self.turn = widgets.IntSlider(30, -180, 180, 15, description="turn", continuous_update=False)
        self.tilt = widgets.IntSlider(30, -90, 90, 15, description="tilt", continuous_update=False)
        self.spread = widgets.FloatSlider(0.2, max=1.5, description="spread", continuous_update=False)
        self.image = widgets.HTML(_dom_classes=["labkit-mesh"])
        controls = [self.mesh, self.turn, self.tilt, self.spread]
        self.widget = widgets.VBox([widgets.HBox(controls, _dom_classes=["labkit-row"]), self.image])
        for control in controls:
            control.observe(lambda _: on_change(), "value")

    def show(self, measurement: Measurement) -> None:
        meshes = {mesh.name: mesh for mesh in measurement.meshes}
        record = meshes.get(views.choose(self.mesh, meshes))
        self.mesh.layout.display = None if len(meshes) > 1 else "none"
        if record is None:
            self.image.value = views.hint("This configuration has no mesh.")
            return
        if self._view is None or self._view.record is not record:
            self._view = PatchView(record)
        picture = self._view.picture(self.turn.value, self.tilt.value, self.spread.value)
        caption = f"{describe_patches(record)} of up to {record.patch_size:,}"
        name = f"<code>{escape(record.name)}</code>"
        self.image.value = f"<div>{name}: {caption}</div>{views.image_html(picture)}"
