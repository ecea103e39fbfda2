from types import SimpleNamespace

import numpy as np
import pytest

import labkit as ti
from labkit.exercises import check, expect
from labkit.exercises.checks import CheckError, judge


@pytest.mark.parametrize(
    ("got", "expected", "message"),
    [
        ([1.0, 2.5], [1.0, 2.0], "`y[1]` is 2.5, and should be 2. 1 of 2 values differ."),
        (np.nan, 1.0, "`y` is nan, and should be 1."),
        (10**9 + 1, 10**9, "`y` is 1000000001, and should be 1000000000."),
        (0.0, [0.0, 0.0], "`y` has the shape (), and should have (2,)."),
        (None, 1.0, "`y` has no value yet."),
        (..., 1.0, "`y` has no value yet."),
        ("1", 1, "`y` has no numbers."),
    ],
)
def test_a_wrong_result_is_described_with_its_hint(got, expected, message):
    verdict = judge(lambda test: test.equal("y", got, expected, hint="Look again."))

    assert (verdict.status, verdict.message) == ("wrong", f"{message}\nHint: Look again.")


def test_the_result_counts_before_the_budget():
    a, b, c = (ti.field(ti.f32, shape=4096) for _ in range(3))

    @ti.kernel
    def step(way: ti.template()):
        if ti.static(way == "two passes"):
            for i in a:
                b[i] = 2 * a[i]
        for i in a:
            c[i] = ti.static({"two passes": 0, "fused": 2, "cheap": 0}[way]) * a[i]
            if ti.static(way == "two passes"):
                c[i] = b[i]

    def status(way):
        def check_fusion(test):
            given = test.randomize(a)
            step(way)
            test.equal("c", c, 2 * given)
            counts = test.count(lambda: step(way), caches="64/1K:4")
            test.at_most("bytes", counts.dram_bytes / 4096, 12, hint="Fuse.")

        return judge(check_fusion).status

    assert list(map(status, ["cheap", "two passes", "fused"])) == ["wrong", "over budget", "passed"]


def test_counts_can_be_of_one_field_or_of_warps():
    a, b = ti.field(ti.i32, shape=64), ti.field(ti.i32, shape=64)

    @ti.kernel
    def copy():
        for i in a:
            b[i] = a[i] + a[0]

    def check_copy(test):
        test.equal("stores to b", test.count(copy, field="b").stores, 64)
        test.equal("stores to a", test.count(copy, field="a").stores, 0)
        test.at_least("lane use", test.count(copy, arch="cuda").lane_use, 1, hint="")
        test.count(copy, field="unused")

    assert judge(check_copy).message == "Your kernels do not use `unused`."


def test_a_step_without_a_kernel_meets_no_budget():
    assert "launches no kernel" in judge(lambda test: test.count(lambda: None)).message


def test_each_run_has_other_inputs():
    x, seen = ti.field(ti.f32, shape=4), []
    for _ in range(2):
        judge(lambda test: test.require(not seen.append(test.randomize(x)), ""))

    assert (seen[0] != seen[1]).all() and (x.to_numpy() == seen[1]).all()


def test_an_exception_is_a_verdict():
    verdict = judge(lambda test: 1 / 0)

    assert verdict.status == "error" and "ZeroDivisionError" in verdict.message


@pytest.mark.parametrize(
    "function",
    [
        lambda test: None,
        lambda test: test.at_most("misses", 0, 1, hint=""),
        lambda test: (test.require(True, ""), test.at_most("misses", None, 1, hint="")),
    ],
)
def test_a_faulty_check_raises(function):
    with pytest.raises(CheckError):
        judge(function)


def test_a_lessons_claim_only_warns(recwarn):
    expect(True)
    expect(False)

    assert [each.filename for each in recwarn] == [__file__]


def _halve(number):
    return number / 0


def test_an_error_shows_the_line_of_the_answer_and_none_of_the_check():
    def answer_is_one(test):
        test.equal("half", _halve(2), 1)

    lines = judge(answer_is_one).message.splitlines()

    assert lines == [
        "The code raised ZeroDivisionError: division by zero",
        "  in `_halve`: return number / 0",
    ]


@pytest.mark.parametrize("edit", ["answer = (", "1 / 0; answer = 2", "answer = 1"])
def test_a_check_says_if_it_may_have_seen_an_older_answer(edit, capsys, monkeypatch):
    result = pytest.importorskip("IPython.core.interactiveshell").ExecutionResult(None)
    try:
        exec(edit, {})
    except SyntaxError as error:
        result.error_before_exec = error
    except ZeroDivisionError as error:
        result.error_in_exec = error
    shell = SimpleNamespace(last_execution_result=result)
    monkeypatch.setattr("labkit.exercises.checks.running_shell", lambda: shell)

    check(lambda test: test.equal("answer", 1, 1))

    assert ("an older one" in capsys.readouterr().out) == (edit != "answer = 1")
