"""The whole path in real JupyterLab and Chromium: `labkit lab`, a cell, a slider, and the saved notebook."""

import contextlib
import json
import os
import re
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
BUSY = """import os, time
print("the cell runs", flush=True)
while not os.path.exists("go_on"):
    time.sleep(0.05)
"""
NOTEBOOK = "jupyterapp.shell.currentWidget.content"
IDLE = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
PATIENCE_MS = 120_000
# As in a slow browser, anywidget's time to load a script runs out. It then drops all messages to that widget.
TIME_LIMITS_RUN_OUT = """AbortSignal.timeout = () => {
    const controller = new AbortController();
    queueMicrotask(() => controller.abort());
    return controller.signal;
}"""


@contextlib.contextmanager
def serving(program, folder, app="LabApp", environ=os.environ):
    """Gives the URL and token of a Jupyter server that keeps its settings in `folder`."""
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = ["--ip=127.0.0.1", "--port=0", "--no-browser", "--allow-root", "--LabApp.news_url=None"]
    options += [f"--{app}.expose_app_in_browser=True", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    process = subprocess.Popen(
        [*program, *options], env=environ | {name: str(folder / name) for name in folders}
    )
    try:
        deadline, info = time.monotonic() + PATIENCE_MS / 1000, folder / "JUPYTER_RUNTIME_DIR"
        while not list(info.glob("jpserver-*-open.html")):
            assert process.poll() is None and time.monotonic() < deadline, "Jupyter did not start"
            time.sleep(0.2)
        found = json.loads(next(info.glob("jpserver-*.json")).read_text())
        yield found["url"], found["token"]
    finally:
        process.terminate()
        process.wait(30)


@pytest.fixture
def server(tmp_path):
    """A JupyterLab that serves `tmp_path / "course"`."""
    with serving([sys.executable, "-m", "labkit", "lab", tmp_path / "course"], tmp_path) as found:
        yield found


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.add_init_script(TIME_LIMITS_RUN_OUT)
        page.set_viewport_size({"width": 1280, "height": 1400})
        page.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        yield page


def send_widget_messages_to_a_subshell(folder):
    """JupyterLab 4.4 to 4.6 do so by default."""
    settings = folder / "JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "kernels-settings.jupyterlab-settings").write_text('{"commsOverSubshells": "perCommTarget"}')


def command(page, name, **arguments):
    page.evaluate("([name, given]) => { jupyterapp.commands.execute(name, given) }", [name, arguments])


def test_the_panel_from_its_first_run_to_the_saved_notebook(server, page, tmp_path):
    """One test, because starting JupyterLab takes most of the time."""
    path = tmp_path / "course" / "test.ipynb"
    cells = [
        nbformat.v4.new_code_cell(text) for text in ("import labkit as ti\n%load_ext labkit", CELL, BUSY)
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
    url, token = server
    send_widget_messages_to_a_subshell(tmp_path)
    page.goto(f"{url}lab/tree/test.ipynb?token={token}")
    page.wait_for_function(IDLE)
    rows, chart = page.locator(".labkit-table tbody tr"), page.locator(".labkit-chart svg")
    layout = page.locator(".labkit-control", has_text="layout")
    handle, waiting = layout.locator(".noUi-handle"), page.locator(".labkit-waiting")

    # It opens on the first layout that was listed. The chart keeps its size beside the file browser.
    command(page, "notebook:run-all-cells")
    expect(page.get_by_text("the cell runs", exact=True)).to_be_attached()
    expect(rows).to_have_count(3)
    expect(layout).to_contain_text("row_major")
    assert chart.bounding_box()["width"] == int(chart.get_attribute("width"))

    # Moves wait while the last cell runs, and say so. Only the last of them is measured.
    for _ in range(3):
        handle.press("ArrowRight")
        expect(waiting).to_contain_text("Waiting")
    (path.parent / "go_on").touch()
    expect(chart).to_contain_text("blocked:8")
    expect(waiting).to_be_hidden()
    expect(rows).to_have_count(4)
    expect(page.locator(".labkit-saved tbody tr")).to_have_count(4)
    expect(page.locator(".labkit-saved")).to_be_hidden()

    # A mistyped option leaves the chart.
    page.evaluate(
        f"text => {NOTEBOOK}.model.cells.get(1).sharedModel.setSource(text)", CELL.replace("-o", "-0")
    )
    page.evaluate(f"{NOTEBOOK}.activeCellIndex = 1")
    command(page, "notebook:run-cell")
    expect(page.get_by_text("UsageError")).to_be_visible()
    expect(page.get_by_text("results of the previous run")).to_be_visible()
    expect(chart).to_contain_text("blocked:8")

    command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(chart.locator("text", has_text="as written")).to_have_css("fill", re.compile("255, 255, 255"))

    # What is measured after a reload is saved too.
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.reload()
    expect(rows).to_have_count(4)
    expect(waiting).to_be_attached()
    handle.press("ArrowRight")
    expect(page.locator(".labkit-saved tbody tr")).to_have_count(5)

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    picture, table = (output.data for output in nbformat.read(path, 4).cells[1].outputs[-2:])
    assert "image/png" in picture and "blocked:16" in table["text/html"]
    assert path.stat().st_size < 40_000

    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.reload()
    expect(page.locator(".labkit-saved")).to_be_visible()
    error = page.get_by_text("model not found")
    expect(error).to_be_attached()
    expect(error).to_be_hidden()
