"""Predicts a kernel's time from what it executes and the machine's limits. It never sees a measured time.

A task takes as long as the slowest of three things that overlap: its instructions, its chains of dependent
ones, and its misses. The overlap is imperfect, so they combine as a norm and not as a maximum.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from labkit.base.span import Line
from labkit.profiling.counters.counts import TaskCounts, TaskKey, Traffic, lane_use
from labkit.profiling.counters.time_model.executed import Chain, Executed
from labkit.profiling.counters.time_model.limits import Costs, MachineLimits

CHAINS = "chains"
"""The term for chains of ops within an iteration. Those through a loop's iterations are `latency`."""

_OVERLAP = 2.5  # The exponent of the norm.
_UNITS = ("issue", "vector", "multiply", "load", "store", "shuffles", "gathers")
_REORDERED, _FEWEST_IN_FLIGHT = 400, 2  # The instructions, and the misses, that a core keeps in flight.
_RECORDS_PER_TURN = 64  # The simulated threads take turns this long, so they disturb each other less often.


_Key = TypeVar("_Key")


class Seconds(dict[_Key, float]):
    """As a `Counter`, of floats."""

    def __missing__(self, _: _Key) -> float:
        return 0.0

    def total(self) -> float:
        return sum(self.values())


class Cause(NamedTuple):
    """Where a term's time comes from. `kind` is divide, streamed, unpredicted, shared or empty."""

    line: Line | None
    field: str = ""
    kind: str = ""


@dataclass
class Prediction:
    """One task, for each launch of its kernel. `terms` has the seconds that each limit alone would take."""

    loop: Line | None
    seconds: float
    terms: Mapping[str, Seconds[Cause]]
    threads: int
    balance: float
    lane_use: float | None
    is_vectorized: bool
    counts: Mapping[str, float]
    """`vector_ops`, `gathers`, `shuffles`, `flops`, and the cache lines to and from each level."""

    def line_seconds(self) -> Seconds[Line | None]:
        """Its time, shared among the lines as the norm shares it among the terms."""
        weights = Seconds[Line | None]()
        for causes in self.terms.values():
            weight = causes.total() ** (_OVERLAP - 1)
            for cause, seconds in causes.items():
                weights[cause.line or self.loop] += weight * seconds
        total = weights.total() or 1
        return Seconds({line: self.seconds * weight / total for line, weight in weights.items() if weight})


def _norm(parts: Iterable[float]) -> float:
    return float(sum(part**_OVERLAP for part in parts) ** (1 / _OVERLAP))


def predict(
    executed: Mapping[TaskKey, Executed], counted: Mapping[TaskKey, TaskCounts], limits: MachineLimits
) -> dict[TaskKey, Prediction]:
    """For the tasks of one step. One that is not `counted` is taken to hit the first-level cache."""
    launches = Counter[str]()
    for key, task in executed.items():
        launches[key.kernel] += task.launches * task.is_first
    return {
        key: _predict_task(task, counted.get(key, TaskCounts()), limits, launches[key.kernel])
        for key, task in executed.items()
    }


def _predict_task(
    executed: Executed, counted: TaskCounts, limits: MachineLimits, launches: int
) -> Prediction:
    levels = limits.levels
    costs = limits.costs(executed.team if executed.is_shared else 1)
    work = _instructions(executed, costs)
    work["atomics"] = _atomics(executed, counted.traffic, costs)
    waits = {"latency": _latency(executed, counted.traffic, costs, levels), CHAINS: _chains(executed, costs)}
    memory = _memory(executed, counted.traffic, costs, levels)
    working, missing = (sum(causes.total() for causes in each.values()) for each in (work, memory))
    busy = _norm((working, max(causes.total() for causes in waits.values()), missing))
    scale = 1 / (executed.team * launches)
    waking = executed.is_shared * max(costs["launch"] - limits.alone["launch"], 0)
    launch = (waking + limits.alone["launch"] * executed.is_first) * executed.launches
    terms = {
        name: Seconds({cause: seconds * scale for cause, seconds in causes.items() if seconds})
        for name, causes in (work | waits | memory).items()
    }
    terms["launch"] = Seconds({Cause(Line.of(executed.loop)): launch / launches})
    totals = {"vector_ops": executed.vector_ops, "gathers": executed.gathers, "flops": counted.flops}
    totals["shuffles"] = executed.units["shuffles"]
    for number, name in enumerate(levels):
        totals[f"{name} lines"] = sum(
            each.misses[number] + each.write_backs[number] for each in counted.traffic
        )
    return Prediction(
        Line.of(executed.loop),
        busy * scale / executed.balance + launch / launches,
        terms,
        executed.team,
        executed.balance,
        lane_use([counted]),
        2 * executed.vector_ops > executed.units["vector"] or executed.gathers > 0,
        {name: total / launches for name, total in totals.items()},
    )


