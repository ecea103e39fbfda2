import dataclasses

import numpy as np
import pytest

import labkit as ti
from benchmarks.bound_kernels import BY_BOUND, THREADS
from labkit.compiler.cpu.llvm.annotations import BasicBlock
from labkit.compiler.cpu.llvm.instructions import Instruction
from labkit.compiler.schedule.cpu_target import host
from labkit.profiling import Experiment, counters
from labkit.profiling.counters.time_model import limits
from labkit.profiling.counters.time_model.explanation import explain
from labkit.profiling.counters.time_model.limits import _stored_or_measured
from tests.profiling.counters.round_limits import ROUND_LIMITS


@pytest.fixture(autouse=True)
def two_threads(fresh_config):
    ti.init(cpu_max_num_threads=THREADS)


def model_of(setup, **configuration):
    lab = Experiment(setup)
    lab.run(**configuration)
    assert lab.measurements[-1].counter_error is None
    return list(lab.measurements[-1].model.values())


def as_predicted(tasks, reference=None):
    def seconds(each):
        return sum(task.seconds for task in each)

    return explain(tasks, seconds(tasks), reference and (reference, seconds(reference)))


@pytest.mark.parametrize("bound", BY_BOUND)
def test_a_kernel_that_is_built_to_have_a_bound_is_given_it(bound):
    explanation = as_predicted(model_of(BY_BOUND[bound]))

    assert explanation.bound == bound
    assert 0 < explanation.limit_share <= 1


@pytest.mark.parametrize(
    ("factor", "bound"), [(0.45, "unexplained"), (1.9, "arithmetic"), (2.1, "unexplained")]
)
def test_the_clock_decides_only_whether_a_time_is_explained(factor, bound):
    tasks = model_of(BY_BOUND["arithmetic"])
    expected = as_predicted(tasks)

    explanation = explain(tasks, factor * expected.model_ms / 1e3)

    assert (explanation.bound, explanation.model_ms) == (bound, expected.model_ms)


def transpose(n=512):
    a, b = ti.field(ti.f32, (n, n)), ti.field(ti.f32, (n, n))

    @ti.kernel
    def step():
        for i, j in b:
            value = a[j, i]
            b[i, j] = value

    return step


def test_the_sentence_names_the_line_the_field_and_what_changed():
    plain, blocked = model_of(transpose), model_of(transpose, layout="blocked:16")
    line = transpose.__code__.co_firstlineno + 6

    assert f"`a` from L2 on line {line} " in as_predicted(plain).why.replace("L3", "L2")
    assert "jump" in as_predicted(plain).why
    assert as_predicted(blocked, plain).why.endswith("ms less in the model.")
    assert as_predicted(plain, blocked).why.endswith("ms more in the model.")


