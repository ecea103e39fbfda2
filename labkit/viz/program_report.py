"""A program's profile as text for a terminal, and as HTML for a page or a notebook."""

import os
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from importlib.resources import files

from labkit.base.span import Line
from labkit.profiling.programs.report import KernelTime, LoopTime, Report
from labkit.viz.text import shorten, show_time

_WIDTH, _WHY = 110, " " * 22 + "why: "
_LEAST_KERNEL_SHARE = 0.005  # Of the time in kernels.
_LEAST_LINE_SHARE = 0.02  # Of the loop's time.
_MOST_LINES_IN_TEXT = 8


def report_text(report: Report) -> str:
    return "\n".join(_text_lines(report))


def _text_lines(report: Report) -> Iterator[str]:
    def row(seconds: float, whole: float, text: str) -> str:
        return f"{_time(seconds):>9} {_share(seconds, whole):>6}  {text}"

    yield from (f"{report.script} {_outcome(report)}", "")
    yield from (row(seconds, report.seconds, name) for name, seconds in report.parts.items())
    (shown, rest), whole = _kernels_shown(report), report.parts["kernels"]
    if shown:
        yield from ("", "By kernel, loop and line, as shares of the time in kernels:")
    for kernel in shown:
        yield from ("", row(kernel.seconds, whole, f"{kernel.name}: {_launches(kernel)}"))
        for loop in _loops_shown(kernel, whole):
            yield row(loop.seconds, whole, f"  {_place(loop.line, report)}  {_code(loop.line, 60)}")
            yield from textwrap.wrap(loop.why, _WIDTH, initial_indent=_WHY, subsequent_indent=" " * len(_WHY))
            for line, seconds in _lines_shown(loop, _MOST_LINES_IN_TEXT):
                text = f"    {_place(line, report)}  {_code(line, 60)}"
                yield row(seconds, whole, text + " (modelled)" * (loop.time_source == "modelled"))
    if rest:
        yield from ("", row(sum(each.seconds for each in rest), whole, _others(rest)))
    if report.notes:
        yield from ("", *(textwrap.fill(note, _WIDTH) for note in report.notes))


def report_html(report: Report) -> str:
    style = files(__package__).joinpath("program_report.css").read_text(encoding="utf-8")
    segments = "".join(
        f'<span class="profile-{name.lower()}" style="flex:{seconds / report.seconds:.4f}"></span>'
        for name, seconds in report.parts.items()
    )
    legend = "".join(
        f'<span><i class="profile-{name.lower()}"></i>{name} {_time(seconds)}, '
        f"{_share(seconds, report.seconds)}</span>"
        for name, seconds in report.parts.items()
    )
    head = "<tr><th>time</th><th colspan=2>share of the kernels' time</th><th>kernel, loop and line</th></tr>"
    return (
        f'<div class="labkit-profile"><style>{style}</style>'
        f"<p><b>{escape(str(report.script))}</b> {escape(_outcome(report))}</p>"
        f'<div class="profile-parts">{segments}</div><div class="profile-legend">{legend}</div>'
        + f"<table>{head}{''.join(_html_rows(report))}</table>" * bool(report.kernels)
        + "".join(f'<p class="profile-note">{escape(note)}</p>' for note in report.notes)
        + "</div>"
    )


