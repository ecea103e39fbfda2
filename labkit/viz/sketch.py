"""Draws bars and words quickly. Matplotlib takes milliseconds for each label, and a slider waits."""

import functools
import math

from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from labkit.viz.picture import SHARPNESS, Picture, encode

_FONT = ImageFont.truetype(str(findfont("DejaVu Sans")), 12 * SHARPNESS)


class Sketch:
    """Positions are in CSS pixels from the top left."""

    def __init__(self, width: float, height: float) -> None:
        self._image = Image.new("RGB", (_pixels(width), _pixels(height)), "white")

    def bar(self, left: float, right: float, middle: float, height: float, colour: str) -> None:
        """It covers at least one pixel."""
        x, y = _pixels(left), _pixels(middle - height / 2)
        self._image.paste(colour, (x, y, max(_pixels(right), x + 1), y + max(_pixels(height), 1)))

    def text(self, left: float, middle: float, words: str, colour: str) -> None:
        ink = _ink(words)
        self._image.paste(colour, (_pixels(left), _pixels(middle) - ink.height // 2), ink)

    def picture(self) -> Picture:
        return encode(self._image)


def text_width(words: str) -> float:
    return _ink(words).width / SHARPNESS


def _pixels(length: float) -> int:
    return round(length * SHARPNESS)


@functools.lru_cache(maxsize=256)
def _ink(words: str) -> Image.Image:
    ink = Image.new("L", (math.ceil(_FONT.getlength(words)) + 1, sum(_FONT.getmetrics())))
    ImageDraw.Draw(ink).text((0, 0), words, 255, _FONT)
    return ink
