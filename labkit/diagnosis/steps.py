"""The steps of the diagnosis, in order."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from labkit.diagnosis import timing
from labkit.diagnosis.comparison import Results, against_cpu
from labkit.diagnosis.outcome import Step
from labkit.diagnosis.programs import arrays, language, libraries, sparse, workloads
from labkit.diagnosis.warp_model import compare_with_ncu
from labkit.runtime.cuda import stream


class Sizes(NamedTuple):
    """The `cells` of a feature's fields, a multiple of 1024, and the `side` of a timed square field."""

    cells: int = 1 << 17  # So that many blocks of threads contend.
    side: int = 8192  # Far larger than a GPU's cache.
    launches: int = 2000


class Feature(NamedTuple):
    """A program that takes a number of cells, and the arguments of `against_cpu`."""

    program: Callable[[int], Results]
    tolerance: float = 0
    options: dict[str, Any] | None = None


FEATURES = {
    "integers": Feature(language.integers),
    "exact floats": Feature(language.exact_floats, options={"fast_math": False}),
    "maths": Feature(language.maths, 1e-5),
    "layouts": Feature(language.layouts),
    "random numbers": Feature(language.random_numbers),
    "reductions": Feature(language.reductions, 1e-6),
    "atomics": Feature(language.atomics),
    "long sums": Feature(language.long_sums, 1e-3),
    "recursion": Feature(language.recursion),
    "prints and errors": Feature(language.prints_and_errors),
    "fused": Feature(language.fused_launches),
    "simt": Feature(language.cooperating_threads),
    "NumPy arrays": Feature(arrays.numpy_arrays),
    "CuPy arrays": Feature(arrays.cupy_arrays),
    "PyTorch tensors": Feature(arrays.torch_tensors),
    "pointer, bitmasked": Feature(sparse.pointer_and_bitmasked),
    "dynamic": Feature(sparse.lists),
    "hash": Feature(sparse.hash_table),
    "large blocks": Feature(sparse.large_blocks),
    "moving a tree": Feature(sparse.moving_tree),
    "block_local": Feature(sparse.block_local),
    "quantized types": Feature(libraries.quantized, 1e-3),
    "bit_vectorize": Feature(libraries.bit_vectors),
    "meshes": Feature(libraries.meshes, 1e-5),
    "gradients": Feature(libraries.gradients, 1e-4),
    "svd": Feature(libraries.decompositions, 1e-4),
    "sparse matrices": Feature(libraries.sparse_matrix),
    "sorts and scans": Feature(libraries.sorts_and_scans),
    "particles": Feature(libraries.particles),
    "the lab": Feature(libraries.lab),
}
WORKLOADS = {
    "copy": workloads.copy,
    "saxpy": workloads.saxpy,
    "stencil": workloads.stencil,
    "sum": workloads.total,
    "histogram": workloads.histogram,
    "sparse stencil": workloads.sparse_stencil,
    "activation": workloads.activation,
    "n-body": workloads.n_body,
    "MPM": workloads.mpm,
    "FEM": workloads.fem,
}
APPROXIMATED = {"n-body": workloads.n_body, "ray marching": workloads.ray_marching}


def describe_gpu() -> str:
    device = stream.current().device
    facts = [
        device.name,
        f"sm_{device.target.architecture}",
        f"{device.target.multiprocessors} multiprocessors",
    ]
    facts.append(f"{device.free_bytes() / 2**30:.1f} GiB free")
    if cupy := sys.modules.get("cupy"):
        major, minor = divmod(cupy.cuda.runtime.driverGetVersion() // 10, 100)
        facts.append(f"CuPy {cupy.__version__}, a driver for CUDA {major}.{minor}")
    return ", ".join(facts)


def steps(sizes: Sizes) -> list[Step]:
    found = [Step("The device", "GPU", describe_gpu, essential=True)]
    for name, (program, tolerance, options) in FEATURES.items():
        check = partial(against_cpu, partial(program, sizes.cells), tolerance, **options or {})
        found.append(Step("Results against the CPU", name, check))
    found.append(Step("Times", "device copy", partial(timing.time_copy, sizes.side)))
    found.append(Step("Times", "launch", partial(timing.time_launch, sizes.launches)))
    for name, build in WORKLOADS.items():
        found.append(Step("Times", name, partial(timing.time_workload, build, sizes.side)))
    for name, build in APPROXIMATED.items():
        compare = partial(timing.time_approximations, build, sizes.side)
        found.append(Step("fast_math with approximate division and roots", name, compare))
    return [*found, Step("Counters", "warp model", partial(compare_with_ncu, sizes.cells), most_seconds=120)]
