"""The lab accounts for what happens inside a real function."""

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.counters import count

N = 256


def recursive_sum():
    x, y = ti.field(ti.f32, N), ti.field(ti.f32, N)
    x.fill(1)

    @ti.real_func
    def add_up(i: int, depth: int) -> float:
        if depth == 0:
            return 0
        return add_up(i, depth - 1) + ti.sqrt(x[(i + depth) % N])

    @ti.kernel
    def step():
        for i in y:
            y[i] = add_up(i, i % 4)

    return step


def test_counts_go_to_the_fields_and_lines_of_a_function():
    counts = count(recursive_sum(), caches="64/2K:4,16K:8", threads=1)

    assert counts.fields.set_index("field").loads.to_dict() == {"x": N * 3 // 2, "y": 0}
    assert counts.lines.set_index("code").loads.idxmax().startswith("return add_up")


def test_the_model_and_the_line_times_reach_into_a_function():
    lab = Experiment(recursive_sum)
    lab.run()

    assert lab.measurements[-1].counter_error is None
    (task,) = lab.measurements[-1].model.values()
    assert any("add_up(i, depth - 1)" in line.code for line in task.line_seconds() if line)
    assert lab.line_times.code.str.contains("depth - 1").any()


def test_a_warp_makes_one_request_for_each_level_of_a_recursion():
    x = count(recursive_sum(), arch="cuda", source="simulated").fields.set_index("field").loc["x"]

    assert (x.loads, x.requests) == (N * 3 // 2, 3 * N // 32)
