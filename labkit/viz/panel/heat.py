"""The gutter beside the kernel's source, which shows where the misses come from."""

import re
from collections import Counter, defaultdict
from html import escape

from labkit.profiling.counters import Counts
from labkit.viz.text import show_count

_LINE_NUMBER = re.compile(r'<span class="linenos">\s*(\d+)</span>')  # As Pygments writes it.
_MEASURES = {"l1_misses": "first-level misses", "sectors": "sectors"}


class Heat:
    """Each line's share of the step's misses, or of its sectors in the model of warps."""

    def __init__(self, counts: Counts) -> None:
        total = counts.total()
        measure = "l1_misses" if "l1_misses" in total else "sectors"
        self._words, self._total = _MEASURES[measure], total.get(measure, 0)
        self._by_line: defaultdict[object, Counter[str | None]] = defaultdict(Counter)
        for origin, tally in counts.tallies.items():
            if origin.line is not None and tally[measure]:
                self._by_line[origin.file, origin.line][origin.field] += round(tally[measure])
        self.legend = f"Gutter: share of the simulated {self._words}. Point at it for the fields."
        if counts.source == "hardware":
            self.legend = (
                "The hardware counts whole kernels. For each line's share, use --counters simulated."
            )
        elif not self._total:
            self.legend = f"No simulated {self._words}."

    def with_gutter(self, markup: str, file: str) -> str:
        if not self._by_line:
            return markup
        return _LINE_NUMBER.sub(lambda number: self._cell(file, int(number[1])) + number[0], markup)

    def _cell(self, file: str, line: int) -> str:
        fields = self._by_line.get((file, line))
        if not fields:
            return '<span class="labkit-heat"></span>'
        share = fields.total() / self._total
        parts = ", ".join(f"{name} {show_count(count)}" for name, count in fields.most_common())
        style = f"background:rgb(239 110 50 / {0.12 + 0.7 * share:.2f})"
        text = f"{share:.0%}" if share >= 0.005 else "&lt;1%"
        title = escape(f"{self._words}: {parts}")
        return f'<span class="labkit-heat" style="{style}" title="{title}">{text}</span>'
