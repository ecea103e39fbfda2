"""The Assembly tab: the instructions that were sampled, coloured by source line, beside another build's."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape

import ipywidgets as widgets

from labkit.base.span import Line
from labkit.profiling.experiment import Experiment
from labkit.profiling.results.measurement import Measurement
from labkit.profiling.times.profiler import ProfiledInstruction
from labkit.viz.panel import views
from labkit.viz.panel.chart import label

_COLOURS = ("76 141 201", "239 138 60", "47 158 99", "176 82 156", "242 193 78", "75 181 176", "209 69 59")
_MOST_INSTRUCTIONS = 3000


class AssemblyTab:
    """Calls `on_change` when its control changes. `show` must follow, unless it made the change."""

    def __init__(self, experiment: Experiment, on_change: Callable[[], None]) -> None:
        self._experiment = experiment
        self.beside = widgets.Dropdown(description="beside", layout={"width": "420px"})
        self.listings = widgets.HTML()
        self.widget = widgets.VBox([self.beside, self.listings])
        self.beside.observe(lambda _: on_change(), "value")

    def show(self, measurement: Measurement) -> None:
        others = [each for each in self._experiment.measurements if each.kernels and each is not measurement]
        chosen = self.beside.value
        self.beside.options = [("nothing", None), *((label(each), each) for each in others)]
        self.beside.value = chosen if chosen in others else None
        shown = [self._experiment.time_lines(each) for each in (measurement, self.beside.value) if each]
        self.listings.value = assembly_html(shown)


def assembly_html(measurements: Sequence[Measurement]) -> str:
    """A line has the same colour in every listing."""
    every = (each for measurement in measurements for rows in measurement.assembly.values() for each in rows)
    lines = sorted({each.line for each in every if each.line and each.samples})
    colours = dict(zip(lines, itertools.cycle(_COLOURS)))
    columns = [
        f"<div><b>{escape(label(each))}</b>{''.join(_listings(each, colours)) or _no_assembly(each)}</div>"
        for each in measurements
    ]
    return f'<div class="labkit-assembly">{"".join(columns)}</div>'


def _no_assembly(measurement: Measurement) -> str:
    on_gpu = measurement.kernels and measurement.values["arch"] == "cuda"
    return views.hint("A GPU's code is not sampled; see the Code tab." if on_gpu else "No kernel ran.")


def _listings(measurement: Measurement, colours: Mapping[Line, str]) -> Iterator[str]:
    whole = sum(each.samples for rows in measurement.assembly.values() for each in rows)
    for kernel, instructions in measurement.assembly.items():
        rows, latest = [], None
        for is_hot, run in itertools.groupby(_blocks(instructions), lambda block: _is_hot(block, whole)):
            members = list(itertools.chain.from_iterable(run))
            if not is_hot:
                rows.append(f'<div class="labkit-hint">  … {len(members)} that rarely run</div>')
            for each in members * is_hot:
                rows += [f"<div>{escape(each.label)}</div>"] * bool(each.label)
                rows.append(_row(each, whole, colours, names_line=each.line != latest))
                latest = each.line
        cut = views.hint(f"{len(rows) - _MOST_INSTRUCTIONS} more rows") * (len(rows) > _MOST_INSTRUCTIONS)
        heading = views.hint(f"{kernel}: share of all {whole:,} samples, line, instruction")
        yield f'{heading}<pre class="labkit-listing">{"".join(rows[:_MOST_INSTRUCTIONS])}</pre>{cut}'


def _blocks(instructions: Sequence[ProfiledInstruction]) -> Iterator[Sequence[ProfiledInstruction]]:
    starts = [at for at, each in enumerate(instructions) if each.label]
    return (instructions[start:end] for start, end in itertools.pairwise([*starts, len(instructions)]))


def _is_hot(block: Sequence[ProfiledInstruction], whole: int) -> bool:
    """Without any samples, everything is shown."""
    return 200 * sum(each.samples for each in block) >= whole


def _row(row: ProfiledInstruction, whole: int, colours: Mapping[Line, str], *, names_line: bool) -> str:
    share = f"{row.samples / whole:.1%}" if row.samples else ""
    style = f' style="background:rgb({colours[row.line]} / 0.2)"' if row.line and row.line in colours else ""
    source = row.line.code if row.line and names_line else ""
    number = row.line.number if row.line else ""
    code = escape(f"{share:>6} {number:>4}  {row.text:<44}")
    return f'<div{style}>{code} <span class="labkit-hint">{escape(source)}</span></div>'
