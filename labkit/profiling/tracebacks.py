"""Keeps labkit's own frames out of the traceback of a user's error or interrupt."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from labkit.base.errors import Diagnostic, InternalError, TaichiCompilationError, TaichiRuntimeError
from labkit.profiling.sandbox.reachability import is_users_module

# Any other error from our code may be a bug and keeps all its frames, unless it points at a user's line.
_NO_BUGS = (KeyboardInterrupt, MemoryError, SyntaxError, TaichiCompilationError, TaichiRuntimeError)

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def hiding_our_frames(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    @functools.wraps(function)
    def wrapper(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            _hide_our_frames(error, seen=set())
            raise  # A bare `raise` does not add this frame again.

    return wrapper


def _hide_our_frames(error: BaseException | None, seen: set[int]) -> None:
    """The frames of a library belong to whoever called it."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    kept, is_ours, entry = [], True, error.__traceback__
    while entry:
        module = entry.tb_frame.f_globals.get("__name__") or "__main__"
        is_ours = module.partition(".")[0] == "labkit" or (is_ours and not is_users_module(module))
        kept += [] if is_ours else [entry]
        entry = entry.tb_next
    is_expected = isinstance(error, _NO_BUGS) or any(isinstance(each, Diagnostic) for each in error.args)
    if isinstance(error, InternalError) or (is_ours and not is_expected):
        return
    for outer, inner in zip(kept, [*kept[1:], None], strict=False):
        outer.tb_next = inner
    error.__traceback__ = kept[0] if kept else None
    for earlier in (error.__cause__, error.__context__):
        _hide_our_frames(earlier, seen)
