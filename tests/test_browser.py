"""The whole path in real JupyterLab and Chromium: `labkit lab`, a cell, a slider, and the saved notebook."""

import json
import os
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser test needs `chromium` on PATH")

CELL = """%%tikernel --layout row_major,column_major -o lab
x = ti.field(ti.f32, shape=(64, 64))

@ti.kernel
def ramp():
    for i, j in x:
        x[i, j] = i + j
"""
IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
PATIENCE_MS = 120_000


@pytest.fixture
def server(tmp_path):
    """The URL and token of a JupyterLab that serves `tmp_path / "course"` and shares no settings."""
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = ["--ip=127.0.0.1", "--port=0", "--no-browser", "--allow-root", "--LabApp.news_url=None"]
    options += ["--LabApp.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    process = subprocess.Popen(
        [sys.executable, "-m", "labkit", "lab", tmp_path / "course", *options],
        env=os.environ | {name: str(tmp_path / name) for name in folders},
    )
    try:
        deadline, info = time.monotonic() + PATIENCE_MS / 1000, tmp_path / "JUPYTER_RUNTIME_DIR"
        while not list(info.glob("jpserver-*-open.html")):
            assert process.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.2)
        found = json.loads(next(info.glob("jpserver-*.json")).read_text())
        yield found["url"], found["token"]
    finally:
        process.terminate()
        process.wait(30)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_viewport_size({"width": 1400, "height": 1400})
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page


def test_a_slider_changes_the_chart_and_the_saved_notebook(server, page, tmp_path):
    path = tmp_path / "course" / "test.ipynb"
    cells = [nbformat.v4.new_code_cell(text) for text in ("import labkit as ti\n%load_ext labkit", CELL)]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    url, token = server
    page.goto(f"{url}lab/tree/test.ipynb?token={token}")
    page.wait_for_function(IDLE)

    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    rows, chart = page.locator(".labkit-table tbody tr"), page.locator(".labkit-chart")
    expect(rows).to_have_count(3)
    before = chart.get_attribute("src")
    page.locator(".labkit-control", has_text="layout").locator(".noUi-handle").press("ArrowRight")

    expect(rows).to_have_count(4)
    expect(chart).not_to_have_attribute("src", before)
    expect(page.locator(".labkit-saved tbody tr")).to_have_count(4)
    expect(page.locator(".labkit-saved")).to_be_hidden()

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    _, picture, table = (output.data for output in nbformat.read(path, 4).cells[1].outputs)
    assert "image/png" in picture and "blocked:4" in table["text/html"]
    assert path.stat().st_size < 40_000

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    expect(page.locator(".labkit-saved")).to_be_visible()
    error = page.get_by_text("model not found")
    expect(error).to_be_attached()
    expect(error).to_be_hidden()
