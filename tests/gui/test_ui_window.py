"""`ti.ui.Window` and its controls, with a test in the place of the screen."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import labkit as ti
from labkit.gui import screens
from tests.gui.test_gui import needs_no_display


@pytest.fixture
def window():
    return ti.ui.Window("test", (6, 4), show_window=False)


def rows(window):
    return {each.title: [control.row() for control in each.controls] for each in window._inputs.sub_windows}


def edit(window, title, index, value=None):
    window._inputs.edit(rows(window)[title][index]["id"], value)


def grey(shade):
    return np.full((6, 4, 3), shade, np.uint8)


def test_events_have_taichis_names_and_a_filter_leaves_the_others(window):
    inputs = window._inputs
    inputs.move(0.25, 0.5)
    inputs.scroll(0, 120)
    for key in ("Shift_R", "Caps_Lock", "w", "w"):  # The second w is the keyboard's repeat.
        inputs.press(key)
    assert window.is_pressed(ti.ui.SHIFT) and window.is_pressed("x", "W") and not window.is_pressed("x")
    inputs.release_all()
    inputs.close()
    keys = [ti.ui.SHIFT, ti.ui.CAPSLOCK, "w"]
    assert window.get_event(ti.ui.RELEASE) and window.event.key == ti.ui.SHIFT
    assert [event.key for event in window.get_events(ti.ui.PRESS)] == keys
    assert window.get_events() == [(key, ti.ui.RELEASE) for key in keys[1:]]
    assert not window.get_event() and not window.running and window.get_cursor_pos() == (0.25, 0.5)


@pytest.mark.parametrize("frames_before_asking", [0, 1, 2])
def test_a_tap_counts_as_pressed_for_one_frame(window, frames_before_asking):
    window._inputs.press(ti.ui.LMB)
    window._inputs.release(ti.ui.LMB)
    for _ in range(frames_before_asking):
        window.show()
    assert [window.is_pressed(ti.ui.LMB) for _ in range(2)] == [frames_before_asking < 2] * 2
    window.show()
    assert not window.is_pressed(ti.ui.LMB)


def test_each_control_gives_the_users_value_once_and_otherwise_the_programs(window):
    def frame(*old):
        with window.GUI.sub_window("all", 0, 0, 1, 1) as gui:
            new = [gui.slider_float("f", old[0], -1, 3), gui.slider_int("i", old[1], 0, 10)]
            new += [gui.checkbox("c", old[2]), gui.color_edit_3("rgb", old[3]), gui.button("b")]
        window.show()
        return new

    assert frame(7, 2, 0, ti.Vector([1, 0, 0.5])) == [7.0, 2, False, (1, 0, 0.5), False]
    assert [row["value"] for row in rows(window)["all"][:4]] == [1, 0.2, False, "#ff0080"]
    for index, value in [(0, 0.25), (1, 0.68), (2, True), (3, [0, 1, 0]), (4, None), (4, None)]:
        edit(window, "all", index, value)
    new = frame(7, 2, False, (1, 0, 0))
    assert new == [0, 7, True, (0, 1, 0), True] and list(map(type, new)) == [float, int, bool, tuple, bool]
    assert frame(1.5, 3, False, (0, 0, 1)) == [1.5, 3, False, (0, 0, 1), True]
    assert [row["caption"] for row in rows(window)["all"]] == ["f: 1.5", "i: 3", "c", "rgb", "b"]
    assert not frame(0, 0, 0, (0, 0, 0))[4]


def test_controls_keep_their_identity_while_others_come_and_go(window):
    gui = window.get_gui()

    def frame(extra):
        clicked = []
        for name in ("left", "right"):
            gui.begin(name, 0, 0, 1, 1)
            gui.text(f"frame ## {window.frame}")
            clicked += [f"{name} extra"] if extra and gui.button("extra") else []
            labels = ("go", "go", "go##3", f"{window.frame}###changing")
            clicked += [f"{name} {at}" for at, label in enumerate(labels) if gui.button(label)]
            gui.end()
        window.show()
        return clicked

    frame(extra=True)
    before = rows(window)
    for title, index in [("left", 1), ("left", 3), ("right", 2), ("right", 5)]:
        edit(window, title, index)
    assert frame(extra=False) == ["left 1", "right 0", "right 3"]
    assert [row["caption"] for row in rows(window)["left"]] == ["frame ## 1", "go", "go", "go", "1"]
    assert rows(window)["left"][0]["id"] == before["left"][0]["id"]
    window._inputs.edit(before["right"][1]["id"])  # A click that arrives after its button has gone.
    assert frame(extra=True) == []
    gui.text("outside")
    window.show()
    assert list(rows(window)) == ["Controls"]


def test_a_slider_whose_range_has_shrunk_stays_in_it(window):
    window.GUI.slider_int("index", 0, 0, 9)
    window.show()
    edit(window, "Controls", 0, 1.0)
    assert window.GUI.slider_int("index", 0, 0, 4) == 4


def test_values_that_are_not_finite_can_be_shown(window):
    window.GUI.slider_float("x", np.nan, 0, 1)
    window.GUI.color_edit_3("c", (np.nan, np.inf, -1))
    window.show()
    assert [row["value"] for row in rows(window)["Controls"]] == [0, "#00ff00"]


def test_a_hidden_window_ends_its_frame_when_the_picture_is_read(window):
    canvas = window.get_canvas()
    canvas.set_image(grey(51))
    window.save_image("first.png")
    assert window.get_image_buffer_as_numpy() == pytest.approx(
        np.tile([0.2, 0.2, 0.2, 1], (6, 4, 1)), abs=1e-3
    )
    window.show()
    assert window.frame == 1 and np.array_equal(ti.imread("first.png"), grey(51))
    canvas.set_background_color((1, 0, 0))
    assert np.all(window.get_image_buffer_as_numpy() == (1, 0, 0, 1)) and window.frame == 2


@pytest.mark.parametrize("make", [ti.field, ti.ndarray])
def test_depths_go_into_a_field_or_an_ndarray(window, make):
    depth = make(ti.f32, window.get_window_shape())
    depth.fill(5)
    window.get_depth_buffer(depth)
    assert np.array_equal(depth.to_numpy(), window.get_depth_buffer_as_numpy())


@needs_no_display
def test_without_a_display_frames_that_the_program_does_not_save_go_to_a_folder(monkeypatch):
    monkeypatch.setattr(screens, "DEFAULT_FRAMES", 3)
    window = ti.ui.Window("my view", (6, 4))
    while window.running:
        if window.frame < 3:
            window.get_canvas().set_image(grey(10 + window.frame))
        if window.frame == 1:
            window.save_image("own.png")
        window.show()
    assert [ti.imread(each)[0, 0, 0] for each in sorted(Path("frames/my_view").iterdir())] == [10, 12, 0]


def test_a_frame_limit_ends_a_loop_that_only_saves(monkeypatch):
    monkeypatch.setenv("LABKIT_FRAMES", "2")
    window = ti.ui.Window("test", (6, 4), show_window=False)
    while window.running:
        window.get_canvas().set_image(grey(0))
        window.save_image(f"{window.frame}.png")
    assert len(list(Path().iterdir())) == 2


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda w: ti.ui.Window((4, 4), "name"), TypeError, "is its name"),
        (lambda w: ti.ui.Window("name", (4, 0)), ValueError, "must be positive"),
        (lambda w: w.get_events(ti.ui.LMB), ValueError, "the tag is"),
        (lambda w: w.is_pressed(["w"]), TypeError, "a key is a string"),
        (lambda w: w.get_depth_buffer(ti.field(ti.f32, (4, 6))), ValueError, "the window's shape"),
        (lambda w: w.get_depth_buffer(ti.field(ti.i32, (6, 4))), TypeError, "must hold floats"),
        (lambda w: w.GUI.end(), RuntimeError, "no matching `begin`"),
        (lambda w: w.GUI.begin("a", np.nan, 0, 1, 1), ValueError, "must be finite"),
        (lambda w: w.GUI.slider_float("a", 0, 0, np.inf), ValueError, "must be finite"),
        (lambda w: w.GUI.slider_int("a", None, 0, 1), TypeError, "is a number"),
        (lambda w: w.GUI.color_edit_3("a", 0xFF0000), TypeError, "red, green and blue"),
    ],
)
def test_a_wrong_argument_is_named(window, use, error, message):
    with pytest.raises(error, match=message):
        use(window)


def test_the_namespace_can_be_imported_and_needs_no_ipython():
    code = """
import sys
sys.modules.update(IPython=None, matplotlib=None)
from labkit.ui.utils import euler_to_vec
from labkit.ui import Window
import labkit as ti
assert Window is ti.ui.Window and euler_to_vec is ti.ui.utils.euler_to_vec
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
