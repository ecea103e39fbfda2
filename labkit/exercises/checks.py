"""`check`, which tests a student's answer: first its result, and then a budget."""

import contextlib
import itertools
import linecache
import numbers
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from labkit.base.ipython import running_shell
from labkit.profiling.counters.counts import lane_use
from labkit.profiling.counters.geometry import TYPICAL, Caches
from labkit.profiling.counters.replay import replaying
from labkit.profiling.counters.sources import Method, knob_values

METADATA_KEY = "labkit_check"
"""Where a displayed verdict keeps its data, for the grader."""

_CALLS_SHOWN = 3

# A check that is run again gets new inputs, so an old result cannot pass. A run from the top is repeatable.
_seeds = itertools.count()


@dataclass(frozen=True, repr=False)
class Verdict:
    """`status` is `passed`, `wrong`, `over budget` or `error`."""

    status: str
    message: str

    def __repr__(self) -> str:
        return f"{'✓ Passed' if self.status == 'passed' else '✗ Not yet'}. {self.message}"

    def _repr_mimebundle_(self, **_: object) -> tuple[dict[str, str], dict[str, Any]]:
        return {"text/plain": repr(self)}, {METADATA_KEY: asdict(self)}


class CheckError(Exception):
    """A mistake in a check, and not in the answer."""


class _Failure(Exception):
    """Ends a check. Its argument is the verdict."""


class Test:
    """What a check's function receives. The first of its tests that fails ends the check."""

    __test__ = False  # For pytest.

    def __init__(self) -> None:
        self.rng = np.random.default_rng(next(_seeds))
        self._has_result = False
        self._budgets: list[str] = []

    def randomize(self, field: Any, low: float = 0, high: float | None = None) -> Any:
        """Fill a field with random numbers from `low` up to `high`, and return what it then holds.

        `high` is 1 for floats, and 100 for integers.
        """
        old = field.to_numpy()
        if old.dtype.kind == "f":
            new = self.rng.uniform(low, 1 if high is None else high, old.shape)
        else:
            new = self.rng.integers(int(low), int(100 if high is None else high), old.shape)
        field.from_numpy(new.astype(old.dtype))
        return field.to_numpy()

    def equal(
        self, name: str, got: Any, expected: Any, *, rtol: float = 1e-4, atol: float = 1e-6, hint: str = ""
    ) -> None:
        """Compare a field, an array or a number with the right result. Integers must be equal."""
        self._has_result = True
        got, expected = _as_array(got), _as_array(expected)
        if got.dtype.kind not in "biuf":
            found = "no value yet" if got.shape == () and got.item() in (None, ...) else "no numbers"
            _fail("wrong", f"`{name}` has {found}.", hint)
        if got.shape != expected.shape:
            _fail("wrong", f"`{name}` has the shape {got.shape}, and should have {expected.shape}.", hint)
        differs = ~np.isclose(got, expected, rtol, atol) if expected.dtype.kind == "f" else got != expected
        if differs.any():
            at = tuple(map(int, np.argwhere(differs)[0]))
            spread = f" {differs.sum():,} of {differs.size:,} values differ." if at else ""
            found, right = (
                f"{it[at]:.7g}" if it.dtype.kind == "f" else str(it[at]) for it in (got, expected)
            )
            problem = f"`{name}{list(at) or ''}` is {found}, and should be {right}.{spread}"
            _fail("wrong", problem, hint)

    def require(self, condition: object, problem: str, *, hint: str = "") -> None:
        """Test the result in any other way. `problem` is the sentence for a false `condition`."""
        self._has_result = True
        if not condition:
            _fail("wrong", problem, hint)

    def count(
        self,
        step: Callable[[], object],
        *,
        caches: Caches | str = TYPICAL,
        arch: str = "cpu",
        threads: int = 1,
        warm: bool = True,
        field: str | None = None,
    ) -> "pd.Series[Any]":
        """The simulated counts of `step()`, or of its accesses to one field.

        The CPU's are for scalar code, because the order of accesses depends on the width of a vector.
        """
        knobs = knob_values(arch=arch, threads=threads, without="vectorize" if arch == "cpu" else None)
        with replaying(step, knobs) as replay:
            counts = Method.checked("simulated", caches, warm).count(replay, lambda *_: None)
        if not counts.launches:
            _fail("wrong", "Your code launches no kernel, so there is nothing to count.", "")
        if field is not None:
            if not (counts := counts.of_field(field)).tallies:
                _fail("wrong", f"Your kernels do not use `{field}`.", "")
            return counts.step
        tasks = list(counts.tasks.values())
        more: dict[Any, Any] = {
            "launches": sum(counts.launches.values()),
            "flops": sum(task.flops for task in tasks),
        }
        return pd.Series(counts.step.to_dict() | more | {"lane_use": lane_use(tasks)}, dtype="object")

    def at_most(self, unit: str, value: float, budget: float, *, hint: str) -> None:
        """A budget, as in `at_most("misses", counts.l1_misses, 256, hint=...)`."""
        self._budget(unit, value, f"at most {_show(budget)}", lambda: value <= budget, hint)

    def at_least(self, unit: str, value: float, goal: float, *, hint: str) -> None:
        """A budget for a count of which more is better."""
        self._budget(unit, value, f"at least {_show(goal)}", lambda: value >= goal, hint)

    def _budget(self, unit: str, value: float, limit: str, is_met: Callable[[], bool], hint: str) -> None:
        if not self._has_result:
            raise CheckError("test the result with `equal` or `require` before a budget")
        if not isinstance(value, numbers.Real):
            raise CheckError(f"the count of {unit} is {value!r}, and not a number")
        sentence = f"{unit[:1].upper()}{unit[1:]}: {_show(value)}, and the budget is {limit}."
        if not is_met():
            _fail("over budget", f"The result is right, but it costs too much. {sentence}", hint)
        self._budgets.append(sentence)

    def _passed(self) -> Verdict:
        if not self._has_result:
            raise CheckError("the check tests no result; call `equal` or `require`")
        return Verdict("passed", " ".join(["The result is right.", *self._budgets]))


