import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import labkit as ti
from labkit.gui import screens

needs_no_display = pytest.mark.skipif(sys.platform != "linux", reason="only X11 can lack a display")


@pytest.fixture
def gui():
    return ti.GUI("test", 4, show_gui=False)


def test_events_are_filtered_by_key_type_or_both(gui):
    def keys(*wanted):
        gui._inputs.move(gui.get_cursor_pos()[0] + 0.1, 0.5)
        for key in "ab":
            gui._inputs.press(key)
            gui._inputs.release(key)
        return [event.key for event in gui.get_events(*wanted)]

    assert keys() == [gui.MOVE, "a", "a", "b", "b"]
    assert keys(gui.PRESS) == ["a", "b"]
    assert keys("b", gui.MOTION) == [gui.MOVE, "b", "b"]
    assert keys((gui.RELEASE, "a")) == ["a"]
    assert not gui.get_event()


def test_a_click_shorter_than_a_frame_counts_as_pressed_once(gui):
    gui._inputs.press(gui.LMB)
    gui._inputs.release(gui.LMB)
    assert gui.get_event(gui.PRESS) and gui.event.key == gui.LMB and gui.is_pressed(gui.LMB)
    assert not gui.get_event(gui.PRESS) and not gui.is_pressed(gui.LMB)


def test_no_key_sticks_when_the_focus_goes(gui):
    gui._inputs.press("Shift_R", 62)
    gui._inputs.press("!", 10)
    assert gui.is_pressed(gui.SHIFT) and gui.is_pressed("x", "!")
    gui._inputs.release_all()
    assert [event.modifier for event in gui.get_events("!")] == [[gui.SHIFT], []]
    assert not gui.is_pressed(gui.SHIFT, "!")


@pytest.mark.parametrize(
    ("arguments", "value"), [((0, 1), 0.26), ((0, 1, 1), 0.26), ((1, 11, 2), 3), ((4, 0), 2.96)]
)
def test_a_slider_snaps_only_to_a_step_that_is_meant(gui, arguments, value):
    slider = gui.slider("s", *arguments)
    assert slider.value == arguments[0]
    slider.slide(0.26)
    assert slider.value == pytest.approx(value)


def test_waiting_for_an_event_that_cannot_come_raises(gui):
    with pytest.raises(RuntimeError, match="no event can come"):
        gui.get_key_event()


def test_animate_outside_a_notebook_is_the_loop(gui):
    gui.animate(lambda: None, frames=3)
    assert gui.frame == 3
    gui.animate(lambda: gui.frame == 7 and gui.close())
    assert gui.frame == 8 and not list(Path().iterdir())


@needs_no_display
def test_without_a_display_a_loop_writes_frames_ends_and_overwrites_nothing(monkeypatch, capsys):
    monkeypatch.setattr(screens, "DEFAULT_FRAMES", 3)
    for shade in (1, 2):
        gui = ti.GUI("../my gui", 4)
        while gui.running:
            gui.clear(shade + gui.frame)
            gui.show()
    blues = {
        folder.name: [ti.imread(frame)[0, 0, 2] for frame in sorted(folder.iterdir())]
        for folder in Path("frames").iterdir()
    }
    assert blues == {"my_gui": [1, 2, 3], "my_gui-2": [2, 3, 4]}
    assert "up to 3 frames go to" in capsys.readouterr().err


@needs_no_display
def test_without_a_display_a_program_with_its_own_end_is_not_cut_short(monkeypatch):
    monkeypatch.setattr(screens, "DEFAULT_FRAMES", 2)
    gui = ti.GUI("own", 4)
    while gui.running and gui.frame < 10:
        gui.show(f"{gui.frame}.png")
    assert len(list(Path().iterdir())) == 10
    for _ in range(10):
        gui.show()
    assert len(list(Path("frames/own").iterdir())) == 2


def test_a_frame_limit_ends_even_a_loop_that_never_asks(monkeypatch):
    monkeypatch.setenv("LABKIT_FRAMES", "2")
    gui = ti.GUI("test", 4, show_gui=False)
    with pytest.raises(RuntimeError, match="was closed"):
        for _ in range(100):
            gui.show()
    assert gui.get_event(gui.EXIT)


@needs_no_display
def test_imshow_without_a_display_writes_one_frame():
    image = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
    ti.tools.imshow(image)
    (frame,) = Path("frames/imshow").iterdir()
    assert np.array_equal(ti.imread(frame), image)


def test_showing_images_needs_neither_ipython_nor_numba():
    code = """
import sys
sys.modules.update(IPython=None, numba=None, matplotlib=None)
import labkit as ti
assert "PIL" not in sys.modules and "GUI" in dir(ti)
ti.GUI("test", 4, show_gui=False).show("frame.png")
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
    assert ti.imread("frame.png").shape == (4, 4, 3)
