"""Records which Python functions run while a kernel compiles.

Python calls special methods such as `__float__` and `__eq__` without their names appearing in any code, so
only a profile hook can tell which of them ran. The hook slows every call, so it is on only while the front
end handles a value that may run the user's code.
"""

import sys
import sysconfig
from pathlib import Path
from types import BuiltinFunctionType, CodeType, EllipsisType, FrameType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from labkit.lang.values.struct import Struct

_CORE = tuple(
    str(Path(__file__).parents[2] / name) for name in ("lang", "base", "layouts", "runtime", "compiler")
)
_LIBRARIES = ("<frozen", *_CORE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_IMMUTABLE_TYPE = 1 << 8  # The flag of the classes that are written in C.
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "__reduce_ex__"})
# No operation on a value of one of these types runs the user's code.
_INERT = frozenset(
    {bool, int, float, str, range, type, NoneType, EllipsisType, ModuleType, BuiltinFunctionType, np.ndarray}
    | set(np.sctypeDict.values())
)


class Calls(NamedTuple):
    """The functions that have run, and the objects that they used, by id."""

    globals_of: dict[CodeType, dict[str, Any]]  # For each function of the user's.
    operands: dict[int, Any]  # The arguments of special methods, and the values that switched the hook on.
    reflected: dict[int, Any]  # The arguments of library functions that may read any attribute.
    is_complete: bool = True  # False if another profiler holds the hook.


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class CallLog:
    """The profile hook. It ignores installed libraries, unless the kernel is part of them."""

    def __init__(self, kernel: FunctionType) -> None:
        self._package = str(kernel.__module__).partition(".")[0]
        self._calls = Calls({}, {}, {})
        self.is_on = False

    def is_users_code(self, code: CodeType, namespace: dict[str, Any]) -> bool:
        module = str(namespace.get("__name__"))
        if code.co_filename == "<string>":  # A method that was generated for a dataclass or a named tuple.
            return not module.startswith("namedtuple_") and self._is_users(
                namespace.get("__file__", ""), module
            )
        return self._is_users(code.co_filename, module)

    def is_users_module(self, name: str) -> bool:
        file = getattr(sys.modules.get(name), "__file__", None)
        return self._is_users(file, name) if file else name not in sys.builtin_module_names

    def is_users_class(self, kind: type) -> bool:
        # A class that `exec` has made says that it is built in.
        return not kind.__flags__ & _IMMUTABLE_TYPE and (
            kind.__module__ == "builtins" or self.is_users_module(kind.__module__)
        )

    def _is_users(self, file: str, module: str) -> bool:
        return not file.startswith(_LIBRARIES) or module.partition(".")[0] == self._package != "labkit"

    def notice(self, value: Any) -> None:
        """Switch on, if an operation on this value may run the user's code."""
        kind = type(value)
        if kind in _INERT:
            return
        if kind is slice:
            self.notice([value.start, value.stop, value.step])
        elif kind in (list, tuple, dict):
            items = [*value, *value.values()] if kind is dict else value
            for item in () if _INERT.issuperset(map(type, items)) else items:
                self.notice(item)
        elif not is_ours(kind):
            self._calls.operands[id(value)] = value
            self.switch(True)

    def switch(self, on: bool) -> bool:
        """Returns whether it was on before."""
        was_on, self.is_on = self.is_on, on
        if on != was_on:
            if sys.getprofile() == (None if on else self._record):
                sys.setprofile(self._record if on else None)
            else:
                self._calls = self._calls._replace(is_complete=False)
        return was_on

    def take(self) -> Calls:
        """Switch off, and give what has run since the last time."""
        self.switch(False)
        calls, self._calls = self._calls, Calls({}, {}, {})
        return calls

    def _record(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or (code := frame.f_code).co_filename.startswith(_CORE):
            return
        if self.is_users_code(code, frame.f_globals):
            self._calls.globals_of[code] = frame.f_globals
            if is_special(code.co_name):
                self._calls.operands.update(_arguments(frame))
        elif not _REFLECTION.isdisjoint(code.co_names):
            self._calls.reflected.update(_arguments(frame))


def is_ours(kind: type) -> bool:
    """Whether all the operators of a class are labkit's."""
    if issubclass(kind, Struct):
        return not any(is_special(name) and type(each) is FunctionType for name, each in kind.methods.items())
    return str(kind.__module__).startswith(("labkit.lang.", "labkit.base."))


def _arguments(frame: FrameType) -> dict[int, Any]:
    code, values = frame.f_code, frame.f_locals
    return {id(values[name]): values[name] for name in code.co_varnames[: code.co_argcount] if name in values}
