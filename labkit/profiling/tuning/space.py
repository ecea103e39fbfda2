"""The space that the tuner searches: an axis for each choice of each field and loop, and each listed knob."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from labkit.profiling.knobs import key_of
from labkit.profiling.layout_choice import parse_layout
from labkit.profiling.loop_choice import CHOICES, choices_of, parse_loops, show_loops
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.tuning.loop_edits import is_idle
from labkit.profiling.tuning.search import Move
from labkit.profiling.tuning.survey import Survey, TunableLoop

_LOOPS = key_of("loops", ())
_MOST_LISTED = 1_000_000
_TRANSPOSING = ("row_major", "column_major")
# A change of all fields says nothing of these for one field alone.
_PROBED_ALONE = (*_TRANSPOSING, "soa", "aos")
_DELAY, _LONG_DELAY = 2, 8  # How many places a less likely probe moves down the order.


class Axis(NamedTuple):
    """One choice. Its first value is the one as written.

    `targets` names the fields or the loop that it is for, and `kernels` those that it can affect. Both are
    empty for a knob or a variable of the whole step. Axes of one `family` are also changed all at once.
    """

    choice: str
    values: Sequence[Any]
    targets: tuple[str, ...] = ()
    kernels: frozenset[str] = frozenset()
    family: object = None


class Space:
    """Values that are `listed` for a knob replace the axes that the `survey` gives for it."""

    def __init__(
        self, survey: Survey, listed: Mapping[str, Sequence[Any]], as_written: Mapping[str, Any]
    ) -> None:
        self._survey, axes = survey, []
        for fields in (*survey.fields, *survey.together) if "layout" not in listed else ():
            for choice, values in fields.values.items():
                axes.append(Axis(choice, (None, *values), fields.names, fields.kernels, fields.shape))
        for loop in survey.loops if _LOOPS not in listed else ():
            for choice in (each for each in loop.values if key_of(each, ()) not in listed):
                axes.append(Axis(choice, (None, *loop.values[choice]), (loop.name,), loop.kernels))
        if survey.may_gain_by_fusing and "fuse" not in listed:
            axes.append(Axis("fuse", ("as_written", "on")))
        for key, values in listed.items():
            distinct = {(type(value), repr(value)): value for value in (as_written[key], *values)}
            axes.append(Axis(key, list(distinct.values())))
        self.axes = [axis for axis in axes if len(axis.values) > 1]
        self.sizes = [len(axis.values) for axis in self.axes]

    def __len__(self) -> int:
        return math.prod(self.sizes)

    def __str__(self) -> str:
        size = math.prod(self.sizes)
        return f"{size:,} configurations" if size <= _MOST_LISTED else "over a million configurations"

    def configuration(self, point: Sequence[int]) -> dict[str, Any]:
        """The values of knobs and variables at a point."""
        configuration, chosen = {}, dict[tuple[str, ...], dict[str, Any]]()
        for axis, at in zip(self.axes, point, strict=True):
            if at and axis.targets:
                chosen.setdefault(axis.targets, {})[axis.choice] = axis.values[at]
            elif at:
                configuration[axis.choice] = axis.values[at]
        loops = {loop.name: chosen.get((loop.name,), {}) for loop in self._survey.loops}
        return self._layout(chosen) | _loop_settings(loops) | configuration

    def count_values(self, point: Sequence[int]) -> int:
        """How many different values a point has, beside those as written."""
        return len(
            {(axis.choice, repr(axis.values[at])) for axis, at in zip(self.axes, point, strict=True) if at}
        )

    def configurations(self) -> list[dict[str, Any]]:
        """All the distinct ones."""
        if math.prod(self.sizes) > _MOST_LISTED:
            raise ValueError(f"the space has {self}, which are too many to list")
        every = map(self.configuration, itertools.product(*map(range, self.sizes)))
        return list({repr(each): each for each in every}.values())

    def probes(self, seconds: Mapping[str, float]) -> list[Move]:
        """The moves that try each value once, the likeliest first. `seconds` has the time of each kernel."""
        ranks: dict[Move, float] = {}
        families: dict[object, list[tuple[int, int]]] = {}
        for number, axis in enumerate(self.axes):
            for at, value in list(enumerate(axis.values))[1:]:
                family = (axis.choice, axis.family, value) if axis.targets else (number, at)
                families.setdefault(family, []).append((number, at))
                if axis.targets and value in _PROBED_ALONE:
                    ranks[((number, at),)] = self._rank(number, at) + _DELAY
        ranks |= {tuple(move): min(self._rank(*each) for each in move) for move in families.values()}

        def share(move: Move) -> float:
            kernels = frozenset[str]().union(*(self.axes[number].kernels or seconds for number, _ in move))
            return sum(seconds.get(each, 0) for each in kernels) / sum(seconds.values()) if seconds else 1

        return sorted(ranks, key=lambda move: ranks[move] / max(share(move), 1e-3))

    def _rank(self, number: int, at: int) -> int:
        axis = self.axes[number]
        if axis.choice == "order" and axis.values[at] in _TRANSPOSING:
            return at + _LONG_DELAY * axis.kernels.isdisjoint(self._survey.strided)
        return at + _DELAY * (axis.choice == "together")

    def without_idle_choices(self, measurement: Measurement) -> dict[str, Any]:
        """Its changes, less the choices for loops that the compiler has not carried out."""
        remarks = [remark for kernel in measurement.kernels for remark in kernel.remarks]
        changes, loops = dict(measurement.changes), self._survey.loops

        def is_idle_in(loop: TunableLoop, choice: str, value: Any) -> bool:
            return is_idle(choice, value, loop.span, loop.hinted, remarks)

        for choice, key in ((each, key_of(each, ())) for each in CHOICES):
            if key in changes and all(is_idle_in(loop, choice, changes[key]) for loop in loops):
                del changes[key]
        kept: dict[str, dict[str, Any]] = {}
        for override in parse_loops(changes.pop(_LOOPS, None)):
            own = [loop for loop in loops if override.applies_to(loop.span)]
            choices = choices_of(override).items()
            kept[override.where] = {c: v for c, v in choices if not all(is_idle_in(it, c, v) for it in own)}
        return changes | _loops_knob(kept)

    def _layout(self, chosen: Mapping[tuple[str, ...], Mapping[str, Any]]) -> dict[str, str]:
        """It is a bare layout where that means the same."""
        own = {name: dict(chosen.get(each.names, {})) for each in self._survey.fields for name in each.names}
        entries = {}
        for names, choices in chosen.items():
            if "together" in choices:
                orders = [own.pop(name).get("order") for name in names]
                entries["&".join(names)] = "+".join(filter(None, (orders[0], choices["together"])))
        entries |= {name: "+".join(choices.values()) for name, choices in own.items() if choices}
        layout = parse_layout(entries)
        presets = {preset for _, preset in layout.named}
        if (
            len(presets) == 1
            and {name for names, _ in layout.named for name in names} == self._survey.declared
        ):
            (preset,) = presets
            if len(layout.named) == 1 or preset.grouping in ("", "soa"):  # The others would interleave them.
                layout = dataclasses.replace(layout, default=preset, named=())
        return {"layout": str(layout)} if entries else {}


def without_loop_choices(changes: Mapping[str, Any]) -> dict[str, Any]:
    keys = {_LOOPS, *(key_of(choice, ()) for choice in CHOICES)}
    return {key: value for key, value in changes.items() if key not in keys}


def _loop_settings(loops: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """A choice that all loops share is given by its own knob."""
    first = next(iter(loops.values()), {})
    shared = {
        choice: it for choice, it in first.items() if all(own.get(choice) == it for own in loops.values())
    }
    rest = {
        name: {choice: own[choice] for choice in own if choice not in shared} for name, own in loops.items()
    }
    return {key_of(choice, ()): value for choice, value in shared.items()} | _loops_knob(rest)


def _loops_knob(loops: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    text = show_loops(parse_loops(loops))
    return {_LOOPS: text} if text else {}
