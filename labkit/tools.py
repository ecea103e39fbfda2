"""`ti.tools`: images, videos and PLY files."""

import sys

from labkit.gui.gui import imshow
from labkit.io import video
from labkit.io.images import imread, imresize, imwrite
from labkit.io.ply import PLYWriter
from labkit.io.video import VideoManager

__all__ = ["PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "video"]

# Taichi programs also import these names from the modules that hold them there.
image = np2ply = sys.modules[__name__]
sys.modules.update({f"{__name__}.image": image, f"{__name__}.np2ply": np2ply, f"{__name__}.video": video})
