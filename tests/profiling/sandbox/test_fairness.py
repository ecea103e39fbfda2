"""Every run starts from the same inputs, and no repeat leaves a trace."""

import argparse
import collections
import ctypes
import io
import mmap
import queue
import random
import types
from array import array as typed_array
from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.sandbox import reachability
from labkit.profiling.sandbox.snapshot import Part, Snapshot, Tree
from labkit.runtime import workspace


@ti.kernel
def increment(x: ti.template()):
    for i in x:
        x[i] += 1


@ti.kernel
def copy(source: ti.template(), target: ti.template()):
    for i in source:
        target[i] = source[i]


def fair(lab):
    lab.sweep(threads=[3, 4])
    assert lab.results.error.dropna().tolist() == []
    return lab.results.matches.all()


def test_an_outer_field_keeps_the_effect_of_one_run_and_later_edits():
    outer = ti.field(ti.i32, shape=2)

    def setup():
        increment(outer)
        return lambda: increment(outer)

    lab = Experiment(setup)
    assert lab.run(block_dim=1).matches[0]
    assert outer[0] == 2
    outer[0] = 50
    assert fair(lab)
    assert outer.to_numpy().tolist() == [50, 2]


def test_inputs_are_those_of_the_first_run_whatever_changes_later():
    source, array, numbers, factor = ti.field(ti.i32, shape=2), np.array([1, 1]), [1], 1
    source.fill(1)
    seen = Mock()

    def setup():
        x = ti.field(ti.i32, shape=2)
        copy(source, x)
        seen(x[0], array[0], tuple(numbers), factor)
        return lambda: increment(x)

    lab = Experiment(setup)
    source[0], array[0], numbers[0], factor = 2, 2, 2, 2
    assert fair(lab)

    assert {call.args for call in seen.call_args_list} == {(1, 1, (1,), 1)}
    assert (source[0], array[0], numbers, factor) == (2, 2, [2], 2)


def test_every_source_of_random_numbers_repeats_and_moves_on_once():
    generator, legacy, python = np.random.default_rng(1), np.random.RandomState(1), random.Random(1)
    seen = Mock()

    def setup():
        @ti.kernel
        def draw() -> ti.f32:
            return ti.random()

        def step():
            outer = generator.random(), legacy.rand(), python.random()
            seen(draw(), random.random(), np.random.rand(), np.random.default_rng().random(), *outer)

        return step

    lab = Experiment(setup)
    states = workspace.current().random.get_state(), random.getstate(), generator.bit_generator.state
    with pytest.warns(UserWarning, match="no parallel loop"):
        assert fair(lab)

    assert seen.call_count > 10 and len({call.args for call in seen.call_args_list}) == 1
    assert (
        workspace.current().random.get_state(),
        random.getstate(),
        generator.bit_generator.state,
    ) == states
    assert np.random.default_rng().random() != seen.call_args.args[3]


@dataclass(slots=True)
class Clock:
    ticks: int = 0


def test_python_objects_change_once():
    @ti.data_oriented
    class Solver:
        made = 0

        def __init__(self):
            self.x, self.time = ti.field(ti.i32, shape=2), 0

        @ti.kernel
        def advance(self):
            for i in self.x:
                self.x[i] += self.time

    solver, clock, log, queue = Solver(), Clock(), {"steps": []}, collections.deque([1, 2])
    array, frame, vector = np.zeros(2), pd.DataFrame({"a": [1]}), ti.Vector([0, 0])

    def step():
        solver.time += queue.popleft()
        Solver.made += 1
        clock.ticks += 1
        log["steps"].append(solver.time)
        log[len(log)] = None
        array[1:] += 1
        frame["a"] *= 2
        vector[0] += 1
        solver.advance()

    assert fair(Experiment(lambda: step))
    assert (solver.time, solver.x[0], Solver.made, clock.ticks, list(queue)) == (1, 1, 1, 1, [2])
    assert (log, array[1], frame.a[0], vector[0]) == ({"steps": [1], 1: None}, 1, 2, 1)


def test_an_array_that_a_kernel_writes_changes_once():
    @ti.kernel
    def add(a: ti.types.ndarray()):
        for i in range(a.shape[0]):
            a[i] += 1

    whole = np.zeros(4, np.int32)
    assert fair(Experiment(lambda: lambda: (add(whole[1:]), add(whole[:3]))))
    assert whole.tolist() == [1, 2, 2, 1]


def test_a_step_that_would_fail_when_repeated_is_measured():
    def setup():
        cursor, out = ti.field(ti.i32, shape=()), ti.field(ti.i32, shape=4)

        @ti.kernel
        def append():
            for _ in range(4):
                out[ti.atomic_add(cursor[None], 1)] = 1

        return append

    assert fair(Experiment(setup))


@pytest.mark.parametrize("fails", [False, True])
def test_a_step_that_python_would_skip_when_repeated_is_measured_whole(fails):
    def setup():
        ones, done = ti.field(ti.i32, shape=2), ti.field(ti.i32, shape=2)
        ones.fill(1)

        def step():
            assert not (fails and done[0])
            if not done[0]:
                copy(ones, done)

        return step

    lab = Experiment(setup)
    assert fair(lab)
    for measurement in lab.measurements:
        assert measurement.kernels[0].time.high <= measurement.step.high  # No sample lacks the launch.


