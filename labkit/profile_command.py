"""What `labkit profile` and `%tiprofile` share: their options, and the steps after the program has run.

`labkit --help` imports this, so the heavy libraries are imported where they are needed.
"""

import argparse
import json
import keyword
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from labkit.runtime.progress import Progress, console_progress

if TYPE_CHECKING:
    from labkit.profiling.experiment import Experiment
    from labkit.profiling.programs.report import Report
    from labkit.profiling.programs.running import ProgramRun
    from labkit.profiling.sandbox.isolation import Quiet

DEFAULT_SECONDS, DEFAULT_BUDGET_S = 10.0, 60.0

_OPTIONS: dict[str, dict[str, Any]] = {
    "--frames": {"type": int, "metavar": "N", "help": "stop after N calls of a GUI's `show`"},
    "--seconds": {
        "type": float,
        "metavar": "S",
        "help": f"stop after S seconds; {DEFAULT_SECONDS:g} unless --frames is given",
    },
    "--html": {"type": Path, "metavar": "FILE", "help": "write the report as one page"},
    "--json": {"type": Path, "metavar": "FILE", "help": "write the time of each line"},
    "--tune": {"action": "store_true", "help": "search for faster layouts and loop plans, and print a patch"},
    "--budget": {"type": float, "metavar": "S", "help": f"seconds for --tune; {DEFAULT_BUDGET_S:g}"},
    "--outputs": {"metavar": "X,Y", "help": "the fields that a change must leave alike"},
    "--patch": {"type": Path, "metavar": "FILE", "help": "write the patch of --tune"},
}
_NOTEBOOK_OPTIONS = _OPTIONS | {"-o": {"metavar": "NAME", "help": "bind the frame's experiment to NAME"}}
_RULE = "These options are labkit's, before or after SCRIPT. Other words, and all after --, are the script's."


