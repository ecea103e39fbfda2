"""The gutter beside the kernel's source, which shows each line's time and its misses."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from html import escape

from labkit.profiling.counters import Counts
from labkit.profiling.counters.time_model.prediction import Seconds
from labkit.profiling.times.line_times import LineTime
from labkit.viz.text import show_count, show_time

_LINE_NUMBER = re.compile(r'<span class="linenos">\s*(\d+)</span>')  # As Pygments writes it.
_MEASURES = {"l1_misses": "first-level misses", "sectors": "sectors"}
_ORANGE, _BLUE, _VIOLET = "239 110 50", "76 141 201", "150 100 200"
_LEAST_SHARE = 0.005

Place = tuple[str, int]


class Gutter:
    """Each line's time in a step, and its share of the misses, or of the sectors in the model of warps."""

    def __init__(self, times: Sequence[LineTime], counts: Counts | None) -> None:
        self._seconds, self._whole = Seconds[Place](), sum(each.seconds for each in times)
        for each in times:
            if each.line:
                self._seconds[each.line[:2]] += each.seconds
        sources = Seconds[str]()
        for each in times:
            sources[each.source] += each.seconds * bool(each.line)
        legend = [f"{max(sources, key=sources.__getitem__)} time in a step"] if self._seconds else []

        total = counts.total() if counts else {}
        measure = "l1_misses" if "l1_misses" in total else "sectors"
        self._words, self._total = _MEASURES[measure], total.get(measure, 0)
        self._misses: defaultdict[object, Counter[str | None]] = defaultdict(Counter)
        self._conflicts: defaultdict[object, Counter[str | None]] = defaultdict(Counter)
        for origin, tally in counts.tallies.items() if counts else ():
            if origin.line is not None and tally.get("bank_conflicts"):
                self._conflicts[origin.file, origin.line][origin.field] += round(tally["bank_conflicts"])
            if origin.line is not None and tally[measure]:
                self._misses[origin.file, origin.line][origin.field] += round(tally[measure])
        legend += [f"share of the simulated {self._words}. Point at it for the fields"] * bool(self._misses)
        self.legend = f"Gutter: {', then '.join(legend)}." * bool(legend)
        self.legend += " Violet: bank conflicts in shared memory." * bool(self._conflicts)
        if counts and counts.source == "hardware":
            self.legend += " The hardware counts whole kernels. For each line's misses, use --counters auto."
        elif counts and not self._total:
            self.legend += f" No simulated {self._words}."

    def added_to(self, markup: str, file: str) -> str:
        return _LINE_NUMBER.sub(lambda number: self._cells((file, int(number[1]))) + number[0], markup)

    def _cells(self, place: Place) -> str:
        seconds, fields = self._seconds[place], self._misses.get(place, Counter())
        share = seconds / (self._whole or 1)
        time = _cell(
            "time",
            _ORANGE,
            share * (share >= _LEAST_SHARE),
            show_time(1e3 * seconds),
            f"{share:.0%} of a step",
        )
        share = fields.total() / (self._total or 1)
        text = f"{share:.0%}" if share >= _LEAST_SHARE else "<1%"
        misses = _cell("misses", _BLUE, share, text, f"{self._words}: {_listed(fields)}")
        return time + misses + (self._conflicts_cell(place) if self._conflicts else "")

    def _conflicts_cell(self, place: Place) -> str:
        arrays = self._conflicts.get(place, Counter())
        share = arrays.total() / sum(each.total() for each in self._conflicts.values())
        return _cell("time", _VIOLET, share, show_count(arrays.total()), f"bank conflicts: {_listed(arrays)}")


def _listed(counts: Counter[str | None]) -> str:
    return ", ".join(f"{name} {show_count(count)}" for name, count in counts.most_common())


def _cell(kind: str, colour: str, share: float, text: str, title: str) -> str:
    if not share:
        return f'<span class="labkit-gutter labkit-{kind}"></span>'
    more = f'style="background:rgb({colour} / {0.12 + 0.6 * share:.2f})" title="{escape(title)}"'
    return f'<span class="labkit-gutter labkit-{kind}" {more}>{escape(text)}</span>'
