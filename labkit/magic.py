"""`%%tikernel` and `%tiprofile`, which build an experiment and show its panel, and `%tirun`."""

import argparse
import functools
import keyword
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from IPython.core.error import UsageError
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class
from IPython.display import display
from IPython.utils.capture import capture_output

from labkit import profile_command
from labkit.base.taichi_alias import standing_in
from labkit.gui.jupyter_kernel import running_cell_id
from labkit.profiling.counters.sources import Method, prepare
from labkit.profiling.experiment import Experiment, check_variable
from labkit.profiling.jobs import CannotSendError
from labkit.profiling.knobs import KNOBS
from labkit.profiling.programs.running import run_program
from labkit.profiling.programs.script import run_script
from labkit.profiling.tracebacks import hiding_our_frames
from labkit.profiling.tuning.precision import DEFAULT_STEPS, check_bound
from labkit.profiling.tuning.tuner import DEFAULT_BUDGET_S, check_budget, check_searchable
from labkit.profiling.verdicts.outputs import UnknownOutputError
from labkit.profiling.versions import History
from labkit.profiling.workload import Cell, NoStepError
from labkit.viz.panel.widget import Panel
from labkit.viz.program_report import ReportView

_MOST_HISTORIES = 256
_BACKSLASH_IS_SEPARATOR = os.sep == "\\"


class Options(NamedTuple):
    """`values` lists the texts given for each knob and variable."""

    values: dict[str, list[str]]
    variables: list[str]
    output: str | None
    counters: str
    caches: str | None
    client: str | None
    budget_s: float | None
    """None unless it is to tune."""
    quantize: dict[str, Any]
    """The arguments of `Experiment.quantize`, if any."""
    outputs: list[str]
    against: str | None
    fresh: bool
    taichi: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        flags = ", ".join(action.option_strings[0] for action in self._actions)
        raise UsageError(f"{message}; the options are {flags}")


_parser = _Parser("%%tikernel", add_help=False, allow_abbrev=False)
for _knob in KNOBS.values():
    _parser.add_argument(
        _knob.flag, dest=_knob.name, action="append", default=[], metavar="A,B", help=_knob.help
    )
_parser.add_argument(
    "--set", action="append", default=[], metavar="NAME=A,B", help="Overrides a top-level assignment."
)
_parser.add_argument("--counters", default="auto", help="auto, hardware, simulated or off.")
_parser.add_argument("--caches", help="What the model simulates: machine, toy, or as in 64/32K:8,1M:16.")
_parser.add_argument("--tune", action="store_true", help="Searches for the fastest configuration.")
_parser.add_argument("--budget", type=float, metavar="SECONDS", help=f"For --tune; {DEFAULT_BUDGET_S:g}.")
_parser.add_argument("--quantize", metavar="X,Y", help="Finds the narrowest types of these fields.")
_parser.add_argument("--error", type=float, help="For --quantize: the bound on the relative error.")
_parser.add_argument("--steps", type=int, help=f"For --quantize: the length of the run; {DEFAULT_STEPS}.")
_parser.add_argument("--watch", metavar="X,Y", help="For --quantize: the results that count; all.")
_parser.add_argument(
    "--outputs", action="append", default=[], metavar="X,Y", help="The results that count; all."
)
_parser.add_argument("--against", metavar="NAME", help="Compares the cell with this experiment.")
_parser.add_argument("--fresh", action="store_true", help="Forgets the cell's earlier texts.")
_parser.add_argument("--taichi", action="store_true", help="Lets the cell's modules say `import taichi`.")
_parser.add_argument("--client", metavar="NAME", help="Measures on the workers of this Dask client.")
_parser.add_argument("-o", dest="output", metavar="NAME", help="Binds the experiment to NAME.")


@contextmanager
def _usage_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{prefix}{error}") from None