class Request(NamedTuple):
    script: Path
    arguments: list[str]
    frames: int | None
    seconds: float | None
    html: Path | None
    json: Path | None
    patch: Path | None
    tune: bool
    budget_s: float
    outputs: list[str]
    name: str | None
    """What `-o` binds."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def add_arguments(parser: argparse.ArgumentParser, *, in_notebook: bool = False) -> None:
    parser.usage, parser.epilog = "%(prog)s [OPTION ...] SCRIPT [ARGUMENT ...]", _RULE
    for flag, settings in (_NOTEBOOK_OPTIONS if in_notebook else _OPTIONS).items():
        parser.add_argument(flag, **settings)
    parser.add_argument(
        "words", metavar="SCRIPT", nargs=argparse.REMAINDER, help="the script and its arguments"
    )


def new_parser(*, in_notebook: bool) -> argparse.ArgumentParser:
    parser = _Parser("%tiprofile", add_help=False, allow_abbrev=False)
    add_arguments(parser, in_notebook=in_notebook)
    return parser


def parse(words: Sequence[str], *, in_notebook: bool) -> Request:
    return request_of(new_parser(in_notebook=in_notebook).parse_args(words), in_notebook=in_notebook)


def request_of(given: argparse.Namespace, *, in_notebook: bool = False) -> Request:
    """`given` has the options before the script, and the other `words`. Raises a one-line `ValueError`."""
    ours, theirs = _partition(given.words, _NOTEBOOK_OPTIONS if in_notebook else _OPTIONS)
    new_parser(in_notebook=in_notebook).parse_args(ours, given)
    if not theirs:
        raise ValueError("give the script to profile")
    if not os.path.isfile(theirs[0]):
        raise ValueError(f"there is no file {theirs[0]!r}")
    for name in ("frames", "seconds", "budget"):
        if (value := getattr(given, name)) is not None and not 0 < value < math.inf:
            raise ValueError(f"--{name} takes a positive number, not {value:g}")
    for name in ("budget", "patch", *["outputs"] * (not in_notebook)):
        if getattr(given, name) and not given.tune:
            raise ValueError(f"--{name} needs --tune")
    output = getattr(given, "o", None)
    if output is not None and (not output.isidentifier() or keyword.iskeyword(output)):
        raise ValueError(f"-o: {output!r} is not a Python name")
    script = Path(theirs[0])
    html, lines, patch = (_writable(name, getattr(given, name), script) for name in ("html", "json", "patch"))
    seconds = given.seconds or (None if given.frames else DEFAULT_SECONDS)
    budget_s = given.budget or DEFAULT_BUDGET_S
    outputs = [] if given.outputs is None else [each.strip() for each in given.outputs.split(",")]
    if not all(outputs):
        raise ValueError("--outputs: give the names of fields, as in --outputs solver.x,solver.v")
    files = html, lines, patch
    return Request(script, theirs[1:], given.frames, seconds, *files, given.tune, budget_s, outputs, output)


def _partition(words: Sequence[str], options: dict[str, dict[str, Any]]) -> tuple[list[str], list[str]]:
    """Our options with their values, and the rest."""
    ours, theirs, rest = list[str](), list[str](), iter(words)
    for word in rest:
        flag, has_value, _ = word.partition("=")
        if word == "--":
            theirs += rest
        elif flag not in options:
            theirs.append(word)
        else:
            ours.append(word)
            if "metavar" in options[flag] and not has_value and (value := next(rest, None)) is not None:
                ours.append(value)
    return ours, theirs


def _writable(option: str, path: Path | None, script: Path) -> Path | None:
    """Checked first, so that a long run is not lost."""
    if path is None:
        return None
    if path.is_dir() or not (
        path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise ValueError(f"--{option}: cannot write to {path}")
    if path.resolve() == script.resolve():
        raise ValueError(f"--{option}: {path} is the script itself")
    return path.absolute()


def report_on(run: "ProgramRun", request: Request) -> "Report":
    """Makes the report, and writes the files that were asked for."""
    from labkit.profiling.programs.report import make_report
    from labkit.viz.program_report import report_page

    with console_progress() as progress:
        report = make_report(run, progress)
    if request.json:
        request.json.write_text(json.dumps({"lines": report.rows}, indent=1) + "\n", encoding="utf-8")
    if request.html:
        request.html.write_text(report_page(report), encoding="utf-8")
    return report


def experiment_on(run: "ProgramRun", report: "Report", request: Request, quiet: "Quiet") -> "Experiment":
    """The experiment whose step is one frame. Raises a one-line `ValueError` if there can be none."""
    from labkit.profiling.programs.frame_experiment import FrameExperiment
    from labkit.profiling.results.measurement import described
    from labkit.profiling.verdicts.outputs import UnknownOutputError

    if run.frame is None:
        raise ValueError("there is no frame to measure, because the program launched no kernel")
    frame = run.frame.shortened({each.name: each.seconds / (each.launches or 1) for each in report.kernels})
    try:
        experiment = FrameExperiment(frame, quiet, report.accesses, request.outputs)
    except UnknownOutputError as error:
        raise ValueError(f"--outputs: {error}") from None
    except Exception as error:
        raise ValueError(
            f"there is no frame to measure, because repeating it raises {described(error)}"
        ) from None
    print(f"\nThe step is {frame.description}.")
    if not experiment.counting:
        print("Its cache misses are not counted, because that would take too long.")
    if experiment.unstable:
        print(
            f"Not compared, as even one thread or scalar code changes them: {', '.join(experiment.unstable)}."
        )
    return experiment


def tune(experiment: "Experiment", request: Request, progress: Progress) -> None:
    """Prints the winner and its patch."""
    from labkit.profiling.tuning import tuner

    tuning = experiment.tuning = tuner.tune(experiment, request.budget_s, {}, progress)
    progress("", None)
    print(tuning.summary)
    if request.patch:
        request.patch.write_text(tuning.patch, encoding="utf-8", newline="")
    if tuning.patch:
        print(f"\nApply this in {tuning.edits.folder}, with `git apply` or `patch -p1`:\n")
        print(tuning.patch, end="")
