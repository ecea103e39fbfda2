"""What a source of counters gives for one step, and its frames by kernel, field and line."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import pandas as pd

from labkit.base.span import Span, shown_file
from labkit.compiler.passes.trace import AccessKind

ACCESSES = ("loads", "stores", "atomics")
COMMON = (*ACCESSES, "l1_misses", "l2_misses", "llc_misses", "dram_bytes", "line_use")
"""The columns that every frame has."""
PARTICULAR = (
    *("tlb_misses", "unpredicted_misses", "invalidations", "requests", "sectors", "atomic_conflicts"),
    *("shared_requests", "bank_conflicts"),
    *(f"hardware_{name}" for name in ("loads", "stores", "l1_misses", "llc_misses")),
)
"""The columns that a frame has only if its source gives them."""

BY_FIELD = ("kernel", "field")
BY_LINE = ("kernel", "file", "line", "code")


class CountersUnavailableError(RuntimeError):
    """A source of counters cannot be used here. The message says why."""


class Origin(NamedTuple):
    """What a count is charged to. Hardware knows the kernel only."""

    kernel: str
    field: str | None = None
    file: str | None = None
    line: int | None = None
    code: str | None = None


class Traffic(NamedTuple):
    """What one kind of access from one origin does in the cache model. Each tuple has a count for each level.

    `unpredicted` are the misses that no stream foresaw, and the `irregular` ones of those repeat no recent
    stride either. `write_backs` are the changed lines that leave.
    """

    origin: Origin
    kind: AccessKind
    accesses: int
    tlb_misses: int
    invalidations: int
    misses: tuple[int, ...]
    unpredicted: tuple[int, ...]
    irregular: tuple[int, ...]
    write_backs: tuple[int, ...]


class TaskKey(NamedTuple):
    """A task of a step. Programs are numbered in the order of their first launches."""

    kernel: str
    program: int
    task: int


@dataclass
class TaskCounts:
    """A task's simulated counts over the step. The rest are by line, in ops of scalar code times lanes."""

    span: Span | None = None
    traffic: list[Traffic] = field(default_factory=list)
    flops: int = 0
    active_work: Counter[Span | None] = field(default_factory=Counter)
    issued_work: Counter[Span | None] = field(default_factory=Counter)
    """With the work of idle lanes."""


def lane_use(tasks: Sequence[TaskCounts]) -> float | None:
    issued = sum(task.issued_work.total() for task in tasks)
    return sum(task.active_work.total() for task in tasks) / issued if issued else None


@dataclass(frozen=True, repr=False)
class Counts:
    """The counters of one step. `kernels`, `fields` and `lines` are frames of counts per launch.

    `tallies` are for the whole step, with `fetched_bytes` and `used_bytes` in place of `line_use`. What
    they lack, the source cannot give.
    """

    source: Literal["hardware", "simulated"]
    method: str
    launches: Mapping[str, int]
    tallies: Mapping[Origin, Mapping[str, float]] = field(repr=False)
    tasks: Mapping[TaskKey, TaskCounts] = field(default_factory=dict)

    def tasks_of(self, kernel: str) -> list[TaskCounts]:
        return [task for key, task in self.tasks.items() if key.kernel == kernel]

    def of_field(self, name: str) -> "Counts":
        """Only the tallies that are charged to one field."""
        return replace(self, tallies={key: each for key, each in self.tallies.items() if key.field == name})

    @property
    def kernels(self) -> pd.DataFrame:
        return self._frame(("kernel",))

    @property
    def fields(self) -> pd.DataFrame:
        return self._frame(BY_FIELD)

    @property
    def lines(self) -> pd.DataFrame:
        return self._frame(BY_LINE)

    @property
    def step(self) -> "pd.Series[Any]":
        """The counts of all launches together."""
        values = self.total()
        return pd.Series({name: values.get(name, pd.NA) for name in columns_for([self])}, dtype=object)

    @property
    def lane_use(self) -> float | None:
        """Active lanes over all lanes, weighted by work. None if the source does not see lanes."""
        return lane_use(list(self.tasks.values()))

    def beside(self, hardware: "Counts") -> "Counts":
        """With the hardware's counts for each kernel too, in columns of their own."""
        tallies = {origin: dict(tally) for origin, tally in self.tallies.items()}
        for origin, tally in hardware.tallies.items():
            tallies.setdefault(origin, {}).update({f"hardware_{name}": each for name, each in tally.items()})
        return replace(
            self, method=f"{self.method}; hardware_ columns from {hardware.method}", tallies=tallies
        )

    def total(self) -> dict[str, float]:
        return _summed(self.tallies.values(), 1)

    def rows(self, by: Sequence[str]) -> list[dict[str, Any]]:
        """Counts per launch, for each value of some of `Origin`'s members, of which the kernel is first."""
        groups: dict[tuple[Any, ...], list[Mapping[str, float]]] = {}
        for origin, tally in self.tallies.items():
            shown = origin._replace(file=origin.file and shown_file(origin.file))
            key = tuple(getattr(shown, name) for name in by)
            if len(by) == 1 or origin.field is not None:
                groups.setdefault(key, []).append(tally)
        if "line" in by:
            order = list(self.launches)
            groups = dict(
                sorted(groups.items(), key=lambda g: (order.index(g[0][0]), g[0][1] or "", g[0][2] or 0))
            )
        return [
            {**dict(zip(by, key, strict=True)), **_summed(tallies, self.launches[key[0]])}
            for key, tallies in groups.items()
        ]

    def _frame(self, by: Sequence[str]) -> pd.DataFrame:
        rows = [row | {"counter_source": self.source} for row in self.rows(by)]
        frame = typed_frame(rows, column_types([*by, *columns_for([self]), "counter_source"]))
        frame.attrs["method"] = self.method
        return frame

    def __repr__(self) -> str:
        return f"{self.kernels.to_string(index=False)}\n{self.method}"


def typed_frame(rows: Sequence[Mapping[str, Any]], dtypes: Mapping[str, Any]) -> pd.DataFrame:
    """The columns in `dtypes`, with NA where a row lacks one. A type of None is inferred."""
    return pd.DataFrame(
        {name: pd.Series([row.get(name) for row in rows], dtype=dtype) for name, dtype in dtypes.items()}
    )


def columns_for(counts: Iterable[Counts]) -> list[str]:
    given = {name for each in counts for tally in each.tallies.values() for name in tally}
    return [*COMMON, *(name for name in PARTICULAR if name in given)]


def column_types(names: Iterable[str]) -> dict[str, Any]:
    whole = (*COMMON, *PARTICULAR, "line")
    return {
        name: "Float64" if name == "line_use" else "Int64" if name in whole else "string" for name in names
    }


def _summed(tallies: Iterable[Mapping[str, float]], launches: int) -> dict[str, float]:
    sums = Counter[str]()
    for tally in tallies:
        sums.update(tally)
    fetched, used = sums.pop("fetched_bytes", 0), sums.pop("used_bytes", 0)
    values: dict[str, float] = {name: round(value / launches) for name, value in sums.items()}
    return values | ({"line_use": used / fetched} if fetched else {})
