"""The matrices and the angles here are what Taichi 1.7.4 gives."""

import itertools

import numpy as np
import pytest

import labkit as ti


def test_the_matrices_are_taichis():
    camera = ti.ui.Camera()
    camera.position(1, 2, 3)
    camera.lookat(0, 0.5, 0)
    view = [[0.9486833, -0.1355262, 0.2857143], [0, 0.903508, 0.4285715], [-0.3162278, -0.4065786, 0.8571429]]
    np.testing.assert_allclose(
        camera.get_view_matrix()[:, :3], [*view, [0, -0.451754, -3.7142859]], atol=1e-6
    )
    perspective = [[1.6094756, 0, 0, 0], [0, 2.4142134, 0, 0], [0, 0, 1.0001e-4, -1], [0, 0, 0.10001, 0]]
    np.testing.assert_allclose(camera.get_projection_matrix(1.5), perspective, rtol=1e-6)

    camera.projection_mode(ti.ui.ProjectionMode.Orthogonal)
    for name, value in {"left": -2, "right": 3, "top": 4, "bottom": -1, "z_near": 1, "z_far": 11}.items():
        getattr(camera, name)(value)
    orthogonal = [[0.4, 0, 0, 0], [0, -0.4, 0, 0], [0, 0, 0.1, 0], [-0.2, 0.6, 1.1, 1]]
    np.testing.assert_allclose(camera.get_projection_matrix(1.5), orthogonal, rtol=1e-6)


def test_a_camera_may_look_straight_down():
    camera = ti.ui.Camera()
    camera.lookat(0, -1, 0)
    assert np.linalg.det(camera.get_view_matrix()) == pytest.approx(1)


def test_angles_and_directions_convert_both_ways():
    np.testing.assert_allclose(ti.ui.utils.euler_to_vec(0.3, 0.2), [0.28962948, 0.19866933, 0.93629336])
    assert ti.ui.utils.vec_to_euler(ti.Vector([0.3, 0.2, -0.5])) == pytest.approx((2.60117315, 0.33042265))


def test_keys_fly_the_camera_and_a_drag_turns_it(monkeypatch):
    class Window:
        def __init__(self, keys, cursor):
            self.is_pressed, self.get_cursor_pos = keys.__contains__, lambda: cursor

    monkeypatch.setattr("labkit.gui.ui.camera.perf_counter", itertools.count(step=1 / 30).__next__)
    camera = ti.ui.Camera()
    camera.position(0, 0, 5)
    camera.lookat(0, 0, 0)

    def after(keys, cursor=(0.5, 0.5)):
        camera.track_user_inputs(Window(keys, cursor), movement_speed=0.1, hold_key=ti.ui.RMB)
        return [*camera.curr_position, *camera.curr_lookat - camera.curr_position]

    after([])
    assert after(["w", "a", "q"], (0.9, 0.1)) == pytest.approx([-0.2, -0.2, 4.8, 0, 0, -1])
    assert after(["s", "d", "e", ti.ui.RMB]) == pytest.approx([0, 0, 5, 0, 0, -1])
    assert after([ti.ui.RMB], (0.6, 0.5))[3:] == pytest.approx([np.sin(0.2), 0, -np.cos(0.2)])
    assert after([ti.ui.RMB], (0.6, 9))[4] == pytest.approx(np.sin(0.99 * np.pi / 2))
