"""Runs a kernel, and shows what the compiler made of it."""

import dataclasses
from contextlib import contextmanager

from labkit.compiler.ir.parser import parse_ir
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.ir.remarks import Kind
from labkit.runtime import config, launch_hook

_DECLARATIONS = ("  @", "  tree", "  scratch", "  array")


@contextmanager
def options(**changes):
    current = config.current()
    with config.using(dataclasses.replace(current, options=current.options.changed(**changes))):
        yield


class Launch(launch_hook.LaunchHook):
    """One call of a kernel. With a `target`, the listings are for that processor."""

    def __init__(self, kernel, *args, target=None, **option_changes):
        with options(**{"threads": 2, **option_changes}), launch_hook.observing(self):
            self.result = kernel(*args)
        recipe = self.program.executable.recipe
        self.listings = dataclasses.replace(recipe, target=target or recipe.target).listings()
        remarks = self.program.executable.remarks
        self.notes = "\n".join(str(each) for each in remarks if each.kind is not Kind.PLAN)
        self.plans = [each.get("plan") for each in remarks if each.kind is Kind.PLAN]

    def launched(self, program, seconds):
        self.program = program

    def ir(self, stage):
        """The ops after a stage, without the declarations and the line numbers."""
        lines = [line.partition("#")[0].rstrip() for line in self.listings[stage].splitlines()[1:]]
        return "\n".join(line for line in lines if not line.startswith(_DECLARATIONS))

    def fast_path(self):
        """The vector code that runs away from the edges."""
        return self.ir("vectorized").partition("leave ^done")[0]


def rewritten(text, run_pass):
    """The ops of a kernel, given as text, after one pass."""
    lines = print_ir(run_pass(parse_ir(text))).splitlines()[1:]
    return [line[2:] for line in lines if not line.startswith(_DECLARATIONS)]
