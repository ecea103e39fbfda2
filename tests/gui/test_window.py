"""The window on a virtual X display, driven from outside as a user would."""

import shutil
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs `Xvfb` and `xdotool` on PATH"
)

# In a process of its own, because Xlib exits when its display goes away.
SCRIPT = """
    import subprocess
    from PIL import ImageGrab
    import labkit as ti

    gui = ti.GUI("test", (200, 160), 0x102030)
    slider, button = gui.slider("size", 0, 10, 1), gui.button("OK")

    def do(words, until):
        subprocess.run(["xdotool", *words.split()], check=True)
        events = []
        while not until(events):
            gui.circle((0.25, 0.75), 0xFF0000, 9)
            gui.show()
            events += gui.get_events(gui.PRESS, gui.WHEEL)
        return events

    do("mousemove 300 300", lambda _: gui.frame > 3)
    words = "mousemove 50 40 click 1 click 3 click 5 key ctrl+a key Left keydown w"
    events = do(words, lambda seen: len(seen) >= 7)[:7]
    assert [event.key for event in events] == ["LMB", "RMB", "Wheel", "Control_L", "a", "Left", "w"], events
    assert events[0].pos == (0.25, 0.75) and events[2].delta == (0, -120) and events[4].modifier == [gui.CTRL]
    assert gui.is_pressed("w")
    do("keyup w", lambda _: not gui.is_pressed("w"))

    (_, scale), (push,) = (row.winfo_children() for row in gui._screen._panel.winfo_children())
    centre = lambda w: f"{w.winfo_rootx() + w.winfo_width() // 2} {w.winfo_rooty() + w.winfo_height() // 2}"
    do(f"mousemove {centre(scale)} click 1", lambda _: slider.value)
    assert slider.value == 5, slider.value
    assert do(f"mousemove {centre(push)} click 1", bool)[0].key == button

    screen = ImageGrab.grab()
    assert screen.getpixel((50, 40)) == (255, 0, 0) and screen.getpixel((50, 120)) == (0x10, 0x20, 0x30)
    root = gui._screen._root
    root.tk.call(root.protocol("WM_DELETE_WINDOW"))
    assert not gui.running and gui.get_event(gui.EXIT)
    gui.close()
"""


def test_a_script_gets_a_window_with_keys_mouse_and_controls(monkeypatch):
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            monkeypatch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
            subprocess.run([sys.executable, "-c", textwrap.dedent(SCRIPT)], check=True, timeout=120)
        finally:
            server.terminate()
