"""A drawing of bars, lines, dots and words, as SVG for a live panel or as PNG for a saved notebook.

Matplotlib takes milliseconds for each label, which is too slow behind a slider.
"""

import functools
import math
from html import escape
from typing import Literal, NamedTuple

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from labkit.viz.picture import FAINT, HIGHLIGHT, INK, PALE, SHARPNESS, Picture, encode

_FONT_SIZE = 12
_FONT = ImageFont.truetype(str(findfont("DejaVu Sans")), _FONT_SIZE * SHARPNESS)
_THEMED = {
    INK: f"var(--jp-ui-font-color1, {INK})",
    FAINT: f"var(--jp-ui-font-color2, {FAINT})",
    PALE: "rgb(128 128 128 / 18%)",
    HIGHLIGHT: "rgb(255 210 0 / 23%)",
}
_SVG_STYLE = f"font: {_FONT_SIZE}px var(--jp-ui-font-family, sans-serif); display: block"


class Shape(NamedTuple):
    """A line runs from (`x`, `y`) by `width` and `height`. Other shapes fill that box."""

    kind: Literal["bar", "line", "dot", "text", "text_before"]
    x: float
    y: float
    width: float
    height: float
    colour: str
    words: str = ""  # The text, or the tooltip of a bar.


class Sketch:
    """Positions are in CSS pixels from the top left. Later shapes cover earlier ones."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.shapes: list[Shape] = []

    def bar(
        self, left: float, right: float, middle: float, height: float, colour: str, tooltip: str = ""
    ) -> None:
        """It covers at least one pixel."""
        width, least = right - left, 1 / SHARPNESS
        self.shapes.append(
            Shape("bar", left, middle - height / 2, max(width, least), max(height, least), colour, tooltip)
        )

    def line(self, x: float, y: float, end_x: float, end_y: float, colour: str) -> None:
        self.shapes.append(Shape("line", x, y, end_x - x, end_y - y, colour))

    def dot(self, x: float, y: float, radius: float, colour: str) -> None:
        self.shapes.append(Shape("dot", x - radius, y - radius, 2 * radius, 2 * radius, colour))

    def text(self, left: float, middle: float, words: str, colour: str) -> None:
        self.shapes.append(Shape("text", left, middle, 0, 0, colour, words))

    def text_before(self, right: float, middle: float, words: str, colour: str) -> None:
        """Right-aligned, also in a browser whose font has other widths than `text_width` gives."""
        self.shapes.append(Shape("text_before", right, middle, 0, 0, colour, words))

    def above(self, other: "Sketch") -> "Sketch":
        both = Sketch(max(self.width, other.width), self.height + other.height)
        both.shapes = [*self.shapes, *(each._replace(y=each.y + self.height) for each in other.shapes)]
        return both

    def svg(self) -> str:
        """Its text and background follow JupyterLab's theme."""
        size = f'width="{math.ceil(self.width)}" height="{math.ceil(self.height)}"'
        return f'<svg {size} style="{_SVG_STYLE}">{"".join(map(_element, self.shapes))}</svg>'

    def picture(self) -> Picture:
        image = Image.new("RGB", (_pixels(self.width), _pixels(self.height)), "white")
        pen = ImageDraw.Draw(image)
        for kind, x, y, width, height, colour, words in self.shapes:
            left, top = _pixels(x), _pixels(y)
            box = left, top, _pixels(x + width), top + _pixels(height)
            if kind == "bar":
                image.paste(colour, box)
            elif kind == "line":
                pen.line(box, colour, _pixels(1))
            elif kind == "dot":
                pen.ellipse(box, colour)
            else:
                mask = _mask(words)
                image.paste(colour, (left - mask.width * (kind != "text"), top - mask.height // 2), mask)
        return encode(image)


def text_width(words: str) -> float:
    return _mask(words).width / SHARPNESS


def _element(shape: Shape) -> str:
    kind, x, y, width, height, colour, words = shape
    paint, words = _THEMED.get(colour, colour), escape(words).replace("  ", "&nbsp; ")
    if kind == "line":
        return f'<path d="M{x:.1f} {y:.1f}l{width:.1f} {height:.1f}" style="stroke:{paint}"/>'
    placed = f'x="{x:.1f}" y="{y:.1f}" style="fill:{paint}"'
    if kind in ("text", "text_before"):
        return (
            f'<text {placed} dy="0.35em" text-anchor="{"start" if kind == "text" else "end"}">{words}</text>'
        )
    size = f'width="{width:.1f}" height="{height:.1f}"' + f' rx="{width / 2}"' * (kind == "dot")
    return f"<rect {placed} {size}>{f'<title>{words}</title>' * bool(words)}</rect>"


def _pixels(length: float) -> int:
    return round(length * SHARPNESS)


@functools.lru_cache(maxsize=256)
def _mask(words: str) -> Image.Image:
    mask = Image.new("L", (math.ceil(_FONT.getlength(words)) + 1, sum(_FONT.getmetrics())))
    ImageDraw.Draw(mask).text((0, 0), words, 255, _FONT)
    return mask
