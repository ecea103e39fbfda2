"""The frames a second of `ti.GUI` at 512 x 512 and `ti.ui` at 800 x 800, in real JupyterLab and Chromium.

    python benchmarks/gui_frame_rate.py [--seconds 4]

It needs the `test` extra and `chromium` on PATH. The server, the kernel and the browser share this machine.
Only frames that are on the canvas when the browser repaints count. The limit is 60 a second.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

from labkit.profiling import describe_machine

SET_UP = """
import numpy as np
import labkit as ti
from labkit.examples.julia import paint

pixels, points = ti.Vector.field(3, float, (512, 512)), np.random.rand(10_000, 2)

def julia():
    paint(pixels, 2.6 + 0.005 * gui.frame)
    gui.set_image(pixels)

def circles():
    gui.circles((points + 0.001 * gui.frame) % 1, radius=1.5)

cloud, camera = np.random.rand(10_000, 3), ti.ui.Camera()
camera.lookat(0.5, 0.5, 0.5)

def particles():
    camera.position(0.5 + 2 * np.sin(0.01 * gui.frame), 1, 0.5 + 2 * np.cos(0.01 * gui.frame))
    gui.get_gui().text(f"frame {gui.frame}")
    gui.get_scene().set_camera(camera)
    gui.get_scene().particles(cloud, 0.006, (0.3, 0.6, 0.9))
    gui.get_canvas().scene(gui.get_scene())
"""
GUI_CASES = {
    "Julia set, loop in a cell": "while gui.running:\n    julia()\n    gui.show()",
    "Julia set, gui.animate": "gui.animate(julia)",
    "10,000 circles, loop in a cell": "while gui.running:\n    circles()\n    gui.show()",
    "10,000 circles, gui.animate": "gui.animate(circles)",
}
UI_CASES = {
    "10,000 spheres, loop in a cell": "while gui.running:\n    particles()\n    gui.show()",
    "10,000 spheres, window.animate": "gui.animate(particles)",
}
CASES = {name: f"gui = ti.GUI({name!r}, 512)\n{code}" for name, code in GUI_CASES.items()} | {
    name: f"gui = ti.ui.Window({name!r}, (800, 800), vsync=True)\n{code}" for name, code in UI_CASES.items()
}
IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
RUN_CELL = """(index) => {
    jupyterapp.shell.currentWidget.content.activeCellIndex = index;
    jupyterapp.commands.execute('notebook:run-cell');
}"""
RATE = """async (canvas, seconds) => {
    const start = performance.now(), painted = new Set([canvas.dataset.frame]);
    while (performance.now() - start < 1000 * seconds) {
        await new Promise(requestAnimationFrame);
        painted.add(canvas.dataset.frame);
    }
    return (1000 * (painted.size - 1)) / (performance.now() - start);
}"""


def measure(url, seconds):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1100, "height": 1000})
        page.set_default_timeout(120_000)
        page.goto(url)
        page.wait_for_function(IDLE)
        page.evaluate(RUN_CELL, 0)
        for index, name in enumerate(CASES, 1):
            page.evaluate(RUN_CELL, index)
            gui = page.locator(".labkit-gui", has_text=name)
            canvas = gui.locator("canvas[data-frame]")
            canvas.scroll_into_view_if_needed()
            canvas.evaluate(RATE, 1)
            print(f"{name:32}{canvas.evaluate(RATE, seconds):6.1f} frames a second", flush=True)
            gui.get_by_role("button", name="Stop").click()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=4)
    seconds = parser.parse_args().seconds
    print(describe_machine()["machine"])
    with tempfile.TemporaryDirectory() as folder:
        sources = [SET_UP, *CASES.values()]
        cells = [nbformat.v4.new_code_cell(source) for source in sources]
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), Path(folder, "rate.ipynb"))
        command = [sys.executable, "-m", "jupyterlab", "--ip=127.0.0.1", "--port=0", "--no-browser"]
        command += ["--allow-root", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
        command += [
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        private = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"), folder)
        with subprocess.Popen(
            [*command, "--log-level=ERROR"], cwd=folder, env=os.environ | private
        ) as server:
            try:
                while not list(Path(folder).glob("jpserver-*-open.html")):
                    if server.poll() is not None:
                        sys.exit("JupyterLab did not start")
                    time.sleep(0.2)
                found = json.loads(next(Path(folder).glob("jpserver-*.json")).read_text())
                measure(f"{found['url']}lab/tree/rate.ipynb?token={found['token']}", seconds)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
