import numpy as np
import pytest

from labkit.examples.cloth import Cloth, Viewer, cursor_ray


def test_the_cloth_hangs_from_its_corners_outside_the_ball_and_keeps_its_size():
    cloth = Cloth(12)
    start = cloth.pos.to_numpy()
    for _ in range(40):
        cloth.step()

    pos, springs = cloth.pos.to_numpy(), cloth.springs.to_numpy()
    lengths = np.linalg.norm(pos[springs["ends"][:, 0]] - pos[springs["ends"][:, 1]], axis=1)
    assert np.array_equal(pos[[0, 132]], start[[0, 132]]) and pos[:, 1].mean() < 0.6
    assert np.linalg.norm(pos - (0, 0.35, 0.1), axis=1).min() == pytest.approx(0.25, abs=1e-5)
    assert (lengths / springs["rest"]).mean() == pytest.approx(1, abs=0.02)


def test_the_cursor_picks_the_vertex_that_is_drawn_under_it(monkeypatch):
    monkeypatch.setenv("TI_GUI_SHOW", "0")
    viewer = Viewer(cloth := Cloth(20))
    window, picker = viewer.window, viewer.picker

    def press(x, y):
        monkeypatch.setattr(window, "get_cursor_pos", lambda: (x, y))
        picker.press(*cursor_ray(window, viewer.camera))

    press(0.9, 0.9)
    assert cloth.grabbed[None] == -1
    press(0.6, 0.68)
    viewer.render()

    red, green, blue = window.get_image_buffer_as_numpy()[..., :3].transpose(2, 0, 1)
    marker = np.argwhere((red > 0.4) & (green > 0.7 * red) & (blue < 0.05))
    assert marker.mean(0) / (800, 600) == pytest.approx((0.6, 0.68), abs=0.025)
    assert cloth.target[None].y == pytest.approx(0.8, abs=1e-4)
