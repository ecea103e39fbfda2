"""`ti.GUI` and the image, video and PLY files of `ti.tools`."""
