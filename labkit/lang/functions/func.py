"""`ti.func` and its kin, and `ti.data_oriented`."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar

from labkit.base.errors import TaichiSyntaxError
from labkit.lang.core import autoreload, tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.functions import source
from labkit.lang.functions.signatures import Signature

AnyClass = TypeVar("AnyClass", bound=type)


class Decorated(autoreload.Reloadable):
    """A Python function that labkit compiles. In a class, it binds like a method."""

    __name__: str
    __qualname__: str

    def __init__(self, decorated: Callable[..., Any]) -> None:
        function = inspect.unwrap(decorated)
        if not isinstance(function, FunctionType) or isinstance(decorated, staticmethod | classmethod):
            problem = f"only a function can be compiled, not `{type(decorated).__name__}`"
            raise TaichiSyntaxError(hinted(problem, "put labkit's decorator directly above `def`"))
        functools.update_wrapper(self, function)  # type: ignore[arg-type]
        self.function = function
        self.source = source.capture(function)
        self.signature = Signature(function, is_inlined=isinstance(self, Func))
        autoreload.register()

    def update_from(self, new: "Decorated") -> None:
        self.__dict__ = dict(vars(new))

    @property
    def class_name(self) -> str:
        """The class in whose body the function was defined, if any."""
        enclosing = self.function.__code__.co_qualname.split(".")[-2:-1]
        return "" if enclosing in ([], ["<locals>"]) else enclosing[0]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def __reduce__(self) -> str:
        """It is pickled by name and never copied, like a function."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.__qualname__}>"


class Func(Decorated):
    """A function that kernels call. Its body is compiled into each place that calls it."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        trace = tracing.active.get()
        return self._call_from_python(args, kwargs) if trace is None else trace.inline(self, args, kwargs)

    def _call_from_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        problem = f"`{self.__name__}` is a `ti.func`, which only kernels and other `ti.func`s can call"
        raise TaichiSyntaxError(hinted(problem, "make it a `ti.kernel` or a `ti.pyfunc`"))


class RealFunc(Func):
    """A `Func` that is compiled once and called, so that it may be recursive. Its loops are serial."""


class PyFunc(Func):
    """A `Func` that Python can call too."""

    def _call_from_python(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.function(*args, **kwargs)


def data_oriented(cls: AnyClass) -> AnyClass:
    """Let a class, and those derived from it, have kernels as methods."""
    cls._data_oriented = True  # type: ignore[attr-defined]
    return cls
