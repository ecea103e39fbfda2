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
GUI = """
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

    (scale, _), (push,) = (row.winfo_children() for row in gui._screen._panel.winfo_children())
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
UI = """
    import subprocess
    import sys
    from PIL import ImageGrab
    import labkit as ti

    window = ti.ui.Window("test", (500, 400), vsync=True, pos=(20, 10))
    gui, camera, keys, clicks = window.get_gui(), ti.ui.Camera(), [], []
    value = {"size": 0, "more": False, "tint": (0, 0, 1)}

    def do(words, until):
        subprocess.run(["xdotool", *words.split()], check=True)
        last = window.frame + 600
        while not until():
            assert window.frame < last, (words, keys, value)
            keys.extend(event.key for event in window.get_events(ti.ui.PRESS))
            camera.track_user_inputs(window, 0.01, hold_key=ti.ui.RMB)
            with gui.sub_window("left", 0, 0, 0.3, 0.3):
                gui.text(f"frame {window.frame}", (1, 1, 0))
                value["more"] = gui.checkbox("more", value["more"])
                value["size"] = gui.slider_int("size", value["size"], 0, 10)
                value["tint"] = gui.color_edit_3("tint", value["tint"])
                clicks.extend(["left"] * gui.button("go"))
            if value["more"]:
                with gui.sub_window("right", 0.9, 0, 0.3, 0.3):
                    clicks.extend(["right"] * gui.button("go"))
            window.get_canvas().set_background_color(value["tint"])
            window.show()

    def frames(count):
        last = window.frame + count
        do("sleep 0", lambda: window.frame == last)

    def widget(name, row):
        return list(window._screen._boxes[name]._column._rows.values())[row].winfo_children()[0]

    def at(w, share=0.5):
        x, y = w.winfo_rootx() + int(share * w.winfo_width()), w.winfo_rooty() + w.winfo_height() // 2
        return f"mousemove {x} {y}"

    frames(3)
    do("mousemove 270 310 mousedown 3", lambda: window.is_pressed(ti.ui.RMB))
    frames(1)
    assert window.get_cursor_pos() == (0.5, 0.25)
    do("mousemove 320 310", lambda: camera.curr_lookat.x < -0.1)
    do("mouseup 3 click 2 key Shift_L", lambda: ti.ui.SHIFT in keys)

    # A held key is one event, however often X11 repeats it, and it comes up when the focus goes.
    window._screen._root.focus_force()
    do("keydown e", lambda: camera.curr_position.y > 0.5)
    assert keys == ["RMB", "MMB", "Shift", "e"], keys
    released = lambda: [event.key for event in window.get_events(ti.ui.RELEASE)]
    assert released() == keys[:3]
    thief = "import tkinter; other = tkinter.Tk(); other.update(); other.focus_force(); other.update()"
    subprocess.run([sys.executable, "-c", thief], check=True)
    do("sleep 0", lambda: "e" in released())

    do(f"keyup e {at(widget('left', 1))} click 1", lambda: value["more"])
    do(f"{at(widget('left', 2))} click 1", lambda: value["size"] == 5)
    do(f"{at(widget('left', 3), 0.99)} click 1", lambda: value["tint"] == (1, 0, 1))
    do(f"{at(widget('right', 0))} click 1 {at(widget('left', 4))} click 1", lambda: len(clicks) == 2)
    assert sorted(clicks) == ["left", "right"] and "LMB" not in keys
    value.update(size=8)
    frames(3)
    assert widget("left", 2).get() == 0.8 and widget("left", 0)["text"] == f"frame {window.frame - 1}"
    assert ImageGrab.grab().getpixel((270, 310)) == (255, 0, 255)

    box = window._screen._boxes["left"]
    do(f"{at(box._title)} mousedown 1 mousemove_relative 30 100 mouseup 1", lambda: box.winfo_y() == 100)
    do(f"{at(box._title)} click 1", lambda: box.winfo_height() == box._title.winfo_height())
    value.update(more=False)
    frames(1)
    assert list(window._screen._boxes) == ["left"]
    window.destroy()
"""


@pytest.mark.parametrize("script", [GUI, UI], ids=["ti.GUI", "ti.ui"])
def test_a_script_gets_a_window_with_keys_mouse_and_controls(monkeypatch, script):
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            monkeypatch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
            subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=120)
        finally:
            server.terminate()