def judge(function: Callable[[Test], object]) -> Verdict:
    """Run a check's function. An exception from the student's code is a verdict too."""
    test = Test()
    try:
        function(test)
    except _Failure as failure:
        verdict: Verdict = failure.args[0]
        return verdict
    except CheckError:
        raise
    except Exception as error:
        hint = "\nHint: run the cells above this one first." * isinstance(error, NameError)
        calls = _calls_in_answer(error, function)
        return Verdict("error", f"The code raised {type(error).__name__}: {error}{calls}{hint}")
    return test._passed()


def _calls_in_answer(error: Exception, function: Callable[[Test], object]) -> str:
    """The innermost lines of the notebook's own functions that led to an error, in place of a traceback."""
    names, lines = getattr(function, "__globals__", None), {}
    for frame, number in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if frame.f_globals is names and not code.co_qualname.startswith(function.__qualname__):
            lines[code.co_name] = linecache.getline(code.co_filename, number).strip()
    return "".join(f"\n  in `{name}`: {line}" for name, line in list(lines.items())[-_CALLS_SHOWN:])


def check(function: Callable[[Test], object]) -> Verdict:
    """A decorator that runs a check at once, and shows its verdict. A wrong answer does not raise."""
    verdict = judge(function)
    show: Callable[[Verdict], object] = print
    with contextlib.suppress(ImportError):
        from IPython.display import display as show
    show(verdict)
    if error := _error_of_last_cell():
        print(
            f"The cell that you ran before this check raised {type(error).__name__}. If that was your "
            "answer, the check may have seen an older one: mend the cell, and run both again."
        )
    return verdict


def _error_of_last_cell() -> BaseException | None:
    """A cell that raises leaves the notebook's earlier definitions in place."""
    result = getattr(running_shell(), "last_execution_result", None)
    return (result.error_before_exec or result.error_in_exec) if result else None


def _fail(status: str, problem: str, hint: str) -> NoReturn:
    raise _Failure(Verdict(status, f"{problem}\nHint: {hint}" if hint else problem))


def _as_array(value: Any) -> Any:
    return np.asarray(value.to_numpy() if hasattr(value, "to_numpy") else value)


def _show(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
