"""Run an unmodified Taichi script, and say where its time goes and why."""

import argparse
import sys
import traceback

from labkit import profile_command
from labkit.runtime.progress import console_progress

_INTERRUPTED = 130  # The status that a shell gives a process that Ctrl-C has ended.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    profile_command.add_arguments(parser)


def run(given: argparse.Namespace) -> None:
    """The exit status is the script's."""
    try:
        request = profile_command.request_of(given)
    except ValueError as error:
        sys.exit(f"labkit profile: {error}")
    from labkit.profiling.programs.running import run_program
    from labkit.profiling.sandbox.isolation import no_printing
    from labkit.viz.program_report import report_text

    program = run_program(request.script, request.arguments, request.frames, request.seconds)
    if program.error and not isinstance(program.error, SystemExit | KeyboardInterrupt):
        traceback.print_exception(program.error)
    try:
        report = profile_command.report_on(program, request)
        print(f"\n{report_text(report)}", flush=True)
        if request.tune and not program.error:
            try:
                experiment = profile_command.experiment_on(program, report, request, no_printing)
            except ValueError as error:
                sys.exit(f"labkit profile: {error}")
            with console_progress() as progress:
                profile_command.tune(experiment, request, progress)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    if isinstance(program.error, SystemExit):
        raise program.error
    if program.error:
        sys.exit(_INTERRUPTED if isinstance(program.error, KeyboardInterrupt) else 1)
