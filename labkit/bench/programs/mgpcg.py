"""MGPCG: iterations against resolution, agreement with SciPy, and time against a solver in Numba."""

from labkit.bench.baselines import numba_mgpcg
from labkit.bench.measuring import median_ms, on_cuda, relative_error, with_knobs
from labkit.bench.references import poisson_solution
from labkit.bench.report import Findings, Row
from labkit.examples.mgpcg import MGPCG, hollow_ball

_PUBLISHED_SPEEDUP = 1.9
_LARGEST_FOR_SCIPY, _LARGEST_FOR_PLAIN_CG = 64, 128


def measure(small: bool) -> Findings:
    sizes = (16, 32) if small else (32, 64, 128, 256)
    rows, iterations = [], []
    for n in sizes:
        inside, b = hollow_ball(n)
        solver = MGPCG(inside)
        solver.set_source(b)
        if n <= _LARGEST_FOR_PLAIN_CG:
            rows.append(Row("iterations of plain CG", f"{n}^3", solver.solve(multigrid=False)))
        iterations.append(solver.solve())
        rows.append(Row("iterations with multigrid", f"{n}^3", iterations[-1]))
        if n <= _LARGEST_FOR_SCIPY:
            error = relative_error(solver.x.to_numpy(), poisson_solution(inside, b))
            rows.append(Row("relative error", f"against SciPy, {n}^3", error, limit=1e-4))
    growth = (iterations[-1] / iterations[0]) ** (1 / (len(sizes) - 1))
    rows.append(Row("growth of iterations", "for each doubling", growth, limit=1.5))

    n = sizes[-1] // 2
    inside, b = hollow_ball(n)
    solver, rival = MGPCG(inside), numba_mgpcg(inside)
    solver.set_source(b)
    ours, theirs = median_ms(solver.solve), median_ms(lambda: rival(b))
    rows.append(
        Row("relative error", "against Numba", relative_error(solver.x.to_numpy(), rival(b)), limit=1e-4)
    )
    quantity = f"a solve on {n}^3, ms"
    rows += [Row(quantity, "labkit", ours), Row(quantity, "Numba, one thread", theirs)]
    if on_cuda():
        rows.append(Row("speed-up", "over Numba on the CPU", theirs / ours, _PUBLISHED_SPEEDUP))
    else:
        with with_knobs(threads=1):
            alone = median_ms(solver.solve)
        rows.append(Row(quantity, "labkit, one thread", alone))
        rows.append(Row("speed-up", "over Numba, one thread each", theirs / alone, _PUBLISHED_SPEEDUP))
    about = (
        "Poisson's equation in a hollow ball, to a residual of 1e-6. The published speed-up is over a"
        " specialized solver; ours is over the same algorithm in Numba."
    )
    return Findings(about, rows)
