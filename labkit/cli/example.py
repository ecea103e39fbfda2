"""List, run or print the examples."""

import argparse
import ast
import contextlib
import runpy
import sys
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / "examples"


def summaries() -> dict[str, str]:
    """The first line of each example's docstring, found without importing it."""
    paths = sorted(_FOLDER.glob("[!_]*.py"))
    return {
        path.stem: (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        for path in paths
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="without it, the examples are listed")
    parser.add_argument("-p", "--print", action="store_true", help="print the source and do not run it")


def run(given: argparse.Namespace) -> None:
    examples = summaries()
    if given.name is None:
        width = max(map(len, examples))
        print(*(f"{name:{width}}  {summary}" for name, summary in examples.items()), sep="\n")
        return
    name = given.name.removesuffix(".py")
    if name not in examples:
        sys.exit(f"labkit: there is no example `{name}`; there are {', '.join(examples)}")
    if given.print:
        print((_FOLDER / f"{name}.py").read_text(encoding="utf-8"), end="")
        return
    from labkit.gui.viewer import ClosedError

    sys.argv = [name]
    with contextlib.suppress(ClosedError):
        runpy.run_module(f"labkit.examples.{name}", run_name="__main__", alter_sys=True)
