"""The names that the body of one kernel or inlined function can see."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from labkit.base.errors import TaichiNameError
from labkit.compiler.ir.ops import Label
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.tracing import TracingContext
from labkit.lang.frontend import limits
from labkit.lang.frontend.branching import Exits
from labkit.lang.frontend.elements import Element, held
from labkit.lang.frontend.intrinsics import static
from labkit.lang.functions.func import Decorated
from labkit.lang.guards.plain_python import MISSING, cell_value
from labkit.lang.guards.recorder import Guards
from labkit.lang.values.arithmetic import SCALARS, Expr, common_type, to_op
from labkit.lang.values.large_locals import LargeLocal, is_large
from labkit.lang.values.matrix import Matrix, assemble
from labkit.lang.values.references import Local, MatrixReference, StructReference
from labkit.lang.values.struct import Struct, members_of
from labkit.runtime.config import Config


class GuardedContext(TracingContext):
    """A tracing context that also records what it reads from Python.

    `ran_python` says that plain Python code has seen run-time values, and may have kept them.
    """

    def __init__(self, kernel: Decorated, config: Config) -> None:
        super().__init__(config)
        self.guards, self.ran_python = Guards(kernel.function), False


class Binding(NamedTuple):
    """What a name is bound to. If the name cannot be assigned, `fixed` describes it for the error.

    `made_at` counts the regions, and the branches and loops, that were open when it was bound.
    """

    value: Any
    fixed: str = ""
    made_at: tuple[int, int] = (0, 0)


@dataclass
class OpenLoop:
    """Where `break` and `continue` go. Without a label, they take effect while compiling."""

    is_parallel: bool = False
    on_break: Label | None = None
    on_continue: Label | None = None


@dataclass(eq=False)
class Frame:
    """The scopes of one kernel or inlined function. `exits` collects its early `return`s."""

    trace: GuardedContext
    callee: Decorated
    is_kernel: bool = False
    is_static: bool = False
    scopes: list[dict[str, Binding]] = field(default_factory=lambda: [{}])
    loops: list[OpenLoop] = field(default_factory=list)
    exits: Exits | None = None
    result: Any = None
    has_return: bool = False

    def at(self, node: ast.AST) -> None:
        """Attribute the ops and the errors that follow to this node's source position."""
        self.trace.b.span = self.callee.source.span(node)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Open a scope for names, as every run-time branch and loop does."""
        limits.check_nesting(self.trace.b.depth)
        self.scopes.append({})
        yield
        self.scopes.pop()

    def local(self, name: str) -> Binding | None:
        for scope in reversed(self.scopes):
            binding: Binding | None = scope.get(name)
            if binding:
                return binding
        return None

    def lookup(self, name: str) -> Any:
        if binding := self.local(name):
            return binding.value
        value, function = self.captured(name), self.callee.function
        if value is MISSING:
            hint = (
                "a variable lives only in the block that first assigns it; assign it before the `if` or loop"
            )
            problem = f"the name `{name}` is not defined"
            is_local = name in function.__code__.co_varnames + function.__code__.co_cellvars
            raise TaichiNameError(hinted(problem, hint) if is_local else problem)
        if name in function.__code__.co_freevars:
            self.trace.guards.cell(function, function.__code__.co_freevars.index(name), value)
        else:
            self.trace.guards.global_name(function.__globals__, name, function)
        return value

    def captured(self, name: str) -> Any:
        """What the name means outside the function. No guard is added."""
        function: Any = self.callee.function
        if name in function.__code__.co_freevars:
            return cell_value(function.__closure__[function.__code__.co_freevars.index(name)])
        return function.__globals__.get(name, function.__builtins__.get(name, MISSING))

    def is_static_call(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(func=ast.Attribute(attr="static")):
                return True
            case ast.Call(func=ast.Name(id=name)):
                return self.captured(name) is static
        return False

    def bind(self, name: str, value: Any, fixed: str = "") -> None:
        self.scopes[-1][name] = Binding(value, fixed, (self.trace.b.depth, self.trace.nesting))

    def declare(self, name: str, value: Any, fixed: str = "") -> None:
        """Start a variable with a copy of `value`. One that never changes needs no `Var`."""
        if isinstance(value, Element):
            value = held(name, value, self.callee.source.definition)
        self.bind(name, _copied(name, value, name in self.callee.source.changing), fixed)


def _copied(name: str, value: Any, changes: bool) -> Any:
    if isinstance(value, SCALARS):
        return Local(name, to_op(value)) if changes else Expr(to_op(value))
    if isinstance(value, Matrix):
        dtype = common_type(value.entries)
        entries = [to_op(entry, dtype) for entry in value.entries]
        if is_large(value.shape, changes=changes):
            return LargeLocal(name, value.shape, entries)
        if changes:
            return MatrixReference(value.shape, [Local(name, entry) for entry in entries])
        return assemble(value.shape, [Expr(entry) for entry in entries])
    if isinstance(value, Struct):  # Any of its methods may change it.
        members = {key: _copied(f"{name}.{key}", item, True) for key, item in members_of(value).items()}
        return StructReference(type(value), members)
    if type(value) is list or type(value) is tuple:
        return type(value)(_copied(name, item, changes) for item in value)
    if type(value) is dict:
        return {key: _copied(name, item, changes) for key, item in value.items()}
    return value
