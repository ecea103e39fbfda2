"""Runs a random program in several ways, and says how they differ."""

import dataclasses
import linecache
import random
import warnings
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np

import labkit
from labkit.compiler.ir.builder import Builder
from labkit.compiler.options import Options
from labkit.compiler.pipeline import OPTIMIZATIONS
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule import cost_model
from labkit.compiler.schedule.cpu_target import Target, host
from labkit.lang.core import tracing
from labkit.runtime import config, kernel_cache, random_stream, workspace
from labkit.runtime.cpu import executable
from tests.compiler.random_kernels import random_plan
from tests.compiler.targets import AARCH64
from tests.fuzz.programs import is_large

TOLERANCE = 1e-5  # For `rough` alone, relative and absolute. All else must be equal.
NAMES = [f"{group}{number}" for group in ("a", "b", "sum") for number in range(3)]
NAMES += ["seen", "rough", "wild", "starts", "links", "totals"]
WILD = [
    np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    0.49999997,
    255.9,
    -129.0,
    65504.0,
    1e-7,
]
WILD += [2.0**31, -(2.0**31), 2.0**32, 2.0**63, 2.0**64, -1e30, 8388609.0, 1e-12]
LESSER_X86 = {"avx2": ("haswell", "+sse4.2,+avx,+avx2,+fma,+f16c,+bmi2"), "sse2": ("x86-64", "+sse2")}
TRANSFERS = config.Config(options=Options().changed(lanes=1), offline_cache=False, sparse_tree_bytes=1 << 26)


class _PlannedForAvx512(Target):
    """The vectorizer works as it would for AVX-512, but the instructions are this processor's."""

    vector_bytes = 64
    has_mask_registers = True


@dataclasses.dataclass(frozen=True)
class Way:
    """One way to compile and run a program."""

    name: str
    backend: str = "cpu"
    options: Options = dataclasses.field(default_factory=Options)
    target: Target = dataclasses.field(default_factory=host)
    thresholds: tuple = ()  # Other values for the cost model, which never change a result.


INTERPRETER = Way("interpreter", "interpreter")
SCALAR = Way("scalar", options=Options().changed(lanes=1, without=frozenset({"vectorize"})))
CUDA = Way("cuda", "cuda")
EAGER = (
    *[(name, 1) for name in ("MIN_REFILLED_WORK", "MIN_REFILLED_ROW", "CHUNKS_PER_WORKER", "MIN_WIDE_CELL")],
    *[("MAX_REFILL_ROUNDS", 1000), ("REFILL_WORK", -1000), ("MIN_PERIOD", 4)],
)


def ways(seed, *, cuda=False):
    """The first is the reference."""
    rng = random.Random(seed)
    odd = Options(
        threads=2,
        plan=random_plan(rng),
        without=frozenset(rng.sample(OPTIMIZATIONS[1:], rng.choice([0, 0, 1]))) | {"serial_short_loops"},
    )
    found = [INTERPRETER] * (not is_large(seed))
    found += [SCALAR, Way("vector", options=Options(threads=2)), Way("odd", options=odd)]
    found += [Way("eager", thresholds=EAGER)]
    targets = {name: Target(host().triple, *LESSER_X86[name]) for name in LESSER_X86 if host().has(name)}
    if host().has("avx512f"):
        name = rng.choice(list(targets))
    else:
        targets["as for AVX-512"] = _PlannedForAvx512(*dataclasses.astuple(host()))
        name = rng.choice([name for name in targets if name != "avx2"])
    found += [Way(name, target=targets[name])]
    return found + [CUDA] * (cuda and not is_large(seed))


def ways_on_one_thread(seed):
    """For programs whose iterations depend on each other."""
    found = [way for way in ways(seed) if way is not INTERPRETER]
    alone = [dataclasses.replace(way, options=dataclasses.replace(way.options, threads=1)) for way in found]
    return [INTERPRETER, *alone]


def _contents(name, like, rng):
    if isinstance(like, dict):
        return {member: _contents(name, part, rng) for member, part in like.items()}
    if name == "wild":
        values = rng.choice(WILD, like.shape)
    elif name == "starts":
        values = np.cumsum(rng.choice([0, 1, 3, 9, 20], like.shape))
    elif name == "links":
        values = rng.integers(-3, 40, like.shape)
    else:
        values = (
            rng.integers(-8, 9, like.shape) / 2
            if like.dtype.kind == "f"
            else rng.integers(-4, 12, like.shape)
        )
        values[rng.integers(len(values) * 2) :] = 0  # Holes in a sparse field.
    return values.astype(like.dtype)


def _load(source, seed):
    file = f"<random program {seed}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    program, rng = {"__name__": "random_program"}, np.random.default_rng(seed)
    with config.using(TRANSFERS):
        exec(compile(source, file, "exec"), program)
        for name in NAMES:
            program[name].from_numpy(_contents(name, program[name].to_numpy(), rng))
    return program


def run(source, seed, way):
    """What the kernel returns, and all the data after it."""
    settings = config.Config(backend=way.backend, options=way.options, offline_cache=False)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if way is INTERPRETER:  # The reference inlines all that it can, and most other ways nothing.
            stack.enter_context(mock.patch.object(labkit, "real_func", labkit.func))
        elif way.name != "odd":
            stack.enter_context(mock.patch.object(cost_model, "inlines", lambda size, calls: False))
        program = _load(source, seed)
        main = program["main"]
        arrays = [program[name] for name in NAMES if f"{name} = ti.ndarray" in source]
        with ExitStack() as patches:
            patches.enter_context(config.using(settings))
            patches.enter_context(mock.patch.object(executable, "host", lambda: way.target))
            for name, value in way.thresholds:
                patches.enter_context(mock.patch.object(cost_model, name, value))
            # The cache's key knows nothing of what is patched here, or broken by a test.
            patches.enter_context(mock.patch.object(kernel_cache, "fetch", lambda *args: (args[-1](), False)))
            if way is INTERPRETER:  # Nothing is folded, so that folding is tested too.
                patches.enter_context(mock.patch.object(tracing, "Builder", partial(Builder, optimize=False)))
            workspace.current().random.set_state(random_stream.State(seed))
            results = {"result": np.array(main(seed % 4, *arrays))}
        with config.using(TRANSFERS):
            for name in NAMES:
                data = program[name].to_numpy()
                results |= (
                    {f"{name}.{k}": v for k, v in data.items()} if isinstance(data, dict) else {name: data}
                )
    (instance,) = main._instances.values()
    return results, instance.program.kernel


def _differences(got, want):
    for name in want:
        same = (got[name] == want[name]) | ((got[name] != got[name]) & (want[name] != want[name]))
        if name == "rough":
            same |= np.isclose(got[name], want[name], TOLERANCE, TOLERANCE)
        if not same.all():
            at = tuple(map(int, np.argwhere(~same)[0]))
            yield f"{name}{list(at)} is {got[name][at]}, not {want[name][at]} ({np.sum(~same)} differ)"


def faults(source, seed, chosen, *, aarch64=False):
    """Each way that raises or that differs from the first, with what is wrong."""
    want = None
    for way in chosen:
        try:
            got, kernel = run(source, seed, way)
            if aarch64 and way is SCALAR:
                code = Recipe(kernel, Options(threads=2), AARCH64).compile().object_code
                assert (code[:4], code[18]) == (b"\x7fELF", 183), "not an AArch64 object file"
        except Exception as error:
            yield way, f"{type(error).__name__}: {str(error)[:600]}"
            if want is None:
                return
            continue
        want = want or got
        if wrong := "; ".join(_differences(got, want)):
            yield way, f"wrong result: {wrong}"
