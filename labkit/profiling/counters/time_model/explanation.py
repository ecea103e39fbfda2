"""Names what limits a kernel or a loop, in one word and in one sentence."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from labkit.base.span import Line, shown_file
from labkit.profiling.counters.time_model.prediction import CHAINS, Cause, Prediction, Seconds

UNEXPLAINED_RATIO = 2
_LEAST_BALANCE = 2 / 3
_LEAST_CHANGE = 0.1  # Of the time, for a difference from the reference to be worth a word.
_IN_LANES = ("arithmetic", "shuffles", "gathers", "latency")

# What the time goes to, and what to try.
_SENTENCES = {
    "arithmetic": "Arithmetic{line} limits it, so no layout will help; do fewer or cheaper operations",
    "divide": "Divisions or square roots{line} limit it; multiply by a reciprocal, or take fewer",
    "scalar": "Arithmetic{line} limits it, one value at a time; the notes say why the loop has no vectors",
    "shuffles": "Shuffles{line} limit it, as values are sorted between memory's order and the lanes'; "
    "try `soa`, or a layout with longer rows",
    "gathers": "Gathers or scatters{line} limit it, as each lane moves its own cell; "
    "try a layout in which neighbouring iterations' cells are adjacent, or another `vector_loop`",
    "idle lanes": "Only {share:.0%} of the lanes work{line}, while the rest wait for them; "
    "put iterations with similar branches and trip counts side by side, or try fewer `lanes`",
    "streamed": "Bringing {field} from {bound}{line} limits it, although the accesses stream; "
    "use smaller types, or do more with each cell while it is in the cache",
    "unpredicted": "Bringing {field} from {bound}{line} limits it, as the accesses jump and no prefetcher "
    "follows; try a layout that matches the loop's order, or a `tile`",
    "shared": "Threads write to the same cache lines of {field}{line}, which move between them; "
    "try a larger `block_dim`, or padding",
    "latency": "Each step{line} waits for the result of the one before; run several such chains side by side",
    "atomics": "Atomic updates{of_field}{line} limit it; "
    "add into a local first, or let each cell have one writer",
    "imbalance": "The threads are busy for only {share:.0%} of the loop{line}, "
    "as its work is shared unevenly; try a smaller `block_dim`",
    "launch": "It is so short that launching it takes most of the time; give each launch more work",
}
_SUBJECTS = {"arithmetic": "arithmetic takes", "latency": "waiting takes", "launch": "launching takes"}


class Explanation(NamedTuple):
    model_ms: float
    bound: str
    limit_share: float | None
    why: str


def terms_of(tasks: Sequence[Prediction]) -> dict[str, Seconds[Cause]]:
    """The seconds that each limit alone would take. Idle lanes and threads have terms of their own."""
    terms = defaultdict[str, Seconds[Cause]](Seconds)
    for task in tasks:
        own, use = dict(task.terms), task.lane_use or 1
        issued = sum(own[name].total() for name in ("arithmetic", "shuffles", "gathers") if name in own)
        chains = own.pop(CHAINS)
        if chains.total() > issued:  # Within one iteration, long chains of arithmetic are still arithmetic.
            scale = 1 - (issued - own.get("arithmetic", Seconds()).total()) / chains.total()
            own["arithmetic"] = Seconds({cause: scale * seconds for cause, seconds in chains.items()})
        for name, causes in own.items():
            for cause, seconds in causes.items():
                terms[name][cause] += seconds * (use if name in _IN_LANES else 1)
        busiest = max((own[name] for name in _IN_LANES if name in own), key=Seconds.total)
        for cause, seconds in busiest.items():
            terms["idle lanes"][Cause(cause.line)] += seconds * (1 - use)
        terms["imbalance"][Cause(task.loop)] += task.seconds * (1 - task.balance)
    return dict(terms)


def thread_balance(tasks: Sequence[Prediction]) -> float:
    return sum(task.seconds * task.balance for task in tasks) / sum(task.seconds for task in tasks)


def explain(
    tasks: Sequence[Prediction], seconds: float, reference: tuple[Sequence[Prediction], float] | None = None
) -> Explanation:
    """`seconds` is what the tasks were measured to take. The `reference` is the same for another build."""
    predicted = sum(task.seconds for task in tasks)
    seconds = max(seconds, 1e-9)
    if not 1 / UNEXPLAINED_RATIO <= predicted / seconds <= UNEXPLAINED_RATIO:
        return Explanation(1e3 * predicted, "unexplained", None, _unexplained(seconds / predicted))
    terms, balance = terms_of(tasks), thread_balance(tasks)
    bound = "imbalance" if balance < _LEAST_BALANCE else max(terms, key=lambda name: terms[name].total())
    lines = Seconds[Line | None]()
    for cause, part in terms[bound].items():
        lines[cause.line] += part
    line = max(lines, key=lines.__getitem__)
    cause = max((each for each in terms[bound] if each.line == line), key=terms[bound].__getitem__)
    task = max(tasks, key=lambda task: terms_of([task]).get(bound, Seconds()).total())
    share = {"idle lanes": task.lane_use or 1, "imbalance": task.balance}.get(bound)
    share = share or min(terms[bound].total() / seconds, 1)
    kind = cause.kind or ("scalar" if bound == "arithmetic" and not task.is_vectorized else bound)
    field = f"`{cause.field}`" if cause.field else "data"
    words = {"field": field, "of_field": f" of {field}" * bool(cause.field), "line": _place(line, task.loop)}
    why = _SENTENCES[kind].format(bound=bound, share=share, **words)
    return Explanation(1e3 * predicted, bound, share, f"{why}.{_change(terms, seconds, reference)}")


def _unexplained(ratio: float) -> str:
    if ratio < 1:
        return (
            f"It is {1 / ratio:,.1f} times as fast as the model predicts, so the model cannot name its limit."
        )
    return (
        f"It takes {ratio:,.1f} times as long as the model predicts; the model leaves out mispredicted "
        "branches, subnormal numbers, page faults and other programs."
    )


def _place(line: Line | None, loop: Line | None) -> str:
    if line is None:
        return ""
    elsewhere = loop is not None and line.file != loop.file
    return f" on line {line.number}" + f" of {PurePath(shown_file(line.file)).name}" * elsewhere


def _change(
    terms: dict[str, Seconds[Cause]], seconds: float, reference: tuple[Sequence[Prediction], float] | None
) -> str:
    """The term that has moved furthest in the direction in which the clock has."""
    if reference is None or abs(seconds - reference[1]) < _LEAST_CHANGE * reference[1]:
        return ""
    before, sign = terms_of(reference[0]), 1 if seconds > reference[1] else -1
    moves = {
        name: sign * (terms.get(name, Seconds()).total() - before.get(name, Seconds()).total())
        for name in (*terms, *before)
    }
    name = max(moves, key=moves.__getitem__)
    if moves[name] < abs(seconds - reference[1]) / 4:
        return ""
    subject = _SUBJECTS.get(name) or (f"{name} take" if name.endswith("s") else f"{name} takes")
    subject = f"traffic from {subject}" if name[0].isupper() else subject
    amount = f"{1e3 * moves[name]:.2g}" if moves[name] < 0.1 else f"{1e3 * moves[name]:,.0f}"
    return f" Against the reference, {subject} {amount} ms {'more' if sign > 0 else 'less'} in the model."
