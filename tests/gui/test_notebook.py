"""The widget in real JupyterLab and Chromium."""

import base64
import io
import re

import nbformat
from PIL import Image
from playwright.sync_api import expect

from tests.test_browser import IDLE, NOTEBOOK, command, page, pytestmark, server  # noqa: F401

LOOP = """
import numpy as np
import labkit as ti

gui = ti.GUI("<i>loop</i>", (200, 100))
red, ok, seen = gui.slider("red", 0, 1), gui.button("OK"), []
while gui.running:
    seen += [(e.key, *e.modifier) for e in gui.get_events(gui.PRESS)]
    gui.set_image(np.full((200, 100, 3), (red.value, gui.is_pressed("w"), 0), np.float32))
    gui.show()
"""
QUEUED = "print('seen', seen, np.round(gui.get_cursor_pos(), 1))"
ANIMATION = """
gui = ti.GUI("animation", 64)
fail, count = gui.button("Fail"), gui.label("count")

def draw():
    count.value += 1
    if gui.get_event(fail):
        raise ValueError("<b>on purpose</b>")

gui.animate(draw)
"""
UI = """
window = ti.ui.Window("viewer", (640, 360), vsync=True)
ui, camera, keys, clicks = window.get_gui(), ti.ui.Camera(), [], []
size, more, tint = 0, False, (0, 0, 0)
while window.running:
    keys += [event.key for event in window.get_events(ti.ui.PRESS)]
    held = [key for key in ('RMB', 'e') if window.is_pressed(key)]
    camera.track_user_inputs(window, 0.01, hold_key=ti.ui.RMB)
    with ui.sub_window("<u>left</u>", 0, 0, 0.3, 0.3):
        ui.text(f"frame {window.frame}", (1, 1, 0))
        ui.text(f"turned {camera.curr_lookat.x < -0.02} rose {camera.curr_position.y > 0}")
        ui.text(f"held {' '.join(held)}.")
        more = ui.checkbox("<img src=x> more", more)
        if size > 2:
            ui.text("large")
        size = ui.slider_int("size", size, 0, 10)
        tint = ui.color_edit_3("tint", tint)
        if ui.button("go"):
            clicks.append("left")
            size = 1
    if more:
        with ui.sub_window("right", 0.9, 0, 0.3, 0.3):
            clicks += ["right"] * ui.button("go")
    window.get_canvas().set_background_color(tint)
    window.show()
print("ended", keys, clicks)
"""
COLOUR = """([red, green]) => {
    const canvas = [...document.querySelectorAll('.labkit-gui canvas')].at(-1);
    const [r, g] = canvas.getContext('2d').getImageData(9, 9, 1, 1).data;
    return Math.abs(r - red) < 4 && Math.abs(g - green) < 4;
}"""


def use_the_ui_window(page):  # noqa: F811
    view = page.locator(".labkit-gui", has_text="viewer")
    canvas, left, right = (
        view.locator("canvas"),
        *(view.locator("details", has_text=x) for x in ("left", "right")),
    )
    expect(left.locator("summary")).to_have_text("<u>left</u>")
    expect(left.get_by_text(re.compile(r"frame \d\d"))).to_have_css("color", "rgb(255, 255, 0)")

    canvas.hover(position={"x": 320, "y": 300})
    page.mouse.down(button="right")
    expect(left).to_contain_text("held RMB")
    canvas.hover(position={"x": 400, "y": 300})
    expect(left).to_contain_text("turned True")
    page.mouse.up(button="right")
    # Windows asks for the menu wherever the drag ends.
    page.locator(".jp-Cell").first.dispatch_event("contextmenu")
    expect(page.locator(".lm-Menu")).to_have_count(0)
    canvas.click(button="middle", position={"x": 320, "y": 300})
    for _ in range(3):
        page.keyboard.down("e")
    expect(left).to_contain_text(re.compile(r"rose True\s*held e"))
    canvas.blur()
    expect(left).to_contain_text("held .")
    page.keyboard.up("e")

    # The drag goes on although a row appears above the slider.
    slider = left.locator("[type=range]")
    slider.hover()
    page.mouse.down()
    expect(left).to_contain_text("large")
    page.mouse.move(slider.bounding_box()["x"] + 200, slider.bounding_box()["y"])
    page.mouse.up()
    expect(left).to_contain_text("size: 10")
    left.get_by_label("<img src=x> more").click()
    right.get_by_text("go").click()
    left.get_by_role("button").click()
    expect(slider).to_have_value("1")
    expect(canvas).to_be_focused()
    page.keyboard.press(" ")
    left.locator("[type=color]").fill("#ff8000")
    page.wait_for_function(COLOUR, arg=[255, 128])
    left.get_by_label("more").click()
    expect(right).to_have_count(0)

    left.locator("summary").drag_to(canvas, target_position={"x": 300, "y": 100})
    expect(slider).to_be_visible()
    assert left.bounding_box()["y"] > canvas.bounding_box()["y"] + 80
    left.locator("summary").click()
    expect(slider).to_be_hidden()
    view.get_by_text("Stop").click()
    expect(page.get_by_text("ended ['RMB', 'MMB', 'e', ' '] ['right', 'left']")).to_be_attached()


