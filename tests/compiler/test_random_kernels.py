"""Layout, hints, vector width, threads, ablations and back end never change a result."""

import dataclasses
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.module import print_module
from labkit.compiler.options import Options
from labkit.compiler.pipeline import OPTIMIZATIONS, stages
from labkit.compiler.schedule.cpu_target import host
from labkit.runtime.config import Config
from labkit.runtime.cpu import executable, support
from tests.compiler.random_kernels import random_case, random_plan
from tests.compiler.targets import AARCH64, AVX512

THREADS_FOR_ANY_LOOP = frozenset({"serial_short_loops"})
seeds = st.integers(0, 10**6)
options = st.builds(
    Options,
    threads=st.integers(1, 3),
    plan=seeds.map(random.Random).map(random_plan),
    without=st.one_of(st.just(frozenset()), st.frozensets(st.sampled_from(OPTIMIZATIONS), max_size=2)).map(
        THREADS_FOR_ANY_LOOP.union
    ),
)


def assert_matches_the_interpreter(seed, layout_seed, options, sparse=False):
    want = random_case(seed, 0, optimize=False).run(Config(backend="interpreter"))
    got = random_case(seed, layout_seed, optimize=True, sparse=sparse).run(
        Config(options=options, offline_cache=False)
    )
    if want[0] == "out of range" and options.threads > 1:
        # A kernel that has failed may be stopped while its threads are waited for.
        assert got[0] == want[0]
    else:
        assert got == want


@settings(max_examples=120)
@given(seeds, seeds, options)
def test_compiled_code_means_what_the_unoptimized_ir_means(seed, layout_seed, options):
    assert_matches_the_interpreter(seed, layout_seed, options)


@settings(max_examples=25)
@given(seeds, seeds, options)
def test_sparse_trees_give_the_results_of_dense_ones(seed, layout_seed, options):
    assert_matches_the_interpreter(seed, layout_seed, options, sparse=True)


@pytest.mark.skipif(not host().has("sse4.2"), reason="needs an x86 processor")
@settings(max_examples=20)
@given(seeds, seeds)
def test_narrow_registers_give_the_same_results(seed, layout_seed):
    narrow = dataclasses.replace(host(), cpu="ivybridge", features="+sse4.2,+f16c")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "host", lambda: narrow)
        assert_matches_the_interpreter(seed, layout_seed, Options())


@pytest.mark.parametrize("target", [AVX512, AARCH64], ids=["avx512", "aarch64"])
def test_other_processors_get_valid_code(target):
    assert "labkit_claim" in machine_code.assembly(support.module_text(target), target)
    for seed in range(8):
        kernel = random_case(seed, seed, optimize=True).kernel
        *_, (_, scheduled) = stages(kernel, Options(threads=2), target)
        assert "task0" in machine_code.assembly(print_module(scheduled, target)[0], target)
