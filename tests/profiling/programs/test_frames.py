"""A recorded frame must do what the program would have done next."""

import numpy as np
import pytest

from labkit.profiling.programs import calls
from labkit.profiling.programs.frame_experiment import FrameExperiment
from labkit.profiling.programs.running import run_program
from labkit.profiling.sandbox.isolation import no_printing


def frame_of(path, frames=None):
    run = run_program(path, [], frames, None)
    assert run.error is None
    return run.frame


def repeated(frame, name):
    with frame.entered():
        frame.step()
    return frame.fields[name].to_numpy()


def test_repeating_a_frame_gives_the_next_one(write):
    path = write()
    frame = frame_of(path, 5)

    assert frame.description == "frame 4, with 6 launches"
    assert frame.fields.keys() == {"plate.u", "plate.flux", "source"}
    np.testing.assert_array_equal(repeated(frame, "plate.u"), frame_of(path, 6).fields["plate.u"].to_numpy())


def test_only_a_long_frame_is_cut_down_and_only_to_most_of_its_time(write):
    frame = frame_of(write(after_each_frame="plate.start()"), 2)

    assert frame.shortened({"spread": 1e-6, "advance": 1e-6}) is frame
    assert frame.shortened({"spread": 1, "advance": 1, "start": 0.1}).launches == {"spread": 1, "advance": 1}
    assert frame.shortened({"spread": 1, "advance": 1, "start": 5}) is frame


@pytest.mark.parametrize("steps", [4, 40])
def test_without_a_gui_the_step_is_one_pass_of_the_main_loop(steps, write, monkeypatch):
    monkeypatch.setattr(calls, "MOST_CALLS", 30)
    source = """
        import heat
        plate = heat.Plate()
        plate.start()
        for i in range(5):
            plate.u[i % 32, 0] = [1, 2, 3]
        for _ in range({}):
            plate.step()
    """
    frame = frame_of(write(source.format(steps)))
    following = frame_of(write(source.format(steps + 1))).fields["plate.u"].to_numpy()

    assert frame.description == "one pass of the main loop of frame 1, with 2 launches"
    np.testing.assert_array_equal(repeated(frame, "plate.u"), following)


def test_a_program_that_is_stopped_inside_its_loop_goes_on_from_there(write):
    frame = frame_of(write(), 2).main_loop({"spread": 1, "advance": 1}, next_kernel="advance")

    assert [call.kernels for call in frame.calls] == [["advance"], [], ["spread"]]


def test_tapes_structs_arrays_and_sparse_trees(write):
    path = write("""
        import numpy as np
        import taichi as ti

        x = ti.field(ti.f32, 8, needs_grad=True)
        loss = ti.field(ti.f32, (), needs_grad=True)
        balls = ti.Struct.field({"x": ti.f32, "v": ti.f32}, shape=8)
        marks = ti.field(ti.i32)
        ti.root.pointer(ti.i, 8).place(marks)
        targets = np.arange(8, dtype=np.float32)

        @ti.kernel
        def energy():
            for i in x:
                loss[None] += (x[i] - i) ** 2

        @ti.kernel
        def descend(a: ti.types.ndarray()):
            for i in x:
                marks[i] += 1
                x[i] -= 0.1 * x.grad[i]
                balls[i].x += x[i] * marks[i] + a[i]

        gui = ti.GUI("descent", 8)
        while True:
            with ti.ad.Tape(loss):
                energy()
            ti.deactivate_all_snodes()
            descend(targets)
            gui.show()
    """)
    frame = frame_of(path, 2)

    assert {"x", "x.grad", "balls.x", "marks", "targets"} <= frame.data.keys()
    np.testing.assert_array_equal(repeated(frame, "balls.x"), frame_of(path, 3).fields["balls.x"].to_numpy())
    results = FrameExperiment(frame, no_printing, {}).run(layout="balls=soa", block_dim=2)
    assert results.error.isna().all() and results.matches.all()


def test_a_result_that_rounding_alters_is_not_compared(write):
    path = write("""
        import taichi as ti

        ti.init(cpu_max_num_threads=2)
        n = 1 << 16
        x, total, last_bits = ti.field(ti.f32, n), ti.field(ti.f64, ()), ti.field(ti.i64, ())

        @ti.kernel
        def step():
            total[None] = 0
            for i in x:
                x[i] += i
                total[None] += ti.sqrt(ti.cast(i, ti.f64) + 0.1) * (1 - i % 2 * 2)
            last_bits[None] = ti.bit_cast(total[None], ti.i64)

        step()
        step()
    """)
    lab = FrameExperiment(frame_of(path), no_printing, {})
    strict = FrameExperiment(frame_of(path), no_printing, {}, outputs=["last_bits"])

    assert "last_bits" in lab.unstable and "x" not in lab.unstable
    assert lab.run(lanes=1).matches.all() and not strict.run(lanes=1).matches.any()