def test_a_loop_an_animation_and_a_ui_window_all_see_input(server, page, tmp_path):  # noqa: F811
    """One test, because starting JupyterLab takes most of the time."""
    path = tmp_path / "course" / "gui.ipynb"
    cells = [nbformat.v4.new_code_cell(text) for text in (LOOP, QUEUED, ANIMATION, "print('free', 6 * 7)")]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    url, token = server
    page.goto(f"{url}lab/tree/gui.ipynb?token={token}")
    page.wait_for_function(IDLE)
    page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")

    first, second = (page.locator(".labkit-gui", has_text=name) for name in ("loop", "animation"))
    expect(first).to_contain_text("<i>loop</i>")
    page.wait_for_function("document.querySelector('.labkit-gui canvas').dataset.frame > 30")
    first.locator("input").press("End")
    first.locator("canvas").click(position={"x": 40, "y": 10})
    page.keyboard.down("w")
    page.wait_for_function(COLOUR, arg=[255, 255])
    page.keyboard.up("w")
    page.wait_for_function(COLOUR, arg=[255, 0])
    for key in ("Shift+A", "ArrowLeft", "Escape"):
        page.keyboard.press(key)
    first.get_by_text("OK").click()
    first.get_by_text("Stop").click()

    keys = [("LMB",), ("w",), ("Shift_L",), ("a", "Shift"), ("Left",), ("Escape",), ("WidgetButton_OK",)]
    output = page.locator(".jp-OutputArea-output", has_text="seen")
    expect(output).to_contain_text(str(keys)[:-1])
    expect(output).to_contain_text("[0.2 0.9]")
    expect(page.locator(".jp-Cell")).to_have_count(4)  # `a` is also JupyterLab's key for a new cell.

    expect(page.locator(".jp-OutputArea-output", has_text="free 42")).to_be_attached()
    expect(first).to_have_count(0)  # Its name was rebound, so only its picture stays.
    page.wait_for_function("document.querySelector('.labkit-gui canvas')?.dataset.frame > 40")
    second.get_by_text("Fail").click()
    expect(second.locator("pre")).to_contain_text("ValueError: <b>on purpose</b>")
    expect(second.get_by_text("Stop")).to_be_disabled()

    page.evaluate(f"text => {NOTEBOOK}.model.cells.get(3).sharedModel.setSource(text)", UI)
    page.evaluate(f"{NOTEBOOK}.activeCellIndex = 3")
    command(page, "notebook:run-cell")
    use_the_ui_window(page)

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    *_, saved = nbformat.read(path, 4).cells[0].outputs
    assert Image.open(io.BytesIO(base64.b64decode(saved.data["image/png"]))).getpixel((0, 0)) == (255, 0, 0)

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    outputs = page.locator(".jp-Cell").nth(2).locator(".jp-OutputArea-child")
    expect(outputs.nth(1)).to_contain_text("model not found")
    expect(outputs.nth(1)).to_be_hidden()
    expect(outputs.locator("img")).to_be_visible()
