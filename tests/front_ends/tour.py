"""What a student does in any front end: the magic, the panel and the GUI."""

import contextlib
import os
import re
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from labkit.profiling.knobs import KNOBS
from tests.gui.test_notebook import ANIMATION, COLOUR, LOOP, QUEUED
from tests.test_browser import IDLE, NOTEBOOK, send_widget_messages_to_a_subshell, serving

# Each set-up waits while the file `hold` exists, which keeps a measurement going for as long as needed.
PANEL = """%%tikernel --layout row_major,column_major --counters {counters}
x = ti.field(ti.f32, shape=(64, 64))
while os.path.exists("hold"):
    open("held", "w").close()
    time.sleep(0.05)

@ti.kernel
def ramp():
    for i, j in x:
        x[i, j] = i + j
"""
START = "import os, time\nimport labkit as ti\n%load_ext labkit"
MISTAKE = """
@ti.kernel
def wrong():
    x[1] = 0

wrong()
"""
_CELLS = 7


class Lab:
    """JupyterLab, with widget messages on a subshell where the kernel has them."""

    app, route, is_idle = "LabApp", "lab/tree", IDLE
    _run = f"""([index, text]) => {{
        {NOTEBOOK}.model.cells.get(index).sharedModel.setSource(text);
        {NOTEBOOK}.activeCellIndex = index;
        jupyterapp.commands.execute('notebook:run-cell');
    }}"""
    _interrupt = "void jupyterapp.shell.currentWidget.sessionContext.session.kernel.interrupt()"

    def __init__(self, page, folder):
        self.page, self.folder = page, folder / "course"

    def command(self):
        return ["labkit", "lab", self.folder]

    @contextlib.contextmanager
    def opened(self, environment):
        self.folder.mkdir()
        home = self.folder.parent
        send_widget_messages_to_a_subshell(home)
        cells = [nbformat.v4.new_code_cell() for _ in range(_CELLS)]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.folder / "tour.ipynb")
        program = [environment.python, "-P", "-m", *self.command()]
        with serving(program, home, self.app, environment.environ) as (url, token):
            self.page.goto(f"{url}{self.route}/tour.ipynb?token={token}")
            self.page.wait_for_function(self.is_idle)
            try:
                yield self
            finally:
                self.photograph("end")

    def run(self, index, text):
        self.page.evaluate(self._run, [index, text])

    def interrupt(self):
        self.page.evaluate(self._interrupt)

    def photograph(self, name):
        if folder := os.environ.get("LABKIT_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{self.folder.parent.name}-{name}.png"))


class Notebook7(Lab):
    app, route = "JupyterNotebookApp", "notebooks"

    def command(self):
        return ["notebook", self.folder]


class Classic(Notebook7):
    """It has none of JupyterLab's HTML, and gives widgets no control channel."""

    app = "LabApp"  # It has no such options itself.
    is_idle = """window.Jupyter?.WidgetManager?._managers[0]
        && Jupyter.notebook.kernel?.info_reply.status && !Jupyter.notebook.kernel_busy"""
    _run = """([index, text]) => {
        Jupyter.notebook.get_cell(index).set_text(text);
        Jupyter.notebook.get_cell(index).execute();
    }"""
    _interrupt = "Jupyter.notebook.kernel.interrupt()"

    def command(self):
        return ["nbclassic", self.folder]


def _measure_until_released(front_end, handle):
    hold, held = front_end.folder / "hold", front_end.folder / "held"
    held.unlink(missing_ok=True)
    hold.touch()
    handle.press("ArrowRight")
    for _ in range(1200):
        if held.exists():
            return hold.unlink
        front_end.page.wait_for_timeout(100)
    raise AssertionError("the slider started no measurement")


def use_the_panel(front_end, counters="auto"):
    page = front_end.page
    rows, chart = page.locator(".labkit-table tbody tr"), page.locator(".labkit-chart svg")
    handle = page.locator(".labkit-control", has_text="layout").locator(".noUi-handle, .ui-slider-handle")
    front_end.run(0, START)
    front_end.run(1, PANEL.format(counters=counters))
    front_end.run(2, "print('swept', 6 * 7)")
    expect(page.get_by_text("swept 42")).to_be_attached()
    expect(rows).to_have_count(3)
    expect(page.locator(".labkit-saved tbody tr")).to_have_count(3)
    expect(page.locator(".labkit-saved")).to_be_hidden()
    expect(page.locator("img[src^='data:image/png']:visible")).to_have_count(0)
    expect(page.get_by_title(KNOBS["layout"].help).first).to_be_attached()
    handle.press("ArrowRight")
    expect(page.locator(".labkit-current")).to_contain_text("column_major")

    # A cell that is run during a measurement waits for it, and keeps its output.
    release = _measure_until_released(front_end, handle)
    front_end.run(2, "print('held:', os.path.exists('hold'))")
    page.wait_for_timeout(500)
    release()
    expect(page.get_by_text("held: False")).to_be_attached()
    expect(rows).to_have_count(4)
    front_end.photograph("panel")

    release = _measure_until_released(front_end, handle)
    front_end.interrupt()
    expect(page.get_by_text("Interrupted. The finished rows are kept.")).to_be_visible()
    release()

    tabs = page.locator(".labkit-panel .widget-tab")
    tabs.get_by_text("Field", exact=True).click()
    expect(tabs.locator("img:visible")).to_have_count(1)
    tabs.get_by_text("Code", exact=True).click()
    tabs.get_by_label("stage").select_option(label="ramp: CUDA C")
    expect(tabs.locator(".labkit-listing:visible")).to_contain_text("__global__")
    expect(chart).to_be_visible()
    front_end.photograph("code")

    front_end.run(2, MISTAKE)
    expect(page.get_by_text(re.compile(r"`x` has 2 axes"))).to_be_attached()


def use_the_gui(front_end):
    page = front_end.page
    loop = page.locator(".labkit-gui", has_text="<i>loop")
    front_end.run(3, LOOP)
    front_end.run(4, QUEUED)
    page.wait_for_function("document.querySelector('.labkit-gui canvas')?.dataset.frame > 30")
    loop.locator("input").press("End")
    loop.locator("canvas").click(position={"x": 40, "y": 10})
    page.keyboard.down("w")
    page.wait_for_function(COLOUR, arg=[255, 255])
    page.keyboard.up("w")
    page.keyboard.press("a")  # It is also the front end's key for a new cell.
    still = page.locator("img[src^='data:image/jpeg']")
    expect(still).to_be_attached()
    expect(still).to_be_hidden()
    expect(loop.get_by_text("sends no input")).to_be_hidden()
    front_end.photograph("gui")
    loop.get_by_text("Stop").click()
    expect(page.get_by_text("seen [('LMB',), ('w',), ('a',)")).to_be_attached()
    expect(page.locator(".jp-CodeCell, .code_cell")).to_have_count(_CELLS)
    use_an_animation(front_end)
    expect(loop).to_have_count(0)  # Its name was rebound.


def use_an_animation(front_end):
    page = front_end.page
    animation = page.locator(".labkit-gui", has_text="count")
    front_end.run(5, ANIMATION)
    expect(animation.locator("canvas")).to_have_attribute("data-frame", re.compile(r"\d\d"))
    animation.get_by_text("Fail").click()
    expect(animation.locator("pre")).to_contain_text("ValueError: <b>on purpose</b>")
    page.wait_for_function(front_end.is_idle)
