import pytest

import labkit as ti
from labkit.runtime import launch_log, workspace


@ti.kernel
def fill(x: ti.template()):
    for i in x:
        x[i] = i


@ti.kernel
def fill_twice(x: ti.template()):
    for i in x:
        x[i] = 2 * i


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_each_launch_is_recorded_under_its_kernels_name(backend):
    ti.init(getattr(ti, backend), kernel_profiler=True)
    x = ti.field(ti.i32, 64)
    for kernel in (fill, fill_twice, fill):
        kernel(x)

    launches = ti.profiler.kernel_profiler_frame("trace")

    assert launches.kernel.tolist() == ["fill", "fill_twice", "fill"]
    assert ti.profiler.query_kernel_profiler_info("fill").counter == 2
    assert ti.profiler.get_kernel_profiler_total_time() == pytest.approx(launches.time_ms.sum() / 1e3)


def test_the_calls_and_the_frames_agree(capsys):
    ti.init(kernel_profiler=True)
    for kernel, seconds in [("short", 0.001), ("long", 0.006), ("short", 0.003)]:
        workspace.current().launch_log.record(kernel, seconds)

    ti.profiler.print_kernel_profiler_info()
    counts = ti.profiler.kernel_profiler_frame().set_index("kernel")

    assert ti.profiler.query_kernel_profiler_info("short") == (2, 1, 3, 2)
    assert ti.profiler.query_kernel_profiler_info("absent") == (0, 0, 0, 0)
    assert list(counts.index) == ["long", "short"]
    assert counts.loc["short"].tolist() == pytest.approx([40, 2, 4, 1, 2, 3])
    assert ti.profiler.kernel_profiler_frame("trace").start_ms.tolist() == pytest.approx([0, 1, 7])
    printed = capsys.readouterr().out
    assert "60.000" in printed and printed.endswith("Total: 10.000 ms in 3 launches\n")
    with pytest.raises(ValueError, match="'count' or 'trace'"):
        ti.profiler.print_kernel_profiler_info("both")


def test_a_long_run_keeps_its_totals_and_its_latest_launches(monkeypatch, capsys):
    monkeypatch.setattr(launch_log, "MOST_RECORDS", 2)
    with workspace.using(launch_log=launch_log.LaunchLog()):
        ti.init(kernel_profiler=True)
        for _ in range(5):
            workspace.current().launch_log.record("step", 0.001)
        ti.profiler.print_kernel_profiler_info("trace")

    assert capsys.readouterr().out.endswith("5.000 ms in 5 launches; the last 2 are shown\n")


@pytest.mark.parametrize(
    "clear", [ti.profiler.clear_kernel_profiler_info, lambda: ti.init(kernel_profiler=True)]
)
def test_clearing_and_init_forget_the_launches(clear):
    ti.init(kernel_profiler=True)
    fill(ti.field(ti.i32, 4))

    clear()

    assert ti.profiler.get_kernel_profiler_total_time() == 0 and ti.profiler.kernel_profiler_frame().empty


def test_a_profiler_that_is_off_records_nothing_and_says_so():
    ti.init()
    fill(ti.field(ti.i32, 4))

    with pytest.warns(UserWarning, match="kernel_profiler=True"):
        assert ti.profiler.query_kernel_profiler_info("fill").counter == 0


def test_a_program_that_asks_for_cupti_runs_and_is_told_where_counters_are():
    metrics = ti.profiler.get_predefined_cupti_metrics("global_access")

    with (
        pytest.warns(UserWarning, match="counters.count"),
        ti.profiler.collect_kernel_profiler_metrics(metrics),
    ):
        assert not ti.profiler.set_kernel_profiler_toolkit("cupti")


def test_the_scoped_and_memory_profilers_list_compilations_and_trees(capsys):
    x = ti.field(ti.f64, 512, name="weights")

    @ti.kernel
    def touch():
        x[0] = 1

    ti.profiler.clear_scoped_profiler_info()
    touch()
    touch()
    ti.profiler.print_scoped_profiler_info()
    ti.profiler.print_memory_profiler_info()
    printed = capsys.readouterr().out
    assert printed.count("to compile") == printed.count("to compile touch") == 1
    assert "4,096 bytes: weights f64[512]" in printed
