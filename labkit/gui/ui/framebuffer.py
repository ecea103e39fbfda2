"""The frame that a `Canvas` draws into."""

import numpy as np
from numpy.typing import NDArray

from labkit.io.arguments import Floats


class Framebuffer:
    """Arrays are indexed `[x, y]`, with x pointing right and y up. What the methods give are copies."""

    def __init__(self, res: tuple[int, int]) -> None:
        self.res = res
        self.background = (0.0, 0.0, 0.0)
        self.image: Floats | None = None

    def clear(self) -> None:
        """Begin the next frame. The background colour stays."""
        self.image = None

    def colours(self) -> Floats:
        """The frame so far as RGBA from 0 to 1, of shape (width, height, 4)."""
        colours = np.ones((*self.res, 4), np.float32)
        colours[..., :3] = self.background if self.image is None else self.image
        return colours

    def pixels(self) -> NDArray[np.uint8]:
        """The frame so far as RGB bytes, of shape (width, height, 3)."""
        return (self.colours()[..., :3].clip(0, 1) * 255 + 0.5).astype(np.uint8)

    def depths(self) -> Floats:
        """The depth of each pixel: 1 at the near plane, and 0 at the far plane or where nothing is."""
        return np.zeros(self.res, np.float32)