@pytest.mark.parametrize("layout", ["soa", "aos"])
def test_fields_are_restored_between_samples_only_if_the_step_reads_what_it_writes(monkeypatch, layout):
    def restores_per_step(kernel):
        steps, restores = Mock(), Mock(side_effect=Tree.write)

        def setup():
            x, y = ti.field(ti.i32, shape=2), ti.field(ti.i32, shape=2)
            x.fill(1)
            return lambda: (steps(), copy(x, y) if kernel is copy else increment(y))

        lab = Experiment(setup, counters="off")
        with monkeypatch.context() as patch:
            patch.setattr(Tree, "write", lambda *arguments: restores(*arguments))
            lab.run(layout=layout)
        return restores.call_count, steps.call_count

    assert restores_per_step(copy)[0] <= 15  # Once for each round of each of three trials.
    restores, steps = restores_per_step(increment)
    assert restores == steps - 4  # All but the first run, and the first step of each trial.


def test_a_step_may_make_its_own_fields():
    def setup():
        def step():
            temporary = ti.field(ti.i32, shape=2)
            increment(temporary)

        return step

    assert fair(Experiment(setup))


def test_it_prints_once(capsys):
    def setup():
        @ti.kernel
        def speak():
            for _ in range(1):
                print("kernel")

        print("set-up")
        return speak

    assert fair(Experiment(setup))
    assert capsys.readouterr().out == "set-up\nkernel\n"


def test_an_interrupt_keeps_the_finished_rows_and_restores_the_state():
    outer = ti.field(ti.i32, shape=2)

    def setup(stop=False):
        def step():
            increment(outer)
            if stop:
                raise KeyboardInterrupt

        return step

    lab = Experiment(setup)
    with pytest.raises(KeyboardInterrupt):
        lab.sweep(stop=[False, True], block_dim=[1, 2])

    assert len(lab.results) == 3 and outer[0] == 1
    assert lab.run(block_dim=3).matches[0]


def test_an_interrupt_cannot_cut_a_restore_short():
    parts = [Mock(Part, key=key) for key in range(3)]
    parts[1].write.side_effect = [KeyboardInterrupt, None]
    with pytest.raises(KeyboardInterrupt):
        Snapshot(parts).restore()
    assert all(part.write.called for part in parts)


@pytest.mark.filterwarnings("ignore:no counters")
def test_a_step_that_uses_up_an_iterator_gets_a_new_set_up_for_each_sample():
    def setup():
        fields = iter([ti.field(ti.i32, shape=2)])
        return lambda: increment(next(fields))

    assert fair(Experiment(setup))


def test_the_state_of_the_users_own_module_changes_once():
    module = types.ModuleType("simulation")
    module.x, module.time = ti.field(ti.i32, shape=2), 0

    def setup(times=1):
        def step():
            module.time += 1
            for _ in range(times):
                increment(module.x)

        return step

    lab = Experiment(setup)
    assert fair(lab) and not lab.run(times=2).matches[0]
    assert (module.time, module.x[0]) == (1, 1)


class Settings(dict):
    frame = 0


class Log(list):
    frame = 0

    @classmethod
    def count_class(cls):
        class_counts[0] += 1


class_counts = [0]


def test_buffers_subclasses_and_the_standard_containers_change_once(tmp_path):
    def counter():
        counter.calls += 1

    counter.calls, class_counts[0] = 0, 0
    settings, log, options, table = Settings(), Log(), argparse.Namespace(n=0), collections.UserDict(n=0)
    mapped = np.memmap(tmp_path / "file", np.int32, "w+", shape=1)
    masked, matrix = np.ma.array([0, 0], mask=[False, True]), scipy.sparse.csr_array([[1]])
    cells = [typed_array("i", [0]), mapped, (ctypes.c_int * 1)(), memoryview(bytearray(1)), mmap.mmap(-1, 1)]
    boxed, grown, text, waiting = np.array([{"n": 0}]), typed_array("d"), io.StringIO(), queue.Queue()
    x = ti.field(int, 4)

    def step():
        increment(x)
        for each in cells:
            each[0] += 1
        settings.frame += 1
        log.frame += 1
        log.count_class()
        options.n += 1
        table["n"] += 1
        boxed[0]["n"] += 1
        masked.mask = ~masked.mask
        matrix.data += 1
        counter()
        grown.append(1)
        text.write("a")
        waiting.put(1)

    assert fair(Experiment(lambda: step, counters="off"))
    assert [each[0] for each in cells] == [1] * 5 and np.fromfile(tmp_path / "file", np.int32) == 1
    assert (settings.frame, log.frame, class_counts[0], options.n, table["n"], boxed[0]["n"]) == (1,) * 6
    assert (counter.calls, len(grown), text.getvalue(), waiting.qsize()) == (1, 1, "a", 1)
    assert masked.mask.tolist() == [True, False] and matrix[0, 0] == 2


def test_a_mapped_file_that_is_too_large_to_save_is_read_but_never_written(tmp_path, monkeypatch):
    monkeypatch.setattr(reachability, "_fits_in_memory", lambda _: False)
    mapped, x = np.memmap(tmp_path / "file", np.int32, "w+", shape=1), ti.field(int, 4)

    def setup(writes=False):
        def step():
            increment(x)
            if writes or mapped[0]:
                mapped[0] += 1

        return step

    lab = Experiment(setup, counters="off")
    assert fair(lab) and "read-only" in lab.run(writes=True).error[0]
    assert mapped[0] == 0 and mapped.flags.writeable


def test_kernels_and_classes_without_a_module_are_followed(run_cell):
    names = run_cell("""
        x, y = ti.field(int, 4), ti.field(int, 4)

        class Holder:
            __module__ = None

        holder = Holder()
        holder.y = y

        @ti.kernel
        def bump():
            for i in x:
                x[i] += holder.y[i] + 1
    """)
    names["bump"]()

    assert names["bump"].function.__module__ is None
    assert set(reachability.reach(names["bump"]).fields) == {"x", "holder.y"}