@pytest.mark.parametrize("lanes", [4, 8])
def test_gathers_and_scatters_are_counted_as_they_run(lanes):
    def setup():
        x, y, order = ti.field(ti.f32, 1024), ti.field(ti.f32, 1024), ti.field(ti.i32, 1024)
        order.from_numpy(np.arange(1024, dtype=np.int32)[::-1].copy())

        @ti.kernel
        def gather():
            for i in range(512):
                y[i] = x[order[i]]

        @ti.kernel
        def scatter():
            for i in range(256):
                y[order[i]] = x[i]

        @ti.kernel
        def copy():
            for i in x:
                y[i] = x[i]

        return lambda: (gather(), scatter(), copy(), copy())

    rows = Experiment(setup).run(lanes=lanes).set_index("kernel")

    assert rows.gathers.to_dict() == {"gather": 512 // lanes, "scatter": 256 // lanes, "copy": 0}
    assert rows.vector_ops["copy"] == 2 * 1024 // lanes and rows.shuffles["copy"] == 0


@pytest.mark.parametrize("arch", ["cpu", "cuda"])
def test_lane_use_tells_sorted_trip_counts_from_shuffled_ones(arch):
    n = 4096
    x, trips = ti.field(ti.f32, n), ti.field(ti.i32, n)

    @ti.kernel
    def iterate():
        ti.loop_config(lanes=8, vector_loop="outer")
        for i in x:
            value = 0.5
            for _ in range(trips[i]):
                value = value * value + 0.1
            x[i] = value

    def use(long):
        trips.from_numpy(np.where(long, 1000, 0).astype(np.int32))
        return counters.counts.lane_use(counters.count(iterate, arch=arch).tasks_of("iterate"))

    assert use(np.arange(n) < n // 8) == pytest.approx(1)
    assert use(np.arange(n) % 8 == 0) == pytest.approx(1 / 8, abs=0.01)


def test_streams_are_foreseen_and_jumps_are_not():
    n, line = 1 << 22, counters.machine_caches().line_bytes // 4
    x = ti.field(ti.f32, n)

    @ti.kernel
    def read(stride: int, count: int) -> float:
        total = 0.0
        for i in range(count):
            total += x[i * stride]
        return total

    def counted(stride):
        counts = counters.count(lambda: read(stride, 4096), warm=False, threads=1)
        return counts.fields.set_index("field").loc["x"]

    assert counted(line).l1_misses == 4096 and counted(line).unpredicted_misses <= 1
    assert counted(line).tlb_misses in (4096 * line // 1024, 4096 * line // 1024 + 1)
    assert counted(1024).unpredicted_misses >= 4095 and counted(1024).tlb_misses >= 4095


def test_thread_balance_follows_the_chunks():
    rows = Experiment(BY_BOUND["imbalance"]).sweep(block_dim=[32, 1])

    assert rows.thread_balance.tolist() == pytest.approx([0.5, 1], abs=0.04)


def test_other_caches_give_counts_and_no_model():
    results = Experiment(BY_BOUND["launch"], caches="toy").results

    assert results.l1_misses.notna().all() and "model_ms" not in results


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("vmovups (%rax,%r13,4), %zmm0", {"load"}),
        ("vmovups %zmm0, (%rax,%r13,4) {%k1}", {"store"}),
        ("vfmadd231ps 64(%rax), %zmm1, %zmm0", {"load", "vector", "multiply"}),
        ("vsqrtps %ymm0, %ymm1", {"vector", "divide"}),
        ("leaq (%rax,%rbx), %rcx", set()),
        ("lock xaddl %eax, (%rbx)", {"load", "store", "atomic"}),
        ("fmla v0.4s, v1.4s, v2.4s", {"vector", "multiply"}),
        ("ldr q0, [x1, x2]", {"load"}),
        ("stp q0, q1, [x1]", {"store"}),
        ("add x1, x1, #16", set()),
    ],
)
def test_instructions_need_their_units(text, units):
    assert set(Instruction(text, "", BasicBlock(0, ""), 0, 0).units) == units


def test_the_microbenchmarks_give_every_cost_and_leave_no_trace(monkeypatch):
    monkeypatch.setattr(limits, "_RUN_SECONDS", 1e-5)
    monkeypatch.setattr(limits, "_LONGEST_STREAM", 16 << 20)
    ti.init(kernel_profiler=True, debug=True)

    _, costs = limits.measure_costs(THREADS)

    assert costs.keys() == ROUND_LIMITS.alone.keys()
    may_be_free = ("write-back", "TLB miss", *["gather"] * (not host().has_mask_registers))
    assert all(cost > 0 or name.endswith(may_be_free) for name, cost in costs.items())
    assert ti.profiler.kernel_profiler_frame().empty


def test_limits_are_stored_and_those_of_a_busy_machine_are_replaced_when_it_is_quiet(monkeypatch):
    measured = []

    def measure(threads):
        measured.append(threads)
        return [{"issue": len(measured)}] * 2

    def get(*, busy):
        monkeypatch.setattr(limits, "_is_busy", lambda meanwhile: meanwhile() or busy)
        return dataclasses.astuple(_stored_or_measured("a test's machine", 1, fresh=False))[::3]

    monkeypatch.setattr(limits, "measure_costs", measure)

    assert get(busy=True) == get(busy=True) == ({"issue": 1}, True)
    assert get(busy=False) == get(busy=False) == get(busy=True) == ({"issue": 2}, False)
