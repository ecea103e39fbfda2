"""A traced build means what the kernel means, and its records do not depend on how lanes are filled."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from labkit.compiler.cpu.llvm.trace import IDLE_RECORD
from labkit.compiler.options import Options
from labkit.runtime.config import Config
from labkit.runtime.cpu.tracer import Tracer
from labkit.runtime.launch_hook import LaunchHook, observing
from tests.compiler.random_kernels import random_case


def run_traced(seed, build, options):
    """The outcome, and how often each record was written."""
    written = Counter()

    def read(streams):
        for records, first, last in zip(streams.records, streams.first, streams.last, strict=True):
            written.update((records[first:last] & IDLE_RECORD).tolist())
        streams.first[:] = streams.last
        return int(np.argmax(streams.running)) if streams.running.any() else -1

    class Tracing(LaunchHook):
        def launch(self, launch):
            return tracer.run(launch, read)

    with Tracer(build) as tracer, observing(Tracing()):
        outcome = random_case(seed, seed, optimize=True).run(Config(options=options, offline_cache=False))
    del written[IDLE_RECORD]
    return outcome, written


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_random_kernels(seed):
    want = random_case(seed, seed, optimize=False).run(Config(backend="interpreter"))
    scalar, one_by_one = run_traced(seed, "accesses", Options().changed(lanes=1))
    vector, together = run_traced(seed, "accesses", Options())
    threaded, _ = run_traced(
        seed, "accesses", Options(threads=3, without=frozenset({"serial_short_loops"})).changed(block_dim=7)
    )
    warps, _ = run_traced(seed, "warps", Options().changed(block_dim=seed % 50))

    if want[0] == "out of range":
        assert scalar[0] == vector[0] == threaded[0] == warps[0] == want[0]
    else:
        assert scalar == vector == threaded == warps == want
        assert one_by_one == together
