import textwrap

import pytest

HEAT = """
import taichi as ti

n = 32
source = ti.field(ti.f32, shape=())


@ti.data_oriented
class Plate:
    def __init__(self):
        self.u = ti.Vector.field(3, ti.f32, shape=(n, n))
        self.flux = ti.Vector.field(3, ti.f32, shape=(n, n))

    @ti.kernel
    def start(self):
        for i, j in self.u:
            self.u[i, j] = [i, j, i * j % 7]

    @ti.kernel
    def spread(self):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            self.flux[i, j] += self.u[i - 1, j] + self.u[i, j + 1] - 2 * self.u[i, j]

    @ti.kernel
    def advance(self, dt: float):
        for i, j in self.u:
            self.u[i, j] += dt * (self.flux[i, j] + source[None])

    def step(self):
        self.flux.fill(0)
        self.spread()
        self.advance(0.25)
"""
WITH_GUI = """
import sys

import taichi as ti
import heat


def main():
    ti.init(arch=ti.cpu)
    print("arguments", sys.argv[1:])
    plate, gui = heat.Plate(), ti.GUI("heat", heat.n)
    plate.start()
    while gui.running:
        heat.source[None] = 0.5
        for _ in range(3):
            plate.step()
        gui.set_image(plate.u)
        gui.show()
        {after_each_frame}


if __name__ == "__main__":
    main()
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes `main.py` beside `heat.py`, in the current folder. By default it has an endless GUI loop."""
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "LABKIT_FRAMES", "TI_GUI_SHOW"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "heat.py").write_text(HEAT.lstrip())

    def write(source=WITH_GUI, after_each_frame=""):
        path = tmp_path / "main.py"
        path.write_text(textwrap.dedent(source).lstrip().replace("{after_each_frame}", after_each_frame))
        return path

    return write
