"""The drawing methods of a `ti.ui.Window`.

Positions run from (0, 0), bottom left, to (1, 1). Radii and widths are fractions of the window's height.
"""

from functools import partial
from typing import Any

import numpy as np

from labkit.gui import raster
from labkit.gui.canvas import barbs, field_arrows, scalar_grid
from labkit.gui.ui import arguments
from labkit.gui.ui.framebuffer import Framebuffer
from labkit.gui.ui.raster import images
from labkit.gui.ui.raster.lens import flat_lens
from labkit.gui.ui.raster.primitives import TRIANGLES
from labkit.gui.ui.raster.shading import Lighting
from labkit.gui.ui.scene import GREY, Batch, Scene
from labkit.io.arguments import Floats, one_number
from labkit.io.images import as_image

_XY = (2, 3)


class Canvas:
    """Each call draws over the earlier ones of its frame."""

    def __init__(self, framebuffer: Framebuffer) -> None:
        self._frame = framebuffer

    def set_background_color(self, color: Any) -> None:
        """The colour under everything, in this frame and the later ones."""
        self._frame.background = arguments.triple("color", color)

    def set_image(self, img: Any) -> None:
        """Stretch a grey, RG, RGB or RGBA field or array of any size over the canvas. Alpha is ignored."""
        array = arguments.numbers("img", img)
        values = arguments.floats(array)
        if array.dtype.kind in "iu":
            values /= np.iinfo(array.dtype).max if array.dtype.kind == "u" else 255
        values = as_image(values, (1, 2, 3, 4))
        if values.size:
            self._frame.add("image", partial(images.stretch, values))

    def contour(self, scalar_field: Any, cmap_name: str = "plasma", normalize: bool = False) -> None:
        """Cover the canvas with a 2D field, in the colours of a Matplotlib colour map from 0 to 1."""
        import matplotlib

        colour_map = matplotlib.colormaps.get_cmap(cmap_name)
        self.set_image(colour_map(scalar_grid(scalar_field, normalize)))

    def circles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
    ) -> None:
        positions = arguments.vectors("centers", centers, _XY)
        radii = arguments.radii(radius, per_vertex_radius, len(positions))
        colours = arguments.colours(color, per_vertex_color, len(positions))
        self._strokes(positions, positions, radii, colours, colours)

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
    ) -> None:
        """A line between each pair of vertices or of indices."""
        positions = arguments.vectors("vertices", vertices, _XY)
        colours = arguments.colours(color, per_vertex_color, len(positions))
        begins, ends = arguments.corners(2, len(positions), indices).T
        at_ends = arguments.at_vertices(colours, begins), arguments.at_vertices(colours, ends)
        self._strokes(positions[begins], positions[ends], arguments.half("width", width), *at_ends)

    def triangles(
        self, vertices: Any, color: Any = GREY, indices: Any = None, per_vertex_color: Any = None
    ) -> None:
        """A triangle for every three vertices or indices."""
        positions = np.pad(arguments.vectors("vertices", vertices, _XY), [(0, 0), (0, 1)])
        corners = arguments.corners(3, len(positions), indices)
        colours = arguments.colours(color, per_vertex_color, len(positions))
        lens = flat_lens(self._frame.res)
        batch = Batch(TRIANGLES, positions, corners, colours)
        self._frame.add("flat", partial(batch.draw, view=np.eye(4), lens=lens, lighting=Lighting()))

    def vector_field(
        self,
        vector_field: Any,
        arrow_spacing: int = 5,
        scale: float = 0.1,
        width: float = 0.002,
        color: Any = (0, 0, 0),
    ) -> None:
        """An arrow for every `arrow_spacing`-th cell. The field's longest vector is `scale` long."""
        tails, shafts = field_arrows(vector_field, arrow_spacing, one_number(scale, "`scale`"))
        heads = tails + shafts
        ends = [np.stack([heads, end], axis=1) for end in (tails, *barbs(heads, shafts, 0.25, 30))]
        self.lines(np.concatenate(ends), width, color=color)

    def scene(self, scene: Scene) -> None:
        """Draw a 3D scene, and empty it for the next frame."""
        if not isinstance(scene, Scene):
            raise TypeError(f"`scene` takes a `ti.ui.Scene`, not a {type(scene).__name__}")
        self._frame.add("scene", scene.take_layer(self._frame.res))

    def _strokes(self, begins: Floats, ends: Floats, radii: Floats, *colours: Floats) -> None:
        res = self._frame.res

        def paint(image: Floats) -> None:
            # There, pixels lie at whole numbers, and a stroke is half faded half a pixel inside its radius.
            reach = np.where(radii > 0, radii * res[1] + 0.5, np.nan)
            raster.strokes(image, begins * res - 0.5, ends * res - 0.5, reach, *colours)

        self._frame.add("image", paint)
