"""The `labkit` command.

Each subcommand is the module of its name, with a one-line summary as its docstring, `add_arguments(parser)`
and `run(given)`. All are imported for `--help`, so they import heavy libraries inside `run`.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

COMMANDS = ("lab", "grade", "example", "run", "profile", "video", "gif", "diagnose", "bench")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("labkit", description="A performance laboratory in Jupyter.")
    commands = parser.add_subparsers(required=True, dest="command")
    modules = {name: importlib.import_module(f"labkit.cli.{name}") for name in COMMANDS}
    for name, module in modules.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.add_arguments(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    given, unknown = parser.parse_known_args(arguments)
    if "passed_on" in given:
        given.passed_on = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # On Windows, a pipe takes only one code page.
    modules[given.command].run(given)
