"""The search and the tuner on made-up costs and a made-up clock."""

import itertools
import math
import random

import pytest

import labkit as ti
from labkit.compiler.ir.remarks import Kind
from labkit.profiling import Experiment, jobs, recording
from labkit.profiling.counters.counts import Counts, Origin
from labkit.profiling.results.measurement import Findings, Measurement, Timing
from labkit.profiling.trial import Trial
from labkit.profiling.tuning import tuner
from labkit.profiling.tuning.search import Search
from labkit.profiling.tuning.why import explain
from labkit.profiling.verdicts.comparison import Agreement


def explore(sizes, cost, most=None):
    singles = [((axis, value),) for value in range(1, 9) for axis, size in enumerate(sizes) if value < size]
    search = Search(sizes, singles, [()] * len(sizes))
    for point in itertools.islice(search, most):
        assert point not in search.costs
        search.record(point, cost(point), {})
    return search.costs


def test_with_time_enough_every_point_is_tried_once_even_past_failures():
    costs = explore([3, 4, 2], lambda point: math.inf if sum(point) == 1 else 1 + sum(point))

    assert len(costs) == 24
    assert list(explore([], lambda _: 1)) == [()]


@pytest.mark.parametrize("seed", range(20))
def test_an_eighth_of_a_noisy_space_with_interactions_gets_within_a_tenth(seed):
    sizes, draw = [7, 5, 5, 2, 2], random.Random(seed)
    effects = [[draw.uniform(1, 3) for _ in range(size)] for size in sizes]
    pairs = {pair: draw.uniform(1, 1.2) for pair in itertools.product(range(7), range(5))}

    def cost(point):
        return math.prod(effect[at] for effect, at in zip(effects, point, strict=True)) * pairs[point[:2]]

    seen = explore(sizes, lambda point: cost(point) * draw.uniform(0.98, 1.02), math.prod(sizes) // 8)

    assert cost(min(seen, key=seen.get)) <= 1.1 * min(map(cost, itertools.product(*map(range, sizes))))


def test_a_move_of_all_axes_is_followed_by_one_that_keeps_only_what_helped():
    factors = [0.5, 3, 0.6, 1.001, 2, 0.7]
    search = Search([2] * 6, [tuple((axis, 1) for axis in range(6))], [{str(axis)} for axis in range(6)])
    for point in itertools.islice(search, 3):
        parts = {str(axis): factors[axis] ** value for axis, value in enumerate(point)}
        search.record(point, sum(parts.values()), parts)

    assert point == (1, 0, 1, 0, 0, 1)
    assert search.pruned((1,) * 6, 0.03) == point


def setup(n=32, shortcut=False):
    x = ti.field(ti.f32, shape=(n, n), order="ji")

    @ti.kernel
    def ramp():
        for i, j in ti.ndrange(n, n):
            x[i, j] = i + j

    return ramp


class World:
    """Each measurement takes a second. `lucky` costs are seen in the search, and never again."""

    def __init__(self, monkeypatch, cost, lucky=None):
        self.now, self.cost, self.lucky = 0.0, cost, lucky or cost
        monkeypatch.setattr(tuner, "monotonic", lambda: self.now)
        monkeypatch.setattr(jobs, "measure", self.measure)
        monkeypatch.setattr(tuner, "time_in_turn", lambda trials: [steady(cost(t._settings)) for t in trials])

    def measure(self, sandbox, guard, changes, pinned, baselines):
        self.now += 1
        baseline = None if "n" in changes else next(iter(baselines), None)
        made = Measurement(changes, dict(changes), step=steady(self.lucky(changes)), pinned=pinned)
        made.baseline, made.baseline_step = baseline, baseline and baseline.step
        made.agreement = Agreement("shortcut" not in changes)
        return made, None


def steady(time):
    return Timing(time, time, time)


def cost_of(changes):
    layout = {"blocked:16": 2, "row_major": 4}.get(changes.get("layout"), 10)
    return (
        layout
        * {256: 0.5}.get(changes.get("block_dim"), 1)
        * (0.1 if {"shortcut", "n"} & set(changes) else 1)
    )


def test_neither_another_result_nor_another_size_can_win(monkeypatch, capsys):
    world = World(monkeypatch, cost_of)

    tuning = Experiment(setup).tune(budget_s=40, shortcut=[True], n=[8])

    assert tuning.changes == {"layout": "blocked:16", "block_dim": 256}
    assert tuning.speedup == 10 and tuning.code in capsys.readouterr().out
    assert tuning.tried == world.now <= 40 < len(tuning.space)


def test_a_lucky_time_neither_wins_nor_is_reported(monkeypatch):
    World(monkeypatch, cost_of, lambda changes: 0.1 if changes == {"layout": "morton"} else cost_of(changes))

    assert Experiment(setup).tune(budget_s=100).changes == {"layout": "blocked:16", "block_dim": 256}


def test_the_start_stays_if_the_gain_does_not_come_again(monkeypatch):
    World(monkeypatch, lambda _: 10, lambda changes: 5 if changes else 10)

    tuning = Experiment(setup).tune(budget_s=10)

    assert (tuning.changes, tuning.code, tuning.speedup) == ({}, "", 1)


def test_a_change_that_gains_nothing_is_left_out(monkeypatch):
    World(monkeypatch, lambda c: (2 if c.get("layout") == "row_major" else 9) - 0.01 * ("block_dim" in c))

    assert Experiment(setup).tune(budget_s=100).changes == {"layout": "row_major"}


@pytest.mark.parametrize("budget", [0, -1, math.nan, math.inf, "30"])
def test_a_budget_is_a_positive_number(budget):
    with pytest.raises(ValueError, match="positive number of seconds"):
        Experiment(setup).tune(budget_s=budget)


def counted(source="simulated", **tally):
    return Measurement({}, {}, counts=Counts(source, "", {"k": 1}, {Origin("k"): tally}))


def test_the_reason_names_the_source_and_only_falls_that_matter():
    start = counted(loads=1000, l1_misses=900, l2_misses=2)

    assert explain(start, counted(loads=1000, l1_misses=60, l2_misses=0)) == (
        "Per step, by simulated counters, L1 misses fall from 900 to 60."
    )
    assert "no marked fall" in explain(start, counted(loads=990, l1_misses=950, l2_misses=0))
    assert "by hardware" in explain(counted("hardware", l1_misses=9), counted("hardware", l1_misses=1))
    assert explain(start, Measurement({}, {})) == "No counters say why: they are off."


def test_a_value_whose_match_proves_nothing_cannot_win(monkeypatch):
    world = World(monkeypatch, lambda changes: 1 if "n" in changes else 10)

    def unproven(*arguments):
        made, _ = world.measure(*arguments)
        made.baseline = next(iter(arguments[-1]), None)
        made.baseline_step = made.baseline and made.baseline.step
        made.findings = Findings(why_unproven="the result is all zero")
        return made, None

    monkeypatch.setattr(jobs, "measure", unproven)
    tuning = Experiment(setup).tune(budget_s=100, n=[8], layout=[], block_dim=[])

    assert tuning.changes == {} and "proves nothing, because the result is all zero" in tuning.why


def two_kernels(n=64):
    a = ti.Vector.field(2, ti.f32, shape=(n, n))
    b = ti.Vector.field(2, ti.f32, shape=(n, n))
    pair = [ti.field(ti.f32, shape=(n, n)) for _ in range(2)]
    unused = ti.field(ti.f32, shape=(n, n))

    @ti.kernel
    def first():
        for i, j in a:
            a[i, j] += i + pair[0][j, i]

    @ti.kernel
    def second():
        for i, j in b:
            b[i, j] += j

    return lambda: (first(), second(), unused.shape)


def time_by_kernel(monkeypatch, cost):
    """Real runs on a made-up clock. `cost` takes a kernel's name, its plan and the trial's fields."""
    rounds = itertools.count()

    def time_one_round(trial):
        next(rounds)
        for program in trial.launches:
            (plan,) = (it.get("plan") for it in program.executable.remarks if it.kind is Kind.PLAN)
            trial.launch_seconds[program.name].append(cost(program.name, plan, trial.fields))
        trial.step_seconds.append(sum(each[-1] for each in trial.launch_seconds.values()))

    monkeypatch.setattr(Trial, "time_one_round", time_one_round)
    monkeypatch.setattr(tuner, "monotonic", lambda: next(rounds) / 10)


def is_soa(field):
    return len({scalar.storage for scalar in field.scalar_fields()}) > 1


def test_each_field_and_loop_gets_what_suits_it_and_nothing_else(monkeypatch):
    def cost(kernel, plan, fields):
        if kernel == "first":
            return (0.5 if is_soa(fields["a"]) else 1) * (1.5 if plan.tile else 1)
        return (2 if is_soa(fields["b"]) else 1) * (0.5 if plan.tile else 1)

    time_by_kernel(monkeypatch, cost)
    lab = Experiment(two_kernels, counters="off")
    tuning = lab.tune(budget_s=20)

    line = lab.loop_plans.query("kernel == 'second'").line.iloc[0]
    assert tuning.changes == {"layout": "a=soa", "loops": f"test_search.py:{line}=tile:32"}
    assert tuning.speedup == 2 and lab.run(**tuning.changes).step_ms[0] == tuning.step_ms
    assert [each for each in tuning.patch.splitlines() if each.startswith("+ ")] == [
        "+    a = ti.Vector.field(2, ti.f32, shape=(n, n), layout=ti.Layout.SOA)",
        "+        ti.loop_config(tile=32)",
    ]
    targets = {axis.targets for axis in tuning.space.axes if axis.choice in ("order", "together")}
    assert targets == {("a",), ("b",), ("pair[0]", "pair[1]"), ("a", "b")}


@pytest.mark.parametrize("gain", [0, 5])
def test_a_choice_with_nothing_to_paste_is_not_in_the_winner(monkeypatch, gain):
    def cost(trial):
        return 10 - gain * ("layout" in trial._settings) - 3 * ("bls" in trial._settings)

    monkeypatch.setattr(Trial, "time_one_round", lambda trial: trial.step_seconds.append(cost(trial)))
    not_searched = {"tile": [], "lanes": [], "block_dim": []}
    tuning = Experiment(two_kernels, counters="off").tune(1e6, layout=["soa"], bls=["auto"], **not_searched)

    assert tuning.changes == ({"layout": "soa"} if gain else {}) and bool(tuning.code) == bool(gain)


def test_a_hopeless_configuration_of_a_slow_step_gets_no_full_measurement(monkeypatch):
    def cost(trial):
        return {"row_major": 0.5, "morton": 0.6, "blocked:4": 2}.get(trial._settings.get("layout"), 1)

    monkeypatch.setattr(Trial, "time_one_round", lambda trial: trial.step_seconds.append(cost(trial)))
    lab = Experiment(setup, counters="off")
    tuning = lab.tune(1e6, layout=["row_major", "morton", "blocked:4"], tile=[], lanes=[], block_dim=[])

    assert lab.results.layout.tolist() == ["as_written", "row_major", "morton"]
    assert (tuning.tried, tuning.changes) == (4, {"layout": "row_major"})


def test_a_machine_that_gets_faster_does_not_lead_the_search_astray(monkeypatch):
    measurements = itertools.count(1)

    def time_in_turn(trials, *_):
        drift = 0.5 ** next(measurements)
        return [steady(drift * (2 if "layout" in each._settings else 1)) for each in trials]

    monkeypatch.setattr(recording, "time_in_turn", time_in_turn)
    lab = Experiment(setup, counters="off")
    lab.tune(1e6, layout=["morton"], block_dim=[64], tile=[], lanes=[])

    assert [each.changes for each in lab.measurements[1:3]] == [{"layout": "morton"}, {"block_dim": 64}]
