"""The camera of a `Scene`. Its matrices multiply row vectors, and depth falls from 1 (near) to 0 (far)."""

import enum
import math
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.gui.ui.utils import euler_to_vec, vec_to_euler
from labkit.io.arguments import ArgumentTypeError, Floats, one_number
from labkit.lang.values.matrix import Vector

_STEEPEST_PITCH = 0.99 * math.pi / 2
_FARTHEST = 1e30  # Sums of such numbers still fit an f32.
_FRAMES_PER_SECOND = 60  # Speeds are given for one such frame.
_LONGEST_STEP_SECONDS = 0.25  # A pause, such as a compilation, must not throw the camera out of the scene.


class ProjectionMode(enum.Enum):
    Perspective = 0
    Orthogonal = 1


class Camera:
    """Starts at the origin and looks along +z, with a vertical field of view of 45 degrees."""

    def __init__(self) -> None:
        self.position(0, 0, 0)
        self.lookat(0, 0, 1)
        self.up(0, 1, 0)
        self._mode, self._fov = ProjectionMode.Perspective, 45.0
        self._left, self._right, self._top, self._bottom = -1.0, 1.0, -1.0, 1.0
        self._near, self._far = 0.1, 1000.0
        self._tracked_at: float | None = None
        self._dragged_from: NDArray[np.float64] | None = None

    def position(self, x: float, y: float, z: float) -> None:
        self.curr_position = _vector(x, y, z)

    def lookat(self, x: float, y: float, z: float) -> None:
        self.curr_lookat = _vector(x, y, z)

    def up(self, x: float, y: float, z: float) -> None:
        self.curr_up = _vector(x, y, z)

    def projection_mode(self, mode: ProjectionMode) -> None:
        if not isinstance(mode, ProjectionMode):
            raise ArgumentTypeError(
                f"the mode is `ProjectionMode.Perspective` or `.Orthogonal`, not {mode!r}"
            )
        self._mode = mode

    def fov(self, fov: float) -> None:
        """The vertical field of view of a perspective camera, in degrees."""
        self._fov = one_number(fov, "`fov`")

    def left(self, left: float) -> None:
        self._left = one_number(left, "`left`")

    def right(self, right: float) -> None:
        self._right = one_number(right, "`right`")

    def top(self, top: float) -> None:
        """As in Taichi, `top` is the y that an orthogonal camera shows at the picture's lower edge."""
        self._top = one_number(top, "`top`")

    def bottom(self, bottom: float) -> None:
        self._bottom = one_number(bottom, "`bottom`")

    def z_near(self, z_near: float) -> None:
        self._near = one_number(z_near, "`z_near`")

    def z_far(self, z_far: float) -> None:
        self._far = one_number(z_far, "`z_far`")

    def get_view_matrix(self) -> Floats:
        """From the world to the camera's own space, in which it looks along -z with y up."""
        eye, target, up = self._placement()
        back = _unit(eye - target)
        right = np.cross(up, back)
        right = _unit(right if right.any() else np.cross(np.roll(-back, 1), back))  # It looks along `up`.
        matrix = np.eye(4)
        matrix[:3, :3] = np.column_stack([right, np.cross(back, right), back])
        matrix[3, :3] = -eye @ matrix[:3, :3]
        return matrix.astype(np.float32)

    def get_projection_matrix(self, aspect: float) -> Floats:
        """From the camera's space to clip space, for a picture `aspect` times as wide as it is high."""
        matrix, near, far = np.zeros((4, 4)), self._near, np.float64(self._far)
        with np.errstate(all="ignore"):
            if self._mode is ProjectionMode.Perspective:
                matrix[1, 1] = 1 / np.tan(np.radians(self._fov) / 2)
                matrix[0, 0] = matrix[1, 1] / one_number(aspect, "`aspect`")
                matrix[2:, 2:] = [[near / (far - near), -1], [near / (1 - near / far), 0]]
            else:
                low, high = np.array([[self._left, self._top], [self._right, self._bottom]])
                matrix[[0, 1], [0, 1]], matrix[3, :2] = 2 / (high - low), (low + high) / (low - high)
                matrix[2:, 2:] = [[1 / (far - near), 0], [far / (far - near), 1]]
            return matrix.astype(np.float32)

    def fault(self) -> str | None:
        """Why this camera cannot make a picture, if it cannot."""
        eye, target, _ = placement = self._placement()
        if not (np.abs(placement) < _FARTHEST).all() or (eye == target).all():
            return "`position` and `lookat` must be two finite points, and `up` finite"
        if self._mode is ProjectionMode.Perspective:
            is_sound = 0 < self._fov < 180 and 0 < self._near < self._far
            rule = "`fov` must be between 0 and 180, and `z_near` between 0 and `z_far`"
        else:
            is_sound = self._near < self._far
            rule = "`left` must differ from `right`, `top` from `bottom`, and `z_near` be less than `z_far`"
        return None if is_sound and (np.abs(self.get_projection_matrix(1)) < _FARTHEST).all() else rule

    def track_user_inputs(
        self,
        window: Any,
        movement_speed: float = 1.0,
        yaw_speed: float = 2.0,
        pitch_speed: float = 2.0,
        hold_key: str | None = None,
    ) -> None:
        """Each frame: fly with W, A, S, D, E and Q, and turn with the mouse while `hold_key` is down."""
        now = perf_counter()
        seconds = 0.0 if self._tracked_at is None else min(now - self._tracked_at, _LONGEST_STEP_SECONDS)
        self._tracked_at = now

        eye, target, up = self._placement()
        front = _unit(target - eye)
        ways = {("w", "s"): front, ("a", "d"): np.cross(up, front), ("e", "q"): up}
        heading = sum(
            way * (window.is_pressed(to) - window.is_pressed(fro)) for (to, fro), way in ways.items()
        )
        eye = eye + heading * movement_speed * seconds * _FRAMES_PER_SECOND

        is_held = hold_key is None or window.is_pressed(hold_key)
        cursor = np.array(window.get_cursor_pos(), np.float64) if is_held else None
        if cursor is not None and self._dragged_from is not None and any(drag := cursor - self._dragged_from):
            yaw, pitch = vec_to_euler(front)
            pitch = np.clip(pitch + drag[1] * pitch_speed, -_STEEPEST_PITCH, _STEEPEST_PITCH)
            front = euler_to_vec(yaw - drag[0] * yaw_speed, pitch).to_numpy()
        self._dragged_from = cursor
        self.position(*eye)
        self.lookat(*eye + front)

    def _placement(self) -> NDArray[np.float64]:
        vectors = self.curr_position, self.curr_lookat, self.curr_up
        return np.array([[vector[axis] for axis in range(3)] for vector in vectors], np.float64)


def make_camera() -> Camera:
    return Camera()


def _vector(*coordinates: float) -> Any:
    return Vector([one_number(each, "a coordinate") for each in coordinates])


def _unit(vector: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(vector / (math.hypot(*vector) or 1.0))
