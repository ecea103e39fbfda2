"""A step that cannot be timed in the usual way says how it was."""

import itertools

import pytest

import labkit as ti
from labkit.profiling import Experiment


@ti.kernel
def copy(source: ti.template(), target: ti.template()):
    for i in source:
        target[i] = source[i] + 1


def step_of(kind):
    x, y, once, turns = ti.field(int, 2), ti.field(int, 2), iter([0]), itertools.cycle([1, 2])

    def checking():
        assert not y[0], "done"
        copy(x, y)

    return {
        "usual": lambda: copy(x, y),
        "raises": lambda: (next(once), copy(x, y)),
        "runs dry": lambda: [copy(x, y) for _ in once],
        "skips": lambda: y[0] or copy(x, y),
        "checks": checking,
        "alternates": lambda: [copy(y, y) for _ in range(next(turns))],
    }[kind]


@pytest.mark.parametrize(
    ("kind", "note"),
    [
        ("raises", "^set up again for each sample, .* a repeat of the step raises StopIteration$"),
        ("runs dry", "^set up again for each sample, .* does not launch `copy`$"),
        ("skips", "^its fields are restored between samples, .* launches other kernels$"),
        ("checks", "^its fields are restored between samples, .* raises AssertionError: done"),
        ("alternates", "^the launches differ from sample to sample$"),
    ],
)
def test_the_row_says_how_it_was_timed(kind, note):
    lab = Experiment(lambda: step_of(kind), counters="off")
    lab.run(block_dim=1)
    assert lab.results.timing_note.str.contains(note).tolist() == [True, True]
    assert lab.results.matches.all() and lab.results.time_ms.notna().all()


def test_the_usual_way_needs_no_note_unless_the_reference_has_one():
    assert "timing_note" not in Experiment(lambda: step_of("usual"), counters="off").results
    lab = Experiment(lambda kind="raises": step_of(kind), counters="off")
    assert lab.run(kind="usual").timing_note[0].startswith("the reference: set up again")
