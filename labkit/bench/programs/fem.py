"""Matrix-free FEM: agreement with an assembled matrix, and the ablation of the compiler's optimizations."""

from typing import Any, NamedTuple

from labkit.bench.measuring import on_cuda, relative_error, run_or_raise
from labkit.bench.references import stiffness_matrix
from labkit.bench.report import Findings, Row
from labkit.examples.fem import Elasticity, mixed_shell
from labkit.profiling import Experiment


class Ablation(NamedTuple):
    """A configuration with its published times. The GPU time is missing if it applies only to the CPU."""

    configuration: dict[str, Any]
    cpu_ms: float
    gpu_ms: float | None = None


ABLATIONS = {
    "all on": Ablation({}, 17.2, 2.11),
    "one thread": Ablation({"threads": 1}, 73.4),
    "no vectorization": Ablation({"without": "vectorize"}, 83.5),
    "no vector loads": Ablation({"without": "vector_loads"}, 22.7),
    "no first simplification": Ablation({"without": "simplify_before"}, 17.0, 2.13),
    "no access lowering": Ablation({"without": "lower_access"}, 182.2, 6.05),
    "no second simplification": Ablation({"without": "simplify_after"}, 85.5, 11.78),
    "AoS": Ablation({"grouping": "aos"}, 136.0, 20.99),
}


def measure(small: bool) -> Findings:
    n = 16 if small else 96
    mu, lam, u = mixed_shell(n)

    def set_up(grouping: str = "soa") -> Any:
        solid = Elasticity(mu, lam, grouping=grouping)
        solid.displace(u)
        return solid.multiply

    lab = Experiment(set_up, counters="off")
    published = {case: each.gpu_ms if on_cuda() else each.cpu_ms for case, each in ABLATIONS.items()}
    results = {
        case: run_or_raise(lab, **ABLATIONS[case].configuration).iloc[0]
        for case, ms in published.items()
        if ms
    }
    rows = [Row("time, ms", case, result.step_ms, published[case]) for case, result in results.items()]
    rows += [
        Row("slowdown", row.case, 1 / results[row.case].speedup, row.published / rows[0].published)
        for row in rows[1:]
        if row.published and rows[0].published
    ]
    differing = sum(not result.matches for result in results.values())
    rows.append(Row("ablations", "with another result", differing, limit=0))
    rows.append(Row("relative error", "against SciPy's matrix", _error(min(n, 32)), limit=1e-5))
    about = f"One product with the stiffness of {(mu != 0).sum():,} cubes on {n}^3."
    return Findings(f"{about} The published figures are from another {'GPU' if on_cuda() else 'CPU'}.", rows)


def _error(n: int) -> float:
    mu, lam, u = mixed_shell(n)
    solid = Elasticity(mu, lam)
    solid.displace(u)
    solid.multiply()
    return relative_error(solid.force.to_numpy().ravel(), stiffness_matrix(mu, lam) @ u.ravel())