def _words(line: str, *, comments: bool = False) -> list[str]:
    """The words of a magic's line, as a POSIX shell splits them, except that a Windows path stays whole."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, "#" if comments else ""
    if _BACKSLASH_IS_SEPARATOR:
        words.escape = ""
    return list(words)


def parse_options(line: str) -> Options:
    """Raises a one-line `UsageError` for whatever is wrong without a look at the cell."""
    with _usage_errors():
        given = _parser.parse_args(_words(line, comments=True))
    with _usage_errors("--counters: "):
        Method.for_lab(given.counters)
    with _usage_errors("--caches: "):
        Method.for_lab(given.counters, given.caches)
    if given.output is not None and (not given.output.isidentifier() or keyword.iskeyword(given.output)):
        raise UsageError(f"-o: {given.output!r} is not a Python name")
    values: dict[str, list[str]] = {}
    for name, knob in KNOBS.items():
        for text in getattr(given, name):
            with _usage_errors(f"{knob.flag}: "):
                values.setdefault(name, []).extend(map(knob.parse, _split(text)))
    variables = []
    for setting in given.set:
        name, _, text = setting.partition("=")
        if not name.isidentifier() or not all(_split(text)):
            raise UsageError(f"--set: {setting!r} is not of the form NAME=A,B")
        variables.append(name)
        values.setdefault(name, []).extend(_split(text))
    searches = _budget(given, values), _quantize_arguments(given)
    outputs = [name for text in given.outputs for name in _split(text)]
    if not all(outputs):
        raise UsageError("--outputs: give the names of results, as in --outputs u,total")
    settings = given.output, given.counters, given.caches, given.client
    return Options(values, variables, *settings, *searches, outputs, given.against, given.fresh, given.taichi)


def _budget(given: argparse.Namespace, values: dict[str, list[str]]) -> float | None:
    if not given.tune:
        if given.budget is not None:
            raise UsageError("--budget needs --tune")
        return None
    with _usage_errors("--tune: "):
        check_searchable(values)
        return check_budget(DEFAULT_BUDGET_S if given.budget is None else given.budget)


def _quantize_arguments(given: argparse.Namespace) -> dict[str, Any]:
    if given.quantize is None:
        if (given.error, given.steps, given.watch) != (None, None, None):
            raise UsageError("--error, --steps and --watch need --quantize, which names the fields")
        return {}
    if given.error is None:
        raise UsageError("--quantize needs a bound, as in --error 1e-3")
    steps = DEFAULT_STEPS if given.steps is None else given.steps
    with _usage_errors("--quantize: "):
        check_bound(given.error, steps)
    watch = _split(given.watch) if given.watch else []
    return {"fields": _split(given.quantize), "error": given.error, "steps": steps, "watch": watch}


def _split(text: str) -> list[str]:
    """Split at the commas outside brackets, so that a value may be a tuple."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]


@contextmanager
def _quiet(*, taichi: bool = False) -> Iterator[None]:
    """Swallows what a repeat of the cell prints, displays or plots."""
    pyplot: Any = sys.modules.get("matplotlib.pyplot")
    figures = pyplot.get_fignums() if pyplot else []
    if figures:
        pyplot.figure()  # Or the repeat would draw on the figure of the first run.
    try:
        with capture_output(), standing_in() if taichi else nullcontext():
            yield
    finally:
        for number in set(pyplot.get_fignums() if pyplot else ()) - set(figures):
            pyplot.close(number)


