"""Run the README's cells in JupyterLab and Chromium, and save a picture of the panel as docs/panel.png.

The picture shows measured times, so run this on a quiet machine. It needs `chromium` on PATH.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from PIL import Image
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[1]
PATIENCE_S = 120
IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
SERVER_OPTIONS = (
    "--ip=127.0.0.1",
    "--port=0",
    "--no-browser",
    "--allow-root",
    "--LabApp.news_url=None",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.extension_manager=readonly",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
)


@contextmanager
def serve(cells: list[str]) -> Iterator[str]:
    """The URL of a notebook of these cells, in a JupyterLab that shares no settings with the user's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
        notebook.cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
        nbformat.write(notebook, folder / "cells.ipynb")
        settings = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        process = subprocess.Popen(
            [sys.executable, "-m", "labkit", "lab", folder, *SERVER_OPTIONS],
            env=os.environ | {each: str(folder / each) for each in settings},
        )
        try:
            deadline, runtime = time.monotonic() + PATIENCE_S, folder / "JUPYTER_RUNTIME_DIR"
            while not list(runtime.glob("jpserver-*-open.html")):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("JupyterLab did not start")
                time.sleep(0.2)
            server = json.loads(next(runtime.glob("jpserver-*.json")).read_text())
            yield f"{server['url']}lab/tree/cells.ipynb?token={server['token']}"
        finally:
            process.terminate()
            process.wait(30)


def photograph(url: str) -> Image.Image:
    """The panel without its tabs, once every cell has run."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 1400}, device_scale_factor=2)
        page.set_default_timeout(PATIENCE_S * 1000)
        expect.set_options(timeout=PATIENCE_S * 1000)
        page.goto(url)
        page.wait_for_function(IDLE)
        page.evaluate("jupyterapp.shell.collapseLeft()")
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        panel = page.locator(".labkit-panel")
        expect(panel.locator(".labkit-time[title]").first).to_be_visible()
        page.wait_for_function(IDLE)
        page.add_style_tag(
            content=".labkit-panel { padding: 10px } .labkit-panel .widget-tab { display: none }"
        )
        return Image.open(io.BytesIO(panel.screenshot()))


def main() -> None:
    cells = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    with serve(cells) as url:
        picture = photograph(url)
    path = ROOT / "docs" / "panel.png"
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
    print(f"{path}: {picture.width} × {picture.height} pixels, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
