"""One sentence on why a configuration is faster, from its counters."""

from labkit.profiling.results.measurement import Measurement

_EVENTS = {
    "llc_misses": "last-level misses",
    "l2_misses": "L2 misses",
    "l1_misses": "L1 misses",
    "sectors": "sectors moved",
    "invalidations": "invalidations between cores",
    "atomic_conflicts": "atomic conflicts",
    "bank_conflicts": "bank conflicts",
    "atomics": "atomics",
    "loads": "loads",
    "stores": "stores",
}
# Roughly what one event costs, in loads. It only decides which fall is named first.
_WEIGHTS = {"llc_misses": 100, "invalidations": 100, "l2_misses": 30, "atomics": 20, "loads": 1, "stores": 1}
_OTHER_WEIGHT = 10
_EXECUTED = ("gathers", "shuffles", "vector_ops")
_LEAST_FALL, _LEAST_SHARE_OF_COST = 0.15, 0.05


def explain(start: Measurement, winner: Measurement) -> str:
    """Names the two counters that fall most from the start to the winner, or says that none does."""
    if "arch" in winner.changes:
        return "It runs on another processor, whose counters do not compare with those of the start."
    if not (start.counts and winner.counts):
        reason = winner.counter_error or start.counter_error or "they are off"
        return f"No counters say why: {reason}."
    before, after = start.counts.total(), winner.counts.total()
    source = " and ".join(dict.fromkeys((start.counts.source, winner.counts.source)))
    weights = {
        name: _WEIGHTS.get(name, _OTHER_WEIGHT) for name in _EVENTS if name in before and name in after
    }
    whole = sum(weight * before[name] for name, weight in weights.items())
    saved = {
        name: saving
        for name, weight in weights.items()
        if after[name] < (1 - _LEAST_FALL) * before[name]
        and (saving := weight * (before[name] - after[name])) > _LEAST_SHARE_OF_COST * whole
    }
    facts = [
        f"{_EVENTS[name]} fall from {before[name]:,.0f} to {after[name]:,.0f}"
        for name in sorted(saved, key=saved.__getitem__, reverse=True)[:2]
    ]
    if "line_use" in before and after.get("line_use", 0) > (1 + _LEAST_FALL) * before["line_use"]:
        facts.append(
            f"{after['line_use']:.0%} of the fetched bytes are used, up from {before['line_use']:.0%}"
        )
    had, has = _executed(start), _executed(winner)
    facts += [
        f"{name.replace('_', ' ')} fall from {had[name]:,.0f} to {has[name]:,.0f}"
        for name in _EXECUTED
        if winner.model and has[name] < (1 - _LEAST_FALL) * had[name]
    ][:1]
    if facts:
        listed = " and ".join(filter(None, (", ".join(facts[:-1]), facts[-1])))
        return f"Per step, by {source} counters, {listed}."
    cause = "the gain lies in what they do not count, such as instructions or waiting"
    return f"The {source} counters show no marked fall in accesses or misses; {cause}."


def _executed(measurement: Measurement) -> dict[str, float]:
    """In one step."""
    tasks = [
        (task, kernel.launches)
        for kernel in measurement.kernels
        for task in measurement.model_of(kernel.name)
    ]
    return {name: sum(task.counts[name] * launches for task, launches in tasks) for name in _EXECUTED}