@magics_class
class LabMagics(Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.panels: dict[str | None, Panel] = {}
        """The latest panel of each notebook cell."""
        self._cell_id: str | None = None
        self._previous: Panel | None = None
        """The panel from the running cell's last run, until it is known that the new options are right."""
        self._histories: dict[str, History] = {}
        """By cell id, the latest last."""
        self._is_in_editor = False
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def _before_cell(self, info: ExecutionInfo) -> None:
        # A text that a cell passes to `run_cell` stays out of the history, and is not that cell.
        self._cell_id = info.cell_id or (running_cell_id() if info.store_history else None)
        # Texts that a cell passes to `run_cell_magic` are no edits of each other.
        self._is_in_editor = "%%tikernel" in (info.raw_cell or "")
        if self._cell_id:
            self._previous = self.panels.pop(self._cell_id, None)

    def _after_cell(self, result: ExecutionResult | None) -> None:
        if self._previous and result and isinstance(result.error_in_exec, UsageError):
            self.panels[self._cell_id], self._previous = self._previous, None
            self.panels[self._cell_id].show_again()
        self._close_previous()

    def _close_previous(self) -> None:
        if self._previous:
            self._previous.close()
        self._previous = None

    def _history(self, *, fresh: bool) -> History | None:
        """That of the cell that is running, if the front end says which it is."""
        if not (self._cell_id and self._is_in_editor):
            return None
        kept = self._histories.pop(self._cell_id, None)
        history = History() if fresh or kept is None else kept
        self._histories = dict([*self._histories.items(), (self._cell_id, history)][-_MOST_HISTORIES:])
        return history

    @cell_magic
    @hiding_our_frames
    def tikernel(self, line: str, cell: str) -> object:
        """Measure the cell's last statement under every combination of the listed values."""
        options = parse_options(line)
        client = self.shell.user_ns.get(options.client)
        if options.client and client is None:
            raise UsageError(f"--client: no earlier cell has bound {options.client!r} to a Dask client")
        against: dict[str, Any] = {
            name: self.shell.user_ns.get(name) for name in [options.against] if name is not None
        }
        if not all(isinstance(each, Experiment) for each in against.values()):
            raise UsageError(
                f"--against: {options.against!r} is no experiment; bind one with -o in another cell"
            )
        # Transforming drops leading blank lines. With them and the magic's, lines number as in the editor.
        blank_lines = cell.count("\n", 0, len(cell) - len(cell.lstrip()))
        source = "\n" * (1 + blank_lines) + self.shell.transform_cell(cell)
        filename = self.shell.compile.cache(source, self.shell.execution_count - 1)
        try:
            workload = Cell(source, filename, self.shell.user_ns)
            with _usage_errors("--set: "):
                for name in options.variables:
                    check_variable(name, workload.variables)
            with standing_in() if options.taichi else nullcontext():
                experiment = Experiment(
                    workload,
                    counters=options.counters,
                    caches=options.caches,
                    client=client,
                    outputs=options.outputs,
                    against=against,
                    history=self._history(fresh=options.fresh),
                    quiet=functools.partial(_quiet, taichi=options.taichi),
                )
        except (NoStepError, CannotSendError) as error:
            raise UsageError(str(error)) from None
        except UnknownOutputError as error:
            raise UsageError(f"--outputs: {error}") from None
        with _usage_errors():
            if options.budget_s is None:
                configurations = experiment.combinations(options.values)
            else:  # Only for the controls. A search can take more combinations than a sweep.
                configurations = [
                    each
                    for name, texts in options.values.items()
                    for each in experiment.combinations({name: texts})
                ]
        if options.output:
            self.shell.user_ns[options.output] = experiment
        self._close_previous()
        panel = self.panels[self._cell_id] = Panel(experiment, configurations)
        panel.show()
        if options.budget_s is None:
            panel.sweep([each for each in configurations if each])
        else:
            with panel.busy() as report:
                experiment.tune(options.budget_s, options.values, progress=report)
        if options.quantize:
            with panel.busy() as report, _usage_errors("--quantize: "):
                experiment.quantize(**options.quantize, progress=report)
        for name, values in options.values.items():
            if reason := experiment.why_inert(name, values):
                print(f"{KNOBS[name].flag if name in KNOBS else f'--set {name}'} has no effect: {reason}")
        for problem in dict.fromkeys(
            each.counter_error for each in experiment.measurements if each.counter_error
        ):
            print(f"No counters: {problem}")
        return experiment.value

    tikernel.__doc__ = f"{tikernel.__doc__}\n\n{_parser.format_help()}"

    @line_magic
    @hiding_our_frames
    def tirun(self, line: str) -> None:
        """`%tirun SCRIPT [ARGUMENT ...]` runs an unmodified Taichi script, with its windows as widgets."""
        with _usage_errors():
            words = _words(line)
        if not words:
            raise UsageError("usage: %tirun SCRIPT [ARGUMENT ...]")
        if not (path := Path(words[0]).expanduser()).is_file():
            raise UsageError(f"there is no file {words[0]}")
        run_script(path, words[1:])

    @line_magic
    @hiding_our_frames
    def tiprofile(self, line: str) -> None:
        """Profile a Taichi program, and open one of its frames in the lab."""
        with _usage_errors():
            request = profile_command.parse(_words(line), in_notebook=True)
        self._close_previous()
        run = run_program(request.script, request.arguments, request.frames, request.seconds)
        report = profile_command.report_on(run, request)
        display(ReportView(report))
        try:
            with _usage_errors():
                experiment = profile_command.experiment_on(run, report, request, _quiet)
            if request.name:
                self.shell.user_ns[request.name] = experiment
            panel = self.panels[self._cell_id] = Panel(experiment)
            panel.show()
            panel.sweep([])
            if request.tune and not run.error:
                with panel.busy() as progress:
                    profile_command.tune(experiment, request, progress)
        finally:
            if run.error and not isinstance(run.error, SystemExit):
                raise run.error from run.error.__cause__

    tiprofile.__doc__ = f"{tiprofile.__doc__}\n\n{profile_command.new_parser(in_notebook=True).format_help()}"


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(LabMagics)
    prepare()
