"""The bytes and errors of the quantized examples, as the tables of docs/quantized_examples.md."""

import numpy as np

import labkit as ti
from labkit.examples import euler
from labkit.examples.mpm_quantized import Bits, Mpm
from labkit.examples.smoke import Smoke
from labkit.profiling import memory_bytes


def gas(n: int = 192) -> None:
    print("| State | Bits a state | Error of the density |\n|---|--:|--:|")
    gases = {storage: euler.Euler(n, storage) for storage in euler.STORAGES}
    for storage, each in gases.items():
        each.step(each.steps_to_end)
        exact, bits = gases["f32"].density(), 8 * memory_bytes(each.state, each.halfway) / (2 * n * n)
        print(f"| {storage} | {bits:.1f} | {abs(each.density() - exact).mean() / exact.mean():.2%} |")


def particles(n: int = 32, steps: int = 550) -> None:
    print("\n| Particles | Bytes a particle | Distance from f32, in cells |\n|---|--:|--:|")
    runs = {
        "f32": Mpm(n, None),
        "21, 19 and 16 bits": Mpm(n),
        "The same, with fixed-point sums on the grid": Mpm(n, fixed_point_grid=True),
        "Position of 7 bits": Mpm(n, Bits(position=7)),
        "`F` of 8 bits": Mpm(n, Bits(deformation=8)),
    }
    for name, sim in runs.items():
        sim.step(steps)
        held = memory_bytes(sim.x, sim.v, sim.F, sim.material, sim.colour) / sim.x.shape[0]
        off = n * np.linalg.norm(sim.x.to_numpy() - runs["f32"].x.to_numpy(), axis=1).mean()
        print(f"| {name} | {held:.1f} | {off:.2g} |")


def smoke(n: int = 32, steps: int = 80) -> None:
    print("\n| Fields | Bytes a voxel | Total dye | Error of the dye |\n|---|--:|--:|--:|")
    runs = {"f32": Smoke(n, quantized=False)}
    runs |= {rounding: Smoke(n, rounding=rounding) for rounding in ("nearest", "toward_zero", "upward")}
    for name, sim in runs.items():
        sim.step(steps)
        dye, exact = sim.dye.to_numpy(), runs["f32"].dye.to_numpy()
        held, error = memory_bytes(*sim.fields()) / n**3, np.linalg.norm(dye - exact) / np.linalg.norm(exact)
        print(f"| {name} | {held:.1f} | {dye.sum() / exact.sum():.2%} | {error:.1%} |")


if __name__ == "__main__":
    ti.init(arch=ti.cpu, cpu_max_num_threads=1)  # One thread adds floats in one order.
    gas()
    particles()
    smoke()
