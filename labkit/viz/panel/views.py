"""What the panel shows of one measurement, as HTML. All of the user's text is escaped here."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from labkit.compiler.ir.remarks import Kind, Remark
from labkit.profiling.results.causes import explanation_of
from labkit.profiling.results.frame import times_of
from labkit.profiling.results.measurement import KernelRecord, Measurement
from labkit.profiling.results.verdict import Verdict, standing
from labkit.profiling.workload import Cell
from labkit.viz.panel.chart import label, verdict
from labkit.viz.panel.gutter import Gutter
from labkit.viz.picture import Picture
from labkit.viz.text import shorten, show_bytes, show_time

_LONGEST_LISTING = 200_000
_MOST_FIELDS_NAMED = 4
_MOST_FAILURES = 4
_LEAST_EXPLAINED = 0.25
_LONGEST_STEP = 60
_TOO_NOISY = "the times vary too much to compare. Run the cell again when the machine is less busy"


def hint(text: str) -> str:
    return f'<div class="labkit-hint">{escape(text)}</div>'


def problem(text: str) -> str:
    return f'<pre class="labkit-problem">{escape(text)}</pre>'


def image_html(picture: Picture) -> str:
    source = f"data:image/png;base64,{base64.b64encode(picture.png).decode()}"
    return f'<img src="{source}" width="{picture.width}" style="max-width:100%">'


def status_html(measurement: Measurement, why_uncached: str) -> str:
    """The summary and the caveats, which are shown above the chart."""
    parts = (
        _why_html(measurement),
        _caveats_html(measurement),
        block_local_html(measurement, why_uncached),
        _accuracy_html(measurement),
    )
    return summary_html(measurement) + "".join(parts)


def _why_html(measurement: Measurement) -> str:
    """What limits the slowest kernel, and each other that takes a good part of the step."""
    parts: list[str] = []
    for kernel in measurement.slowest_kernels():
        share = kernel.time.median * kernel.launches / measurement.step.median if measurement.step else 0
        if (explanation := explanation_of(measurement, kernel)) and (not parts or share >= _LEAST_EXPLAINED):
            name = f"`{kernel.name}`, {min(share, 1):.0%} of the step: " * (len(measurement.kernels) > 1)
            parts.append(f'<div class="labkit-why">{_with_code(name + explanation.why)}</div>')
    return "".join(parts)


def failures_html(measurements: Iterable[Measurement]) -> str:
    """The first line of each distinct error, after the configurations that raised it."""
    labels: dict[str, list[str]] = {}
    for each in measurements:
        if each.error:
            labels.setdefault(each.error.splitlines()[0], []).append(label(each))
    lines = [
        f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)} failed. {error}"
        for error, names in labels.items()
    ]
    if more := len(lines[_MOST_FAILURES:]):
        lines[_MOST_FAILURES:] = [f"The column `error` of the results has {more} more."]
    return problem("\n".join(lines)) * bool(lines)


def _caveats_html(measurement: Measurement) -> str:
    compared = standing(measurement)
    timing = (_TOO_NOISY * (compared.verdict is Verdict.TOO_NOISY), measurement.timing_note)
    notes = {"Result": compared.match_note, "Timing": "; ".join(filter(None, timing))}
    return "".join(
        f'<div class="labkit-caveat">{subject}: {escape(note)}.</div>'
        for subject, note in notes.items()
        if note
    )


def summary_html(measurement: Measurement) -> str:
    """One sentence on a configuration, or its error."""
    if measurement.step is None:
        return problem(f"{label(measurement)} failed. {measurement.error}")
    compared = standing(measurement)
    text = f"{show_time((compared.step or measurement.step).median)} per step"
    if compared.reference and compared.reference_step:
        whose = "for " * (label(compared.reference) != "as written") + label(compared.reference)
        text += f", against {show_time(compared.reference_step.median)} {whose}: {verdict(measurement)[0]}"
    elif measurement.changes:
        text += ", the first of its size"
    if compared.verdict is Verdict.RESULT_DIFFERS:
        return problem(f"{label(measurement)}: {text}, by up to {compared.agreement.max_error:.3g}.")
    uncounted = problem(f"No counters: {measurement.counter_error}") if measurement.counter_error else ""
    return f"<b>{escape(label(measurement))}</b>: {escape(text)}.{uncounted}"


def step_html(workload: object, measurement: Measurement) -> str:
    """Says which statement is timed, and which kernels ran before it."""
    sentences = []
    if isinstance(workload, Cell) and not measurement.other_version:
        sentences += [f"Timed: `{shorten(workload.step_text, _LONGEST_STEP)}`, on line {workload.step_line}."]
    if names := measurement.set_up_kernels:
        sentences += [f"Run as set-up, and not timed: {', '.join(f'`{name}`' for name in names)}."]
    return f'<div class="labkit-hint">{_with_code(" ".join(sentences))}</div>' * bool(sentences)


def _accuracy_html(measurement: Measurement) -> str:
    """One sentence on a quantized configuration against its unquantized run."""
    accuracy, why_not = measurement.accuracy, measurement.accuracy_error
    if accuracy is None:
        return problem(f"The error is unknown, as the cell fails unquantized: {why_not}") if why_not else ""
    wrong = sorted(
        ((each.relative, name) for name, each in accuracy.errors.items() if each.largest), reverse=True
    )
    listed = ", ".join(f"{error:.2g} in {name}" for error, name in wrong[:_MOST_FIELDS_NAMED])
    text = (
        f"Against the same code unquantized: {f'relative error {listed}' if wrong else 'no error'}; "
        f"{show_bytes(measurement.memory_bytes)} in place of {show_bytes(accuracy.exact_bytes)}; "
        f"{show_time(accuracy.step.median)} in place of {show_time(accuracy.exact_step.median)}."
    )
    return f"<div>{escape(text)}</div>"


def counting_html(text: str, share: float | None) -> str:
    bar = "<progress></progress>" if share is None else f'<progress value="{share:.2f}"></progress>'
    return f"{bar} {escape(text)}. An interrupt keeps the times."


def source_html(measurement: Measurement, reference: Measurement) -> str:
    """With each line's time and misses, and the notes below. A failure shows the reference's kernels."""
    kernels, counts = measurement.kernels or reference.kernels, measurement.counts
    sources = dict.fromkeys(source for kernel in kernels for source in kernel.sources)
    gutter = Gutter(times_of(measurement), counts)
    pieces = []
    for file, first_line, text in sources:
        formatter = HtmlFormatter(linenos="inline", linenostart=first_line, linespans="labkit-line")
        markup = highlight(text, PythonLexer(), formatter)
        pieces.append(gutter.added_to(markup, file))
    pieces += [hint(gutter.legend)] * bool(gutter.legend)
    pieces.append(_notes_html(measurement.kernels, lambda remark: not _is_on_caching(remark)))
    return "".join(pieces) or hint("The step launches no kernel.")


def notes_html(kernels: Sequence[KernelRecord]) -> str:
    return _plans_html(kernels) + (_notes_html(kernels, lambda _: True) or hint("The compiler has no notes."))


def _plans_html(kernels: Sequence[KernelRecord]) -> str:
    plans = [
        f"<li><code>{escape(each.name)}</code> line {span.line}, <code>{escape(span.text.strip())}</code> "
        f"runs with <code>{escape(str(plan))}</code></li>"
        for each in kernels
        for span, plan, _ in each.loop_plans
    ]
    return f'<ul class="labkit-notes">{"".join(plans)}</ul>' if plans else ""


def _notes_html(kernels: Sequence[KernelRecord], is_chosen: Callable[[Remark], bool]) -> str:
    notes = [
        f"<li><code>{escape(each.name)}</code> {_with_code(note)}</li>"
        for each in kernels
        for note in merge_notes(r for r in each.remarks if r.kind is not Kind.PLAN and is_chosen(r))
    ]
    return f'<ul class="labkit-notes">{"".join(notes)}</ul>' if notes else ""


def merge_notes(remarks: Iterable[Remark]) -> list[str]:
    """The remarks as sentences, in source order. A note that several lines share appears once."""
    lines_of: dict[str, list[int]] = {}
    for remark in remarks:
        lines_of.setdefault(remark.text, []).extend([remark.span.line] if remark.span else [])
    merged = []
    for lines, text in sorted((sorted(set(lines)), text) for text, lines in lines_of.items()):
        place = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}: "
        merged.append(place * bool(lines) + text)
    return merged


def _with_code(note: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(note))


def _is_on_caching(remark: Remark) -> bool:
    return remark.get("hint") in ("block_local", "mesh_local")


def block_local_html(measurement: Measurement, why_inert: str) -> str:
    """The notes on block-local storage, or why nothing was cached."""
    notes = _notes_html(measurement.kernels, _is_on_caching)
    if notes or measurement.error or "bls" not in measurement.changes:
        return notes
    return hint(f"Nothing is cached: {why_inert or 'no loop has blocks or patches that reuse a field'}.")


def listing_html(text: str) -> str:
    cut = hint(f"Only the first {_LONGEST_LISTING:,} characters are shown.") * (len(text) > _LONGEST_LISTING)
    return f'<pre class="labkit-listing">{escape(text[:_LONGEST_LISTING])}</pre>{cut}'


def choose(dropdown: Any, options: Iterable[str]) -> Any:
    """Give a dropdown new options, keeping its choice if that is among them."""
    chosen = dropdown.value
    dropdown.options = options = tuple(options)
    dropdown.value = chosen if chosen in options else next(iter(options), None)
    return dropdown.value
