"""The drawing methods of `ti.GUI`. Positions run from (0, 0), bottom left, to (1, 1); radii are in pixels."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from labkit.gui import raster
from labkit.io.arguments import (
    ArgumentTypeError,
    Floats,
    ShapeError,
    as_array,
    colors,
    from_palette,
    hex_to_rgb,
    one_color,
    one_number,
    one_point,
    one_radius,
    points,
    radii,
    resolution,
)
from labkit.io.images import as_image

WHITE = 0xFFFFFF
_EM_PER_LINE = 0.8  # `font_size` is the height of a line.
_LONGEST_FIELD_ARROW = 0.1
_ENOUGH_FOR_A_LAUNCH = 256  # Shapes.


class Canvas:
    def __init__(self, res: Any, background_color: int) -> None:
        self.res, self.background_color = resolution(res), background_color
        self._waiting: list[tuple[Callable[..., None], tuple[NDArray[Any], ...]]] = []
        self.img = np.empty((*self.res, 4), np.float32)
        self.clear()

    @property
    def img(self) -> Floats:
        """The picture so far, with shape (width, height, 4)."""
        self._paint_waiting()
        return self._img

    @img.setter
    def img(self, image: Floats) -> None:
        self._img, self._waiting = np.ascontiguousarray(image, np.float32), []

    def clear(self, color: int | None = None) -> None:
        rgb = hex_to_rgb(one_color(self.background_color if color is None else color))
        self._waiting.clear()
        self._img[:] = np.full((self.res[1], 4), (*rgb, 1), np.float32)

    def get_image(self) -> Floats:
        """A copy of what has been drawn since `show`, with shape (width, height, 4)."""
        return self.img.copy()

    def cook_image(self, img: Any) -> Floats:
        """A grey, RG, RGB or RGBA field or array as RGBA floats."""
        if not isinstance(img, np.ndarray) and not hasattr(img, "to_numpy"):
            raise ValueError(f"an image must be a field or a NumPy array, not a {type(img).__name__}")
        array = as_image(img, (1, 2, 3, 4))
        if array.shape[:2] != self.res:
            raise ShapeError(
                f"the image has size {array.shape[:2]} but the GUI has {self.res}; see `imresize`"
            )
        if array.dtype.kind == "u":
            array = array / np.float32(np.iinfo(array.dtype).max)
        cooked, channels = np.empty_like(self._img), array.shape[2]
        planes = [array[..., 0]] * 3 if channels == 1 else list(np.moveaxis(array, 2, 0))
        for channel in range(4):
            cooked[..., channel] = planes[channel] if channel < len(planes) else channel == 3
        return cooked

    def set_image(self, img: Any) -> None:
        """Cover the canvas with a field or array of its size."""
        self.img = self.cook_image(img)

    def contour(self, scalar_field: Any, normalize: bool = False) -> None:
        """Cover the canvas with a 2D field of any size, in the plasma colours from 0 to 1."""
        from matplotlib import colormaps
        from scipy.ndimage import zoom

        values = scalar_grid(scalar_field, normalize)
        self.set_image(
            colormaps["plasma"](zoom(values, np.divide(self.res, values.shape), order=1, mode="nearest"))
        )

    def circle(self, pos: Any, color: int = WHITE, radius: float = 1) -> None:
        self.circles(one_point(pos), one_radius(radius), one_color(color))

    def circles(
        self, pos: Any, radius: Any = 1, color: Any = WHITE, palette: Any = None, palette_indices: Any = None
    ) -> None:
        """Draw circles at `pos`, of shape (n, 2). `radius` and `color` are single values or arrays."""
        centres = points(pos=pos)[0] * self.res
        count = len(centres)
        if palette is not None:
            color = from_palette(palette, palette_indices, count)
        self._paint(raster.strokes, centres, centres, radii(radius, count), colors(color, count))

    def line(self, begin: Any, end: Any, radius: float = 1, color: int = WHITE) -> None:
        self.lines(one_point(begin), one_point(end), one_radius(radius), one_color(color))

    def lines(self, begin: Any, end: Any, radius: Any = 1, color: Any = WHITE) -> None:
        begins, ends = self._from_pixel_centres(begin=begin, end=end)
        self._paint(raster.strokes, begins, ends, radii(radius, len(ends)), colors(color, len(ends)))

    def triangle(self, a: Any, b: Any, c: Any, color: int = WHITE) -> None:
        self.triangles(one_point(a), one_point(b), one_point(c), one_color(color))

    def triangles(self, a: Any, b: Any, c: Any, color: Any = WHITE) -> None:
        corners = self._from_pixel_centres(a=a, b=b, c=c)
        self._paint(raster.triangles, *corners, colors(color, len(corners[0])))

    def rect(self, topleft: Any, bottomright: Any, radius: float = 1, color: int = WHITE) -> None:
        """Draw the outline of a rectangle."""
        (left, top), (right, bottom) = one_point(topleft)[0], one_point(bottomright)[0]
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)])
        self.lines(corners[:-1], corners[1:], one_radius(radius), one_color(color))

    def arrow(self, orig: Any, direction: Any, radius: float = 1, color: int = WHITE, **tip: float) -> None:
        self.arrows(one_point(orig), one_point(direction), one_radius(radius), one_color(color), **tip)

    def arrows(
        self,
        orig: Any,
        direction: Any,
        radius: Any = 1,
        color: Any = WHITE,
        *,
        tip_scale: float = 0.2,
        angle: float = 45,
    ) -> None:
        """Draw arrows. The barbs are `tip_scale` times as long as the shaft, at `angle` degrees to it."""
        tails, shafts = points(orig=orig, direction=direction)
        heads = tails + shafts
        self.lines(tails, heads, radius, color)
        for ends in barbs(heads, shafts, tip_scale, angle):
            self.lines(heads, ends, radius, color)

    def point_field(self, radius: Any, color: Any = WHITE, bound: float = 0.5) -> None:
        """A grid of circles with the radii of a 2D array, `bound` cells away from the border."""
        grid = _grid("radius", radius, ())
        self.circles(_grid_positions(grid.shape, bound), grid.ravel(), color)

    def arrow_field(
        self, direction: Any, radius: Any = 1, color: Any = WHITE, bound: float = 0.5, **tip: float
    ) -> None:
        """A grid of arrows from an array of shape (m, n, 2)."""
        grid = _grid("direction", direction, (2,))
        self.arrows(_grid_positions(grid.shape[:2], bound), grid.reshape(-1, 2), radius, color, **tip)

    def vector_field(self, vector_field: Any, arrow_spacing: int = 5, color: int = WHITE) -> None:
        """An arrow for every `arrow_spacing`-th cell, scaled to the field's longest vector."""
        self.arrows(*field_arrows(vector_field, arrow_spacing, _LONGEST_FIELD_ARROW), color=color)

    def text(self, content: str, pos: Any, font_size: float = 15, color: int = WHITE) -> None:
        """Draw text with its top left corner at `pos`."""
        if not isinstance(content, str):
            raise TypeError(f"the text must be a string, not {content!r}")
        rgb, height = hex_to_rgb(one_color(color)), self.res[1]
        x, y = one_point(pos)[0] * self.res
        if not (one_number(font_size, "`font_size`") > 0 and abs(x) < 1e6 and abs(y) < 1e6):
            return
        mask = Image.new("L", self.res)
        baseline = (round(x), round(height - y + _EM_PER_LINE * font_size))
        ImageDraw.Draw(mask).text(baseline, content, 255, _font(font_size), anchor="ls")
        if box := mask.getbbox():
            left, top, right, bottom = box
            cover = np.asarray(mask.crop(box))[::-1].T[..., None] / 255
            under = self.img[left:right, height - bottom : height - top, :3]
            under[:] = under * (1 - cover) + cover * rgb

    def _paint(self, paint: Callable[..., None], *shapes: NDArray[Any]) -> None:
        """A few shapes wait for more, as a launch costs more than they do. The last array has colours."""
        self._waiting.append((paint, shapes))
        if max(len(shapes[0]), len(self._waiting)) >= _ENOUGH_FOR_A_LAUNCH:
            self._paint_waiting()

    def _paint_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for paint, calls in itertools.groupby(waiting, operator.itemgetter(0)):
            *shapes, codes = map(np.concatenate, zip(*(arrays for _, arrays in calls), strict=True))
            distinct = codes[:1] if (codes == codes[:1]).all() else codes
            paint(self._img, *shapes, np.column_stack(hex_to_rgb(distinct)))

    def _from_pixel_centres(self, **named: Any) -> list[NDArray[np.float64]]:
        """Shifts by half a pixel: Taichi samples lines and triangles at pixel centres, circles at corners."""
        return [array * self.res - 0.5 for array in points(**named)]


