"""The frame that a `Canvas` draws into."""

import itertools
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labkit.gui.ui.raster import images
from labkit.gui.ui.raster.samples import Samples
from labkit.io.arguments import Floats

Target = Literal["image", "scene", "flat"]
"""A layer paints on the image, or draws into the samples. Flat triangles keep out of the scene's depths."""

_MOST_WAITING = 256


class Framebuffer:
    """Arrays are indexed `[x, y]`, with x pointing right and y up. What the methods give are copies.

    Layers wait until the frame is read. So the background may be chosen after them, and a frame that nobody
    sees is never drawn.
    """

    def __init__(self, res: tuple[int, int]) -> None:
        self.res = res
        self.background = (0.0, 0.0, 0.0)
        self._image = np.empty((*res, 4), np.float32)
        self._samples: dict[Target, Samples] = {}
        self.clear()

    def clear(self) -> None:
        """Begin the next frame. The background colour stays."""
        self._waiting: list[tuple[Target, Callable[[Any], None]]] = []
        self._has_background = self._has_depths = False

    def add(self, target: Target, layer: Callable[[Any], None]) -> None:
        """Draw something over the frame so far. `layer` gets the image or the `Samples`."""
        self._waiting.append((target, layer))
        if len(self._waiting) > _MOST_WAITING:
            self._draw_waiting()

    def colours(self) -> Floats:
        """The frame so far as RGBA from 0 to 1, of shape (width, height, 4)."""
        self._draw_waiting()
        return np.fmin(np.fmax(self._image, 0), 1)

    def pixels(self) -> NDArray[np.uint8]:
        """The frame so far as RGB bytes, of shape (width, height, 3)."""
        self._draw_waiting()
        pixels: NDArray[np.uint8] = images.to_bytes(self._image)
        return pixels

    def depths(self) -> Floats:
        """The depth of each pixel: 1 at the near plane, and 0 at the far plane or where nothing is."""
        self._draw_waiting()
        if not self._has_depths:
            return np.zeros(self.res, np.float32)
        return np.array(self._samples["scene"].depths()[: self.res[0], : self.res[1]])

    def _draw_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not self._has_background:
            self._image[:] = np.full((self.res[1], 4), (*self.background, 1), np.float32)
            self._has_background = True
        for target, run in itertools.groupby(waiting, operator.itemgetter(0)):
            surface = self._image if target == "image" else self._empty_samples(target)
            with np.errstate(all="ignore"):
                for _, layer in run:
                    layer(surface)
            if isinstance(surface, Samples):
                surface.paint_over(self._image)
                self._has_depths |= target == "scene"

    def _empty_samples(self, target: Target) -> Samples:
        if target in self._samples:
            self._samples[target].clear()
        else:
            self._samples[target] = Samples(self.res)
        return self._samples[target]
