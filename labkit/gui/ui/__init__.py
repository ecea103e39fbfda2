"""`ti.ui`: a window with a 2D canvas, a 3D scene and immediate-mode controls."""

# ruff: noqa: F401

from labkit.gui import gui
from labkit.gui.gui import GUI
from labkit.gui.ui import camera, canvas, scene, utils, window
from labkit.gui.ui import controls as imgui
from labkit.gui.ui import keys as constants
from labkit.gui.ui.camera import Camera, ProjectionMode, make_camera
from labkit.gui.ui.canvas import Canvas
from labkit.gui.ui.controls import Gui
from labkit.gui.ui.keys import (
    ALT,
    BACKSPACE,
    CAPSLOCK,
    CTRL,
    DOWN,
    ESCAPE,
    LEFT,
    LMB,
    MMB,
    PRESS,
    RELEASE,
    RETURN,
    RIGHT,
    RMB,
    SHIFT,
    SPACE,
    TAB,
    UP,
)
from labkit.gui.ui.scene import Scene
from labkit.gui.ui.window import Window
from labkit.io.arguments import hex_to_rgb, rgb_to_hex


def check_ggui_availability() -> None:
    """Taichi raises here if it was built without Vulkan. labkit needs none."""
