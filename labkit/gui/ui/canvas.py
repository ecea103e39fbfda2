"""The drawing methods of a `ti.ui.Window`."""

from typing import Any

import numpy as np

from labkit.gui.ui.framebuffer import Framebuffer
from labkit.io.images import imresize, to_picture


class Canvas:
    def __init__(self, framebuffer: Framebuffer) -> None:
        self._framebuffer = framebuffer

    def set_background_color(self, color: Any) -> None:
        self._framebuffer.background = (float(color[0]), float(color[1]), float(color[2]))

    def set_image(self, img: Any) -> None:
        upright = np.asarray(to_picture(imresize(img, *self._framebuffer.res)).convert("RGB"))
        self._framebuffer.image = np.rot90(upright, -1).astype(np.float32) / np.float32(255)
