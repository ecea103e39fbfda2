"""The widget in real JupyterLab and Chromium."""

import base64
import io

import nbformat
from PIL import Image
from playwright.sync_api import expect

from tests.test_browser import IDLE, page, pytestmark, server  # noqa: F401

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
COLOUR = """([red, green]) => {
    const canvas = document.querySelector('.labkit-gui canvas');
    const [r, g] = canvas.getContext('2d').getImageData(9, 9, 1, 1).data;
    return Math.abs(r - red) < 4 && Math.abs(g - green) < 4;
}"""


def test_a_loop_in_a_cell_and_an_animation_both_see_input(server, page, tmp_path):  # noqa: F811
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

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    *_, saved = nbformat.read(path, 4).cells[0].outputs
    assert Image.open(io.BytesIO(base64.b64decode(saved.data["image/png"]))).getpixel((0, 0)) == (255, 0, 0)

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    outputs = page.locator(".jp-Cell").nth(2).locator(".jp-OutputArea-child")
    expect(outputs.nth(1)).to_contain_text("model not found")
    expect(outputs.nth(1)).to_be_hidden()
    expect(outputs.locator("img")).to_be_visible()