def scalar_grid(scalar_field: Any, normalize: bool) -> NDArray[np.float64]:
    """The values of a 2D field. `normalize` takes the finite ones to the range from 0 to 1."""
    values = _grid("scalar_field", scalar_field, ())
    if normalize and (finite := values[np.isfinite(values)]).size:
        values = (values - finite.min()) / (np.ptp(finite) or 1)
    return values


def field_arrows(vector_field: Any, spacing: int, longest: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """The tails and the shafts of an arrow for every `spacing`-th cell of a 2D field."""
    if not spacing >= 1:
        raise ValueError(f"`arrow_spacing` must be 1 or more, not {spacing!r}")
    grid = _grid("vector_field", vector_field, (2,))
    lengths = np.hypot(grid[..., 0], grid[..., 1])
    grid[~np.isfinite(lengths)] = np.nan
    scale = longest / (lengths[np.isfinite(lengths)].max(initial=0) or 1)
    cells = np.mgrid[: grid.shape[0] : spacing, : grid.shape[1] : spacing].reshape(2, -1)
    return cells.T / grid.shape[:2], grid[cells[0], cells[1]] * scale


def barbs(heads: NDArray[Any], shafts: NDArray[Any], scale: float, angle: float) -> list[NDArray[Any]]:
    """The far ends of the arrows' two barbs, which are at `angle` degrees to the shafts."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    return [heads - scale * shafts @ [[cos, turn], [-turn, cos]] for turn in (-sin, sin)]


@functools.lru_cache(maxsize=32)
def _font(line_height: float) -> ImageFont.FreeTypeFont:
    import matplotlib

    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, _EM_PER_LINE * line_height)


def _grid(name: str, data: Any, cell: tuple[int, ...]) -> NDArray[np.float64]:
    array = as_array(data)
    if array.ndim < 2 or array.shape[2:] != cell:
        wanted = ", ".join(["m", "n", *map(str, cell)])
        raise ArgumentTypeError(f"`{name}` must have shape ({wanted}), not {array.shape}")
    return array.astype(np.float64)


def _grid_positions(shape: tuple[int, ...], bound: float) -> NDArray[np.float64]:
    axes = [np.linspace(bound / size, 1 - bound / size, size) for size in shape]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
