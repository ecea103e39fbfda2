"""A 3D scene."""

from labkit.gui.ui.camera import Camera


class Scene:
    def __init__(self) -> None:
        self._camera = Camera()

    def set_camera(self, camera: Camera) -> None:
        self._camera = camera