def _instructions(executed: Executed, costs: Costs) -> dict[str, Seconds[Cause]]:
    """The busiest unit sets the time. It is shared among the roles and lines by what each would take."""

    def by_unit(units: Mapping[str, int]) -> dict[str, float]:
        seconds = {unit: units[unit] * costs[unit] for unit in _UNITS}
        seconds["gathers"] += units["gather"] * costs["gather"]
        return seconds | {"divide": sum(units[each] * costs[each] for each in ("divide", "vector divide"))}

    weights = defaultdict[str, Seconds[Cause]](Seconds)
    for (role, span), units in executed.lines.items():
        unit, seconds = max(by_unit(units).items(), key=lambda each: each[1])
        cause = Cause(Line.of(span), kind="divide" * (unit == "divide"))
        weights["arithmetic" if role == "atomics" else role][cause] += seconds
    alone = sum(causes.total() for causes in weights.values())
    whole = by_unit(executed.units)
    whole["vector"] = max(whole["vector"], whole.pop("multiply"))
    together = max(whole.values()) + whole["gathers"] * (max(whole.values()) > whole["gathers"]) / 2
    return {
        role: Seconds({cause: seconds * together / alone for cause, seconds in causes.items()})
        for role, causes in weights.items()
        if alone
    }


def _cause(traffic: Traffic) -> Cause:
    origin = traffic.origin
    line = Line(origin.file, origin.line, origin.code or "") if origin.file and origin.line else None
    return Cause(line, origin.field or "")


def _atomics(executed: Executed, traffic: Sequence[Traffic], costs: Costs) -> Seconds[Cause]:
    """Claiming a chunk is an atomic too."""
    causes = Seconds[Cause]()
    for (_, span), units in executed.lines.items():
        own = [each for each in traffic if each.kind == "atomic" and _cause(each).line == Line.of(span)]
        accesses, moves = sum(each.accesses for each in own), sum(each.invalidations for each in own)
        contended = min(_RECORDS_PER_TURN * moves / accesses, 1) if accesses else 0
        cost = contended * costs["contended atomic"] + (1 - contended) * costs["atomic"]
        causes[_cause(own[0]) if own else Cause(Line.of(span))] += units["atomic"] * cost
    return causes


def _served(counts: Sequence[float]) -> list[float]:
    """From the misses of each level, those that the next one serves."""
    return [max(count - beyond, 0) for count, beyond in zip(counts, [*counts[1:], 0], strict=True)]


def _latency(
    executed: Executed, traffic: Sequence[Traffic], costs: Costs, levels: Sequence[str]
) -> Seconds[Cause]:
    def chain_seconds(chain: Chain) -> tuple[Cause, float]:
        seconds, cause = chain.cycles * costs["cycle"], Cause(Line.of(chain.span))
        for span, runs, lanes in chain.loads:
            own = [each for each in traffic if each.kind == "load" and _cause(each).line == Line.of(span)]
            if worst := max(own, key=lambda each: each.unpredicted[::-1], default=None):
                # The lanes' loads overlap, and the slowest of them counts.
                reach = [1 - (1 - misses / worst.accesses) ** lanes for misses in worst.unpredicted]
                shares = zip(levels, _served(reach), strict=True)
                seconds += runs * sum(share * costs[f"{name} latency"] for name, share in shares)
                cause = _cause(worst) if span == chain.span else cause
        return cause, seconds * chain.exposed

    chains = Seconds[Cause]()
    for cause, seconds in map(chain_seconds, executed.chains):
        chains[cause] += seconds
    return chains


def _chains(executed: Executed, costs: Costs) -> Seconds[Cause]:
    paths = Seconds[Cause]()
    for span, cycles in executed.path_cycles.items():
        paths[Cause(Line.of(span))] += cycles * costs["cycle"]
    return paths


def _memory(
    executed: Executed, traffic: Sequence[Traffic], costs: Costs, levels: Sequence[str]
) -> dict[str, Seconds[Cause]]:
    terms = {name: Seconds[Cause]() for name in levels}
    for number, name in enumerate(levels):
        # Misses that nothing foresees overlap only with those that follow closely.
        surprises = sum(each.irregular[number] for each in traffic)
        in_flight = max(_REORDERED * surprises / max(executed.units["issue"], 1), _FEWEST_IN_FLIGHT)
        random = costs[f"{name} random"]
        waiting = max(costs[f"{name} latency"] / in_flight - random, 0)
        for each in traffic:
            served, unpredicted = _served(each.misses)[number], _served(each.unpredicted)[number]
            streamed = (served - unpredicted) * costs[f"{name} line"]
            streamed += _served(each.write_backs)[number] * costs[f"{name} write-back"]
            kinds = {"streamed": streamed, "unpredicted": unpredicted * random}
            kinds["unpredicted"] += _served(each.irregular)[number] * waiting
            if number == 0:
                kinds["unpredicted"] += each.tlb_misses * costs["TLB miss"]
            if number == max(len(levels) - 2, 0) and each.kind != "atomic":
                kinds["shared"] = each.invalidations * max(costs["contended atomic"] - costs["atomic"], 0)
            for kind, seconds in kinds.items():
                terms[name][_cause(each)._replace(kind=kind)] += seconds
    return terms
