"""Compiles each `ti.real_func` once for each form of its arguments, and emits calls of it.

Whether it is then inlined after all is for `compiler/passes/link.py` to say. The front end inlines only what
cannot be a call: a function that is being differentiated, or that needs the code around it.
"""

import ast
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from labkit.base.errors import TaichiCompilationError, TaichiSyntaxError, TaichiTypeError
from labkit.base.nesting import extra_frames
from labkit.base.scalars import DataType, i32, void
from labkit.compiler.ir import ops, simt
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.calls import Call, Declaration, captures
from labkit.compiler.passes.link import Result, Results
from labkit.lang.core.diagnostics import hinted
from labkit.lang.core.tracing import LoopHints, TracingContext
from labkit.lang.frontend.limits import MAX_CALL_DEPTH
from labkit.lang.frontend.passing import Passed, contents, fill
from labkit.lang.functions.func import Func
from labkit.lang.values import dtypes
from labkit.lang.values.arithmetic import Expr, to_op
from labkit.lang.values.matrix import assemble
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.references import Local, Reference
from labkit.lang.values.struct import assembled

Inliner = Callable[[Func, Sequence[Any]], Any]
_OWN_FRAMES = 8


@dataclass(eq=False)
class _Compiled:
    """A function for one form of `arguments`. It gives `result`, and then the variables that it `changes`."""

    declaration: Declaration
    arguments: Passed
    result: Passed | None = None
    changes: Sequence[int] = ()
    is_recursive: bool = False


