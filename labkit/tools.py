"""`ti.tools`: images, videos and PLY files."""

import sys

from labkit.pictures import video
from labkit.pictures.gui import imshow
from labkit.pictures.images import imread, imresize, imwrite
from labkit.pictures.ply import PLYWriter
from labkit.pictures.video import VideoManager

__all__ = ["PLYWriter", "VideoManager", "imread", "imresize", "imshow", "imwrite", "video"]

# Taichi programs also import these names from the modules that hold them there.
image = np2ply = sys.modules[__name__]
sys.modules.update({f"{__name__}.image": image, f"{__name__}.np2ply": np2ply, f"{__name__}.video": video})