def _html_rows(report: Report) -> Iterator[str]:
    (shown, rest), whole = _kernels_shown(report), report.parts["kernels"]

    def row(kind: str, seconds: float, markup: str) -> str:
        bar = f'<div style="width:{seconds / (whole or 1):.1%}"></div>'
        cells = f"<td>{_time(seconds)}</td><td>{_share(seconds, whole)}</td><td>{bar}</td><td>{markup}</td>"
        return f'<tr class="profile-{kind}">{cells}</tr>'

    def source(line: Line | None, remark: str = "") -> str:
        place, code = escape(_place(line, report)), escape(_code(line, 200))
        return f"<small>{place}</small> <code>{code}</code> <small>{remark}</small>"

    for kernel in shown:
        yield row(
            "kernel", kernel.seconds, f"<b>{escape(kernel.name)}</b> <small>{_launches(kernel)}</small>"
        )
        for loop in _loops_shown(kernel, whole):
            why = re.sub("`(.*?)`", r"<code>\1</code>", escape(loop.why))
            yield row(
                "loop", loop.seconds, source(loop.line) + f'<div class="profile-why">{why}</div>' * bool(why)
            )
            for line, seconds in _lines_shown(loop, len(loop.lines)):
                yield row("line", seconds, source(line, "modelled" * (loop.time_source == "modelled")))
    if rest:
        yield row("kernel", sum(each.seconds for each in rest), escape(_others(rest)))


def report_page(report: Report) -> str:
    """A whole page, which needs no other file."""
    title = f"Profile of {escape(report.script.name)}"
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        '<meta name="viewport" content="width=device-width"></head>'
        f'<body style="max-width:70em;margin:2em auto;padding:0 1em;font:14px system-ui,sans-serif">'
        f"<h2>{title}</h2>{report_html(report)}</body></html>\n"
    )


@dataclass(frozen=True, repr=False)
class ReportView:
    """Shows itself in a notebook, and as text in a terminal."""

    report: Report

    def _repr_html_(self) -> str:
        return report_html(self.report)

    def __repr__(self) -> str:
        return report_text(self.report)


def _outcome(report: Report) -> str:
    if not report.frames:
        return f"{report.ending} after {_time(report.seconds)}. It showed no frame, so the run counts as one."
    in_kernels = _time(report.parts["kernels"] / report.frames)
    frames = f"{report.frames:,} frame{'s' * (report.frames != 1)}"
    return f"{report.ending} after {frames} and {_time(report.seconds)}. Kernels took {in_kernels} a frame."


def _kernels_shown(report: Report) -> tuple[list[KernelTime], list[KernelTime]]:
    """Those that get rows of their own, and the rest."""
    count = sum(each.seconds >= _LEAST_KERNEL_SHARE * report.parts["kernels"] for each in report.kernels)
    return list(report.kernels[:count]), list(report.kernels[count:])


def _loops_shown(kernel: KernelTime, whole: float) -> list[LoopTime]:
    loops = [each for each in kernel.loops if each.seconds >= _LEAST_KERNEL_SHARE * whole]
    return [each for each in loops if each.line or each.why or any(each.lines)]


def _lines_shown(loop: LoopTime, most: int) -> list[tuple[Line | None, float]]:
    """The longest lines of a hot loop, in the order of the source."""
    if not loop.is_hot or loop.time_source == "timed":
        return []
    longest = sorted(loop.lines.items(), key=lambda each: -each[1])[:most]
    kept = (each for each in longest if each[1] >= _LEAST_LINE_SHARE * loop.seconds)
    return sorted(kept, key=lambda each: each[0] or ())


def _others(kernels: list[KernelTime]) -> str:
    return shorten(f"other kernels: {', '.join(each.name for each in kernels)}", 90)


def _launches(kernel: KernelTime) -> str:
    if kernel.launches <= 1:
        return "1 launch" if kernel.launches else "no launch"
    return f"{kernel.launches:,} launches of {_time(kernel.seconds / kernel.launches)}"


def _place(line: Line | None, report: Report) -> str:
    if line is None:
        return "(no line)"
    folder = f"{report.script.resolve().parent}{os.sep}"
    path = os.path.realpath(line.file)
    return f"{path.removeprefix(folder) if path.startswith(folder) else os.path.basename(path)}:{line.number}"


def _code(line: Line | None, longest: int) -> str:
    return shorten(line.code, longest) if line else ""


def _time(seconds: float) -> str:
    return show_time(1e3 * seconds)


def _share(seconds: float, whole: float) -> str:
    return f"{seconds / (whole or 1):.1%}"
