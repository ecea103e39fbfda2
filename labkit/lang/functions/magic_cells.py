"""Finds the source of a function that a magic such as `%%time` defined. IPython gives it no file."""

import __future__

import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FrameType

from labkit.base.ipython import running_shell
from labkit.lang.functions.code_objects import nested_code


def lines_of(code: CodeType) -> list[str]:
    """The lines of the cell that holds the definition, or none."""
    shell = running_shell()
    if shell is None:
        return []
    # `%%timeit` compiles its cell inside a function, so its code can equal nothing that is compiled here.
    is_timeit = code.co_filename == "<magic-timeit>"
    flags = code.co_flags & __future__.annotations.compiler_flag
    earlier = (cell.lstrip() for cell in reversed(shell.history_manager.input_hist_raw))
    for cell in (*_running_cells(), *(cell.partition("\n")[2] for cell in earlier if cell.startswith("%%"))):
        source = shell.transform_cell(cell)
        with suppress(SyntaxError, ValueError):
            if is_timeit or code in nested_code(compile(source, "<cell>", "exec", flags, dont_inherit=True)):
                return list(source.splitlines(keepends=True))
    return []


def _running_cells() -> Iterator[str]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == "run_cell_magic":
            yield frame.f_locals["cell"]
        frame = frame.f_back
