"""Small pictures and pieces of HTML that show themselves in a notebook."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

INK, FAINT, GREY = "#212121", "#6b7280", "#a8b0bb"
BLUE, GREEN, RED = "#4c8dc9", "#2f9e63", "#d1453b"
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
    """A figure of a size in CSS pixels, which pyplot does not know and so does not keep."""
    size = width / PIXELS_PER_INCH, height / PIXELS_PER_INCH
    return Figure(size, dpi=PIXELS_PER_INCH * SHARPNESS, facecolor="white")


def to_picture(figure: Figure) -> Picture:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return encode(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))


def encode(image: Image.Image) -> Picture:
    """With a palette the PNG is a third of the size, which keeps saved notebooks small."""
    image, png = image.quantize(method=Image.Quantize.FASTOCTREE), io.BytesIO()
    image.putpalette([255 if level > 250 else level for level in image.getpalette() or ()])  # A true white.
    image.save(png, "png")
    return Picture(png.getvalue(), round(image.width / SHARPNESS))


def show_count(count: float) -> str:
    power = min((len(str(round(float(f"{count:.3g}")))) - 1) // 3, 4)
    return f"{count / 1000**power:.3g}{('', 'k', 'M', 'G', 'T')[power]}"


def show_bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
