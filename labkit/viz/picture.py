"""Small pictures and pieces of HTML that show themselves in a notebook."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

INK, FAINT, GREY = "#212121", "#6b7280", "#a8b0bb"
BLUE, GREEN, RED = "#4c8dc9", "#2f9e63", "#d1453b"
YELLOW, ORANGE, PURPLE, PALE = "#f2c14e", "#ef8a3c", "#b0529c", "#eceff3"
HIGHLIGHT = "#fff3c4"
TINTS = ("#cfe3f7", "#fde0c2", "#d2efd9", "#f6d3d6", "#e3d9f3", "#f3ecc0", "#cdeeee", "#e4e4e4")
PIXELS_PER_INCH = 96
SHARPNESS = 1.5
"""Pixels of a picture per CSS pixel."""


@dataclass(frozen=True, repr=False)
class Picture:
    """A PNG, to be shown `width` CSS pixels wide."""

    png: bytes
    width: int

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png, {"width": self.width}

    def __repr__(self) -> str:
        return "<picture>"


@dataclass(frozen=True, repr=False)
class Html:
    markup: str

    def _repr_html_(self) -> str:
        return self.markup

    def __repr__(self) -> str:
        return "<html>"


def new_figure(width: float, height: float) -> Figure:
    """A figure with a size in CSS pixels. It is not registered with pyplot, which would keep it alive."""
    size = width / PIXELS_PER_INCH, height / PIXELS_PER_INCH
    return Figure(size, dpi=PIXELS_PER_INCH * SHARPNESS, facecolor="white")


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Adds axes to a figure, at a position in CSS pixels from the top left."""
    across, down = figure.get_size_inches() * PIXELS_PER_INCH
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, size=9, color=INK, parse_math=False)


def finish_axes(axes: Axes, x_label: str, y_label: str = "") -> None:
    axes.set_xlabel(x_label, size=8.5, color=FAINT, parse_math=False)
    axes.set_ylabel(y_label, size=8.5, color=FAINT, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.grid(color=PALE)
    axes.spines[["top", "right"]].set_visible(False)


def to_picture(figure: Figure) -> Picture:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return encode(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))


def to_smooth_picture(figure: Figure) -> Picture:
    """Renders a figure in full colour. A palette would turn an image's gradients into bands."""
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi="figure", facecolor="white")
    return Picture(png.getvalue(), round(figure.get_figwidth() * PIXELS_PER_INCH))


def encode(image: Image.Image) -> Picture:
    """Encodes as a PNG with a palette, which keeps saved notebooks small."""
    image, png = image.quantize(method=Image.Quantize.FASTOCTREE), io.BytesIO()
    image.putpalette([255 if level > 250 else level for level in image.getpalette() or ()])  # A true white.
    image.save(png, "png")
    return Picture(png.getvalue(), round(image.width / SHARPNESS))
