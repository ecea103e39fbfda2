"""How the cell's text differs from its earlier versions, and what that did, as HTML."""

import difflib
from html import escape

from labkit.profiling.experiment import Experiment
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.results.verdict import Verdict, standing
from labkit.profiling.workload import Cell
from labkit.viz.panel.chart import label, verdict
from labkit.viz.panel.views import hint

_CONTEXT_LINES, _MOST_LINES = 2, 200
_CLASSES = {"+": "labkit-added", "-": "labkit-removed"}


def edits_html(experiment: Experiment) -> str:
    """A diff against each earlier version. That against the latest is open."""
    reference, *others = experiment.measurements
    earlier, parts = [each for each in others if each.is_earlier], []
    for row in earlier:
        assert row.other_version is not None
        old, new = row.other_version.workload, experiment.workload
        diff = _diff_html(old.source, new.source) if isinstance(old, Cell) and isinstance(new, Cell) else ""
        summary = f"<summary>Since {escape(label(row))}: {escape(_effect(reference, row))}</summary>"
        parts.append(f"<details{' open' * (row is earlier[0])}>{summary}{diff}</details>")
    if any(each.version.isdecimal() for each in earlier):
        parts.append(hint(f"This is version {reference.version}. --fresh forgets the earlier ones."))
    return "".join(parts)


def _effect(reference: Measurement, row: Measurement) -> str:
    if row.error:
        return f"that version now fails with {row.error}"
    if row.baseline is None:
        return "another problem size, so the two are not compared"
    is_latest = standing(reference).reference is row
    compared = standing(reference if is_latest else row)
    if compared.verdict is Verdict.RESULT_DIFFERS:
        return f"the result {compared.match_note}" if is_latest else "the result differs"
    result = "the result matches" if compared.agreement.matches and not compared.is_unproven else ""
    speed = verdict(reference)[0] if is_latest else ""
    return ", and ".join(filter(None, (speed, result))) or "the result may differ"


def _diff_html(old: str, new: str) -> str:
    """A line has its number in the editor, unless it was removed."""
    before, after, lines = old.splitlines(), new.splitlines(), list[tuple[str, str, str]]()
    for group in difflib.SequenceMatcher(None, before, after, autojunk=False).get_grouped_opcodes(
        _CONTEXT_LINES
    ):
        lines += [("", " ", "…")] * bool(lines)
        for kind, start, stop, new_start, new_stop in group:
            if kind != "equal":
                lines += [("", "-", text) for text in before[start:stop]]
            sign = " " if kind == "equal" else "+"
            lines += [(str(at + 1), sign, after[at]) for at in range(new_start, new_stop) if at]
    rows = (
        f'<div class="{_CLASSES.get(sign, "")}">{number:>4} {sign} {escape(text)}</div>'
        for number, sign, text in lines[:_MOST_LINES]
    )
    more = hint(f"{len(lines) - _MOST_LINES:,} more lines.") * (len(lines) > _MOST_LINES)
    return f'<pre class="labkit-diff">{"".join(rows)}</pre>{more}' if lines else hint("The text is the same.")
