"""Times cell accesses and arithmetic on vectors from Python, against Taichi.

`python benchmarks/python_scope.py` prints a row for each kind of operation. With `--calls` it counts function
calls instead, which no load on the machine changes, but which leaves out the work in Taichi's native code.
"""

import argparse
import cProfile
import importlib
import multiprocessing
import statistics
import timeit
from concurrent.futures import ProcessPoolExecutor

SETUP = """
ti.init(ti.cpu)
tm = ti.math
Body = ti.types.struct(p=tm.vec3, r=ti.f32)
x, grid, total = ti.field(ti.f32, 64), ti.field(ti.i32, (8, 8)), ti.field(ti.f32, ())
v, F, s = ti.Vector.field(3, ti.f32, 64), ti.Matrix.field(3, 3, ti.f32, 64), Body.field(shape=64)
array, blocked, sparse = ti.ndarray(ti.f32, 64), ti.field(ti.f32), ti.field(ti.f32)
ti.root.dense(ti.ij, 2).dense(ti.ij, 4).place(blocked)
ti.root.pointer(ti.ij, 2).dense(ti.ij, 4).place(sparse)
a, b, m = ti.Vector([1.0, 2.0, 3.0]), ti.Vector([0.5, 0.0, 1.0]), tm.mat3(1, 2, 0, 0, 1, 0, 3, 0, 1)
body, i, j = Body(a, 1.0), 5, 3
"""
OPERATIONS = """
x[i]; x[i] = 0.5; x[i] += 0.5; grid[i, j]; grid[i, j] = 7; total[None]; total[None] += 1
array[i]; array[i] = 0.5; blocked[i, j] = 0.5; sparse[i, j]; sparse[i, j] = 0.5
v[i][1]; v[i].x; v[i][1] = 0.5; v[i].x += 0.5; v[i] = a; v[i] = [1, 2, 3]; v[i] += a; v[i].norm(); F[i] = m
s[i].r; s[i].r = 0.5; s[i].p = a; s[i].p.x += 0.5; s[i] = body
ti.Vector([i, 1.0, 2.0]); ti.Matrix([[1.0, 0.0], [0.0, 1.0]]); tm.vec3(i, 1.0, 2.0); Body(p=a, r=1.0)
a[1]; a.x; m[1, 2]; body.r; a + b; a * 0.5; a / 3; -a; a.norm(); a.dot(b); a.cross(b); a.normalized()
m @ a; m @ m; m.transpose(); ti.sqrt(2.0); ti.sin(0.5); ti.max(0.5, 1.0); tm.floor(2.5); ti.sqrt(a)
"""
STATEMENTS = [each.strip() for line in OPERATIONS.strip().splitlines() for each in line.split(";")]


def measure(library: str, count_calls: bool, repeats: int) -> list[float]:
    """The microseconds, or the calls, of each statement."""
    names = {"ti": importlib.import_module(library)}
    exec(SETUP, names)
    costs = []
    for statement in STATEMENTS:
        timer = timeit.Timer(statement, globals=names)
        timer.timeit(2)
        costs.append(calls(timer, 2) - calls(timer, 1) if count_calls else microseconds(timer, repeats))
    return costs


def microseconds(timer: timeit.Timer, repeats: int) -> float:
    return 1e6 * min(timer.repeat(7, repeats)) / repeats


def calls(timer: timeit.Timer, repeats: int) -> int:
    with cProfile.Profile() as profile:
        timer.timeit(repeats)
    return sum(entry.callcount for entry in profile.getstats())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", action="store_true")
    parser.add_argument("--repeats", type=int, default=300)
    given = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, theirs = (
            pool.submit(measure, library, given.calls, given.repeats).result()
            for library in ("labkit", "taichi")
        )
    unit = "calls" if given.calls else "us"
    print(f"| Operation | labkit, {unit} | Taichi, {unit} | Ratio |\n|---|--:|--:|--:|")
    for statement, mine, other in zip(STATEMENTS, ours, theirs, strict=True):
        print(f"| `{statement}` | {mine:.3g} | {other:.4g} | {other / mine:.1f} |")
    ratios = [other / mine for mine, other in zip(ours, theirs, strict=True)]
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
