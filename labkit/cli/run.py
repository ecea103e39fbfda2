"""Run an unmodified Taichi script, with labkit standing in for `taichi`."""

import argparse
import sys

from labkit.base.taichi_alias import child_environment
from labkit.cli.handover import hand_over_to_python


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "labkit run SCRIPT [ARGUMENT ...]"
    # One list, because argparse would drop a `--` that follows a positional of its own.
    parser.add_argument(
        "words", metavar="SCRIPT", nargs=argparse.REMAINDER, help="the script and its arguments"
    )


def run(given: argparse.Namespace) -> None:
    """Python itself takes over, so arguments, tracebacks, signals and the exit status are all its own."""
    if not given.words:
        sys.exit("usage: labkit run SCRIPT [ARGUMENT ...]")
    hand_over_to_python(given.words, child_environment())