class RealCalls:
    """The real functions of one kernel. `inline` compiles a function's body in place."""

    def __init__(self, trace: TracingContext, inline: Inliner, calls: list[Any]) -> None:
        self._trace, self._inline, self._calls = trace, inline, calls
        self.compiled: dict[Hashable, _Compiled] = {}
        self._never_called: dict[Hashable, Passed] = {}
        self._open: list[_Compiled] = []
        self._inlining: list[tuple[Func, Hashable]] = []

    def call(self, func: Func, values: Sequence[Any]) -> Any:
        trace, signature = self._trace, func.signature
        copied = [not signature.is_reference(*pair) for pair in zip(signature.names, values, strict=True)]
        arguments = Passed(values, copied=copied)
        key = func, arguments.key, frozenset(trace.exempt), trace.in_parallel
        is_inside_itself = any(func is each for each, _ in self._inlining)
        with extra_frames(_OWN_FRAMES):
            if type(trace.b) is not Builder:
                if (func, key) in self._inlining:
                    problem = f"`{func.__name__}` is recursive, and a recursion has no gradient"
                    raise TaichiCompilationError(hinted(problem, "write it as a loop"))
            elif key not in self._never_called and (is_inside_itself or not arguments.prefers_inlining):
                if compiled := self.compiled.get(key) or self._compile(func, key, arguments):
                    return self._emit(func, compiled, arguments)
            elif (func, key) in self._inlining:
                raise _cannot_recurse(func)
            self._inlining.append((func, key))
            try:
                return self._run(func, values)
            finally:
                self._inlining.pop()

    def _run(self, func: Func, values: Sequence[Any]) -> Any:
        outer, self._trace.in_real_func = self._trace.in_real_func, True
        try:
            return self._inline(func, values)
        finally:
            self._trace.in_real_func = outer

    @contextmanager
    def _apart(self, compiled: _Compiled) -> Iterator[Builder]:
        """Send the ops to a builder of their own."""
        trace = self._trace
        outer = trace.b, trace.nesting, trace.blocks, trace.hints, trace.patch_index
        trace.b, trace.nesting, trace.hints, trace.patch_index = Builder(), 1, LoopHints(), None
        trace.b.span = outer[0].span
        self._open.append(compiled)
        try:
            yield trace.b
        except Exception:
            outer[0].span = trace.b.span  # Where the error is reported.
            raise
        finally:
            self._open.pop()
            trace.b, trace.nesting, trace.blocks, trace.hints, trace.patch_index = outer

    def _compile(self, func: Func, key: Hashable, arguments: Passed) -> _Compiled | None:
        """Returns None if the function must be inlined. That also finds any mistake in it again."""
        span = func.source.span(func.source.definition)
        compiled = _Compiled(Declaration(void, name=func.__name__, span=span), arguments)
        finished, calls, site = len(self.compiled), len(self._calls), self._trace.b.span
        self.compiled[key] = compiled
        try:
            with self._apart(compiled) as b:
                self._compile_body(b, func, compiled)
        except Exception:
            for each in list(self.compiled)[finished:]:  # The later ones may call it.
                del self.compiled[each]
            if compiled.is_recursive or len(self._calls) > MAX_CALL_DEPTH:
                raise
            del self._calls[calls:]
            self._trace.b.span = site
            self._never_called[key] = arguments
            return None
        return compiled

    def _compile_body(self, b: Builder, func: Func, compiled: _Compiled) -> None:
        arguments = compiled.arguments
        b.body.indices = tuple(ops.Index(number.dtype, name="a") for number in arguments.numbers)
        values, variables = arguments.rebuilt(b.body.indices)
        result = Passed([self._run(func, values)], copied=[func.signature.result is not None])
        if compiled.result is None:
            assigned = {op.args[0] for op in b.body.walk() if type(op) is ops.Set}
            compiled.result = result
            compiled.changes = [at for at, each in enumerate(variables) if _may_change(each, assigned)]
        elif result.key != compiled.result.key:
            raise TaichiTypeError(
                f"`{func.__name__}` is recursive, so it must return just the annotated type"
            )
        changed = [number for at in compiled.changes for number in contents(variables[at])]
        b.emit(Results(void, (*result.numbers, *changed)))
        # A local from outside the parallel loop is used in place.
        shared = {getattr(each, "var", None) for each in arguments.objects if isinstance(each, Reference)}
        cooperates = any(type(op) in simt.IN_SOURCE or simt.is_shared(op) for op in b.body.walk())
        if cooperates or result.objects or result.variables or not shared.issuperset(captures(b.body)):
            raise _cannot_recurse(func)
        compiled.declaration.define(b.body)

    def _emit(self, func: Func, compiled: _Compiled, arguments: Passed) -> Any:
        b = self._trace.b
        if compiled in self._open:
            for each in self._open[self._open.index(compiled) :]:
                each.is_recursive = True
        if compiled.result is None:
            compiled.result = Passed([_annotated_result(func)], copied=[True])
            compiled.changes = range(len(arguments.variables))
        call = b.emit(Call(void, (compiled.declaration, *arguments.numbers)))
        positions = itertools.count()

        def take(dtype: DataType) -> ops.Op:
            return b.emit(Result(dtype, (call, b.const(next(positions), i32))))

        (result,), _ = compiled.result.rebuilt([take(number.dtype) for number in compiled.result.numbers])
        for variable in map(arguments.variables.__getitem__, compiled.changes):
            fill(variable, [take(variable.dtype) for _ in range(math.prod(variable.shape))])
        return result


def _may_change(variable: Reference, assigned: set[ops.Op]) -> bool:
    return not isinstance(variable, Local) or variable.var in assigned


def _cannot_recurse(func: Func) -> Exception:
    problem = f"`{func.__name__}` cannot be recursive, because it has to be inlined"
    hint = "keep loops over fields, `ti.simt` and the elements of meshes outside it"
    return TaichiSyntaxError(hinted(problem, hint))


def _annotated_result(func: Func) -> Any:
    """A value of the type that a function says it returns, for a call that precedes its end."""
    result = func.signature.result
    if result is None:
        if any(isinstance(node, ast.Return) and node.value for node in ast.walk(func.source.definition)):
            problem = f"`{func.__name__}` is recursive, so it needs a return type"
            raise TaichiSyntaxError(
                hinted(problem, f"annotate it, as in `def {func.__name__}(...) -> ti.f32`")
            )
        return None

    def zero(kind: Any) -> Any:
        if isinstance(kind, MatrixType):
            return assemble(kind.shape, [zero(kind.dtype)] * math.prod(kind.shape))
        return Expr(to_op(0, dtypes.resolve(kind)))

    return (
        tuple(assembled(part, zero) for part in result)
        if isinstance(result, tuple)
        else assembled(result, zero)
    )
