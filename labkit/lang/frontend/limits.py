"""How deep the code of a kernel may be. The front end recurses, and makes room for that on Python's stack."""

from contextlib import AbstractContextManager

from labkit.base.errors import TaichiCompilationError
from labkit.base.nesting import MAX_NESTING, extra_frames
from labkit.lang.core.diagnostics import hinted
from labkit.lang.functions.source import Source

MAX_CALL_DEPTH = 1000

_FRAMES_PER_NODE = 6
_HINT = "use a loop in place of the chain of calls; only a `ti.real_func` can call itself at run time"


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        problem = f"branches, loops and early returns nest more than {MAX_NESTING} deep here"
        raise TaichiCompilationError(hinted(problem, _HINT))


def check_call_depth(depth: int) -> None:
    if depth > MAX_CALL_DEPTH:
        problem = f"calls of `ti.func` nest more than {MAX_CALL_DEPTH} deep here"
        raise TaichiCompilationError(hinted(problem, _HINT))


def room_for(source: Source) -> AbstractContextManager[None]:
    """Raise Python's recursion limit by enough to walk this function's syntax tree."""
    return extra_frames(_FRAMES_PER_NODE * source.depth)
