"""The panel's tabs. Only the open one is drawn."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import ipywidgets as widgets

from labkit.gui.jupyter_kernel import on_main_thread
from labkit.profiling.experiment import Experiment
from labkit.profiling.results.measurement import Measurement
from labkit.viz.lines import LINE_BYTES, cache_lines_html
from labkit.viz.orders import draw_memory_order
from labkit.viz.panel import views
from labkit.viz.panel.assembly_tab import AssemblyTab
from labkit.viz.panel.field_tab import FieldTab
from labkit.viz.panel.limits_tab import limits_html
from labkit.viz.panel.mesh_tab import MeshTab
from labkit.viz.panel.table import table_html
from labkit.viz.sparsity import draw_activity
from labkit.viz.trees import tree_html
from labkit.viz.words import words_html

_MOST_ORDERS_DRAWN = 3
_TITLES = "Table", "Layout", "Field", "Code", "Limits", "Assembly", "Mesh"


class Tabs:
    """Calls `on_change` when the user opens a tab or picks something in one; `show` must follow."""

    def __init__(self, experiment: Experiment, on_change: Callable[[], None]) -> None:
        self._experiment, self._on_change = experiment, on_change
        self._showing = False
        self._listings: tuple[Measurement | None, dict[str, Callable[[], str]]] = None, {}
        self.table = widgets.HTML(_dom_classes=["labkit-table"])
        self.notes = widgets.HTML(_dom_classes=["labkit-all-notes"])
        self.layout, self.listing = widgets.HTML(), widgets.HTML()
        self.field_tab = FieldTab(experiment, self._changed)
        self.limits = widgets.HTML()
        self.assembly_tab = AssemblyTab(experiment, self._changed)
        self.mesh_tab: MeshTab | None = None
        """It appears with the first configuration that has a mesh."""
        self.stage = widgets.Dropdown(description="stage", layout={"width": "420px"})
        self.widget = widgets.Tab(
            [
                self.table,
                self.layout,
                self.field_tab.widget,
                widgets.VBox([self.notes, self.stage, self.listing]),
                self.limits,
                self.assembly_tab.widget,
            ]
        )
        self._set_titles()
        for control, name in ((self.widget, "selected_index"), (self.stage, "value")):
            control.observe(lambda _: self._changed(), name)

    def show(self, measurement: Measurement) -> None:
        self._showing = True
        try:
            if measurement.meshes and not self.mesh_tab:
                self.mesh_tab = MeshTab(self._changed)
                self.widget.children += (self.mesh_tab.widget,)
                self._set_titles()
            draw = [self._draw_table, self._draw_layout, self.field_tab.show, self._draw_code]
            draw += [self._draw_limits, self.assembly_tab.show]
            draw += [self.mesh_tab.show] if self.mesh_tab else []
            draw[self.widget.selected_index or 0](measurement)
        finally:
            self._showing = False

    def _changed(self) -> None:
        if not self._showing:
            on_main_thread(self._on_change)

    def _set_titles(self) -> None:
        for index in range(len(self.widget.children)):
            self.widget.set_title(index, _TITLES[index])  # ipywidgets 7 has no `titles`.

    def _draw_table(self, measurement: Measurement) -> None:
        self.table.value = table_html(self._experiment, measurement)

    def _draw_layout(self, measurement: Measurement) -> None:
        fields = measurement.fields
        if not fields:
            self.layout.value = views.hint("This configuration has no fields.")
            return
        with_cells = [field for field in fields if field.shape][:_MOST_ORDERS_DRAWN] or fields[:1]
        parts, whose = {"SNode trees": tree_html(fields)}, "tree"
        if words := words_html(fields):
            parts["Words, with the highest bit on the left: s is a sign, e an exponent"] = words
        if any(tree.placements[leaf].is_sparse for field in fields for tree, leaf in field.components):
            parts["Active cells of each sparse node, after one step"] = views.image_html(
                draw_activity(fields)
            )
            whose = "tree, or of one of its blocks"
        parts |= {
            "Memory order, from violet to yellow": views.image_html(draw_memory_order(with_cells)),
            f"The first {LINE_BYTES}-byte cache lines of each {whose}": cache_lines_html(fields, 2),
        }
        boxes = "".join(
            f'<div>{views.hint(title)}<div class="labkit-part">{part}</div></div>'
            for title, part in parts.items()
        )
        self.layout.value = f'<div class="labkit-parts">{boxes}</div>'

    def _draw_limits(self, measurement: Measurement) -> None:
        self.limits.value = limits_html(measurement)

    def _draw_code(self, measurement: Measurement) -> None:
        self.notes.value = views.notes_html(measurement.kernels)
        if self._listings[0] is not measurement:
            self._listings = measurement, dict(_listings(measurement))
        listings = self._listings[1]
        chosen = views.choose(self.stage, listings)
        self.listing.value = views.listing_html(listings[chosen]()) if listings else ""


def _listings(measurement: Measurement) -> Iterator[tuple[str, Callable[[], str]]]:
    """Each listing's title, and a function that makes it. NVRTC is slow, so it runs only on demand."""
    for kernel in measurement.kernels:
        for number, (stages, cuda_c) in enumerate(zip(kernel.listings, kernel.cuda_c, strict=True), 1):
            name = kernel.name + f" #{number}" * (len(kernel.listings) > 1)
            yield from ((f"{name}: {stage}", partial(str, text)) for stage, text in stages().items())
            yield f"{name}: CUDA C", cache(cuda_c)
