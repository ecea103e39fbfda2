import sys

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.cpu.llvm import machine_code
from labkit.compiler.cpu.llvm.annotations import with_line_table
from labkit.compiler.cpu.llvm.instructions import read_line_table
from labkit.compiler.options import Options
from labkit.compiler.recipes import Recipe
from labkit.compiler.schedule.cpu_target import host
from labkit.profiling import Experiment
from labkit.profiling.counters import CountersUnavailableError
from labkit.profiling.times import profiler, sampler
from labkit.runtime.cpu.tracer import compile_traced, traced_code
from labkit.runtime.launch_hook import LaunchHook, observing
from tests.compiler.stages import Launch
from tests.compiler.targets import AARCH64

HEAVY = "value = ti.sin(ti.exp(ti.cos(value))) ** 1.5"


@ti.func
def heavy(value):
    value = ti.sin(ti.exp(ti.cos(value))) ** 1.5
    return value


def setup():
    x, y = ti.field(ti.f32, 1 << 14), ti.field(ti.f32, 1 << 14)

    @ti.kernel
    def two_loops():
        for i in x:
            value = x[i] + 0.5
            for _ in range(8):
                value = heavy(value) * 0.5
            y[i] = value
        for j in y:
            y[j] += 1

    return lambda: (two_loops(), two_loops())


@pytest.fixture
def can_sample():
    try:
        with sampler.sampling([0], 100):
            pass
    except CountersUnavailableError as error:
        pytest.skip(str(error))


def test_the_heavy_line_has_most_samples_and_the_rows_add_up_to_the_step(can_sample):
    lab = Experiment(setup, counters="off")
    lines, loops = lab.line_times, lab.loop_times
    top = lines.loc[lines[lines.kernel.notna()].share.idxmax()]

    assert (top.kernel, top.code, top.time_source) == ("two_loops", HEAVY, "sampled")
    assert (top.file, top.line) == (__file__, setup.__code__.co_firstlineno - 4)
    assert loops.code.tolist() == ["for i in x:", "for j in y:", "(Python)"]
    assert set(loops.time_source) == {"timed"}
    for frame in (lines, loops):
        assert frame.share.sum() == pytest.approx(1)
        assert frame[frame.kernel.notna()].time_ms.sum() == pytest.approx(2 * lab.results.time_ms[0])


@pytest.mark.parametrize("counters", ["off", "simulated"])
def test_without_sampling_loops_are_timed_and_lines_are_modelled(counters, monkeypatch):
    monkeypatch.setattr(sampler, "open_event", lambda *_: None)
    lab = Experiment(setup, counters=counters)
    lines = lab.line_times.set_index("code")
    first_loop = lab.loop_times.iloc[0]

    assert lines.time_source[HEAVY] == "modelled" and first_loop.time_source == "timed"
    assert lines.time_ms[HEAVY] / first_loop.time_ms > 0.9


def test_on_cuda_loops_and_lines_are_modelled(cuda):
    lab = Experiment(setup)
    lines = lab.line_times.dropna(subset="kernel").set_index("code")

    assert set(lines.time_source) == {"modelled"} and lines.time_ms[HEAVY] > 0.9 * lines.time_ms.sum()
    assert lab.loop_times.time_source.tolist() == ["modelled", "modelled", "timed"]
    assert lab.results.lane_use[0] == 1 and "model_ms" not in lab.results


def test_a_failed_row_has_no_lines_and_a_step_without_kernels_has_only_python():
    def python_only(divisor=1):
        return lambda: 1 / divisor

    lab = Experiment(python_only)
    lab.run(divisor=0)

    assert lab.line_times[["divisor", "code", "share"]].values.tolist() == [[1, "(Python)", 1]]


@pytest.mark.skipif(sys.platform != "linux", reason="line tables serve samples, which only Linux takes")
def test_a_line_table_changes_no_byte_of_the_code_and_has_a_row_for_each_instruction():
    grid, points = ti.field(ti.f32), ti.Vector.field(2, ti.f32, 500)
    ti.root.pointer(ti.ij, 8).dense(ti.ij, 8).place(grid)
    points.from_numpy(np.random.default_rng(0).random((500, 2), np.float32))
    programs = []

    @ti.kernel
    def scatter_and_sum() -> ti.f16:
        for p in points:
            grid[int(points[p] * 60)] += heavy(points[p].x)
        total = 0.0
        for i, j in grid:
            total += grid[i + 1, j]
        print(total)
        return total

    class Collect(LaunchHook):
        def launched(self, program, seconds):
            programs.append(program)

    with observing(Collect()):
        scatter_and_sum()
    code = traced_code(programs[0], "blocks").code_map
    table = read_line_table(machine_code.object_code(with_line_table(code.text), host()))

    assert table.code == read_line_table(programs[0].executable.object_code).code
    assert table.starts[0] == 0 and table.starts == sorted(table.starts)
    assert len(table.starts) == code.instructions[-1].row + 2  # The last row ends the code.


def test_a_line_table_changes_no_byte_of_arms_code():
    x = ti.field(ti.f32, 64)

    @ti.kernel
    def total() -> float:
        result = 0.0
        for i in x:
            result += x[i]
        return result

    text = compile_traced(Recipe(Launch(total).program.kernel, Options(2), AARCH64), "blocks").code_map.text
    plain, annotated = (machine_code.object_code(each, AARCH64) for each in (text, with_line_table(text)))
    assert read_line_table(plain).code == read_line_table(annotated).code


def test_tasks_are_timed_only_while_a_profiler_runs():
    step, watching = setup(), profiler.Profiler(1)

    class Note(LaunchHook):
        def launch(self, launch):
            return watching.launch(launch)

    with observing(Note()):
        step()
        assert [task.seconds for task in watching.profile().tasks.values()] == [0, 0]
        with watching.running():
            step()
        timed = [task.seconds for task in watching.profile().tasks.values()]
        step()

    assert min(timed) > 0 and [task.seconds for task in watching.profile().tasks.values()] == timed
