"""Compiles one kernel, for one set of arguments, to IR."""

import ast
import math
import os
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

from labkit.base.errors import InternalError, TaichiRuntimeError, TaichiSyntaxError, TaichiTypeError, describe
from labkit.base.nesting import room_for_nesting
from labkit.base.span import Span
from labkit.compiler.autodiff.markers import MARKED_FORM
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import Buffer, Place
from labkit.compiler.ir.verifier import InvalidIRError, verify
from labkit.compiler.passes.link import link
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import KernelWarning
from labkit.lang.core.differentiation import KernelInfo
from labkit.lang.fields.arrays import ArrayArgument, ArrayForm, ArrayType
from labkit.lang.frontend import errors, limits, races, results
from labkit.lang.frontend.branching import Exits
from labkit.lang.frontend.frame import Frame, GuardedContext
from labkit.lang.frontend.jumps import run_time_jumps
from labkit.lang.frontend.real_calls import RealCalls
from labkit.lang.frontend.statements import execute
from labkit.lang.functions.argpack import ArgPackType
from labkit.lang.functions.func import Decorated, Func, RealFunc
from labkit.lang.functions.signatures import template
from labkit.lang.guards.plain_python import guard_calls
from labkit.lang.values import dtypes, functions
from labkit.lang.values.arithmetic import Expr, to_op
from labkit.lang.values.matrix import assemble
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.references import loaded
from labkit.lang.values.struct import StructType, assembled
from labkit.runtime.config import Config


class Compilation(GuardedContext):
    """One run of the front end: the state that a kernel and the functions that it inlines share."""

    def __init__(self, kernel: Decorated, config: Config) -> None:
        super().__init__(kernel, config)
        self._kernel = kernel
        self._sources = {kernel.source: None}
        self._calls: list[tuple[str, Span | None]] = []
        self._params: list[ops.Param] = []
        self.arrays: list[ArrayArgument] = []

    @property
    def source_text(self) -> str:
        """The kernel, and after it the functions that it inlined."""
        return "\n\n".join(textwrap.dedent(source.text).rstrip() for source in self._sources) + "\n"

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        """The trees, the arrays, and the gradients of those."""
        arrays = [*self.arrays, *(array.grad for array in self.arrays if array.grad)]
        return (*self.trees.values(), *(array.place.buffer for array in arrays))

    def info(self) -> KernelInfo:
        keys: dict[Place, Any] = {place: leaf for leaf, place in self.places.items()}
        keys |= {array.place: position for position, array in enumerate(self.arrays)}
        return KernelInfo(keys, self.stopped, {})

    def run(self, annotations: Sequence[Any], args: Sequence[Any], forms: Sequence[ArrayForm]) -> ops.Kernel:
        """The IR's parameters are the numbers in the arguments, the arrays' sizes, and then `addresses`."""
        token = tracing.active.set(self)
        self._real_calls = real_calls = RealCalls(self, self._expand, self._calls)
        try:
            with limits.room_for(self._kernel.source):
                self._compile(annotations, args, forms)
            if self.guards.log.is_on:
                guard_calls(self.guards)
        except Exception as error:
            located = errors.located(error, self.b.span, self._calls)
            raise located from (error if isinstance(located, InternalError) else None)
        finally:
            self.guards.log.switch(False)
            tracing.active.reset(token)
            del self._real_calls  # The cycle would keep the fields alive until a collection.
        params = [
            *self._params,
            *(p for array in self.arrays for p in array.params),
            *self.addresses.values(),
        ]
        types = results.result_types(self._kernel.signature)
        kernel = ops.Kernel(
            self._kernel.__name__, tuple(params), self.buffers, types, self.b.body, tuple(self.remarks)
        )
        self._warn(kernel)
        if real_calls.compiled:
            kernel = link(kernel)
        if self.ran_python or os.environ.get("LABKIT_VERIFY_IR"):
            self._verify(kernel)
        return kernel

    def _warn(self, kernel: ops.Kernel) -> None:
        with room_for_nesting():
            for op, text in races.overwriting_assignments(kernel):
                self.warnings.setdefault(op.span, KernelWarning(text))
        for span, warning in self.warnings.items():
            assert span is not None
            warnings.warn_explicit(warning, type(warning), span.file, span.line)

    def _verify(self, kernel: ops.Kernel) -> None:
        try:
            with room_for_nesting():
                verify(kernel, MARKED_FORM)
        except InvalidIRError as error:
            if not (self.ran_python and "is not visible" in str(error)):
                raise
            problem = (
                "a Python list or object has carried this value outside the loop or `if` that computed it"
            )
            hint = "lists are filled while compiling; under a run-time `if` or loop, use a vector or a field"
            raise TaichiSyntaxError(describe(problem, error.op.span, hint)) from None

    def _compile(self, annotations: Sequence[Any], args: Sequence[Any], forms: Sequence[ArrayForm]) -> None:
        frame, signature = Frame(self, self._kernel, is_kernel=True), self._kernel.signature
        definition = self._kernel.source.definition
        frame.at(definition)
        leaves = (
            self._leaf(position, name, annotations[position], args, forms)
            for position, (name, _) in enumerate(signature.leaves)
        )
        for name, annotation in zip(signature.names, signature.annotations, strict=True):
            value = assembled(annotation, lambda _: next(leaves))
            if annotation is None or isinstance(annotation, template):
                frame.bind(name, value, "a template argument")
            else:
                is_variable = isinstance(annotation, MatrixType) or (
                    isinstance(annotation, StructType) and not isinstance(annotation, ArgPackType)
                )
                (frame.declare if is_variable else frame.bind)(name, value, "an argument of the kernel")
        jump = execute(frame, definition.body)
        if signature.result is not None and self.b.reachable:
            if not jump:
                self._refuse_falling_off(frame)
            self.b.return_([self.b.const(0, dtype) for dtype in results.result_types(signature)])

    def _leaf(
        self, position: int, name: str, annotation: Any, args: Sequence[Any], forms: Sequence[ArrayForm]
    ) -> Any:
        """What the kernel sees of one parameter, or of one member of a struct."""
        if isinstance(annotation, template):
            self.guards.argument(position, args[position])
            return args[position]
        if isinstance(annotation, ArrayType):
            form, clamps = forms[len(self.arrays)], annotation.boundary == "clamp"
            self.arrays.append(ArrayArgument(name, form, clamps=clamps))
            return self.arrays[-1]
        if isinstance(annotation, MatrixType):
            count = math.prod(annotation.shape)
            entries = [self._param(f"{name}[{at}]", annotation.scalar) for at in range(count)]
            return assemble(annotation.shape, entries)
        return self._param(name, annotation)

    def _param(self, name: str, scalar: Any) -> Expr:
        self._params.append(ops.Param(dtypes.resolve(scalar), name=name))
        return Expr(self._params[-1])

    def _refuse_falling_off(self, frame: Frame) -> None:
        frame.at(frame.callee.source.definition)
        name = frame.callee.__name__
        if not frame.has_return:
            raise TaichiSyntaxError(f"`{name}` has a return type, but no `return`")
        self.b.check(
            to_op(False), TaichiRuntimeError, (f"`{name}` reached its end without returning a value",)
        )

    def inline(self, func: Func, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        signature, values = func.signature, list(func.signature.bind(args, kwargs))
        self.guards.inlined(func)
        was_logging = self.guards.log.is_on
        for at, (name, annotation) in enumerate(zip(signature.names, signature.annotations, strict=True)):
            if not signature.is_reference(name, values[at]):
                self.guards.whole(values[at])
                values[at] = _argument(name, annotation, loaded(values[at]))
        result = (self._real_calls.call if isinstance(func, RealFunc) else self._expand)(func, values)
        if was_logging:  # The calling expression is not finished.
            self.guards.log.switch(True)
        return result

    def _expand(self, func: Func, values: Sequence[Any]) -> Any:
        frame, site = Frame(self, func), self.b.span
        for name, value in zip(func.signature.names, values, strict=True):
            (frame.bind if func.signature.is_reference(name, value) else frame.declare)(name, value)
        self._sources[func.source] = None
        room = limits.room_for(func.source)
        self._calls.append((func.__name__, site))
        limits.check_call_depth(len(self._calls))
        with room:
            self._run_body(frame)
        self._calls.pop()
        self.b.span = site
        return frame.result

    def _run_body(self, frame: Frame) -> None:
        body = frame.callee.source.definition.body
        # Loops before the first early return stay outside its block, where they can be parallel.
        early = next(
            (at for at, node in enumerate(body) if ast.Return in run_time_jumps(frame, [node])), len(body)
        )
        if not execute(frame, body[:early]):
            if body[early:]:
                self._finish_with_early_returns(frame, body[early:])
            elif frame.callee.signature.result is not None:
                self._refuse_falling_off(frame)

    def _finish_with_early_returns(self, frame: Frame, statements: Sequence[ast.stmt]) -> None:
        frame.exits = Exits("return")
        self.blocks += 1
        with self.b.region() as body:
            limits.check_nesting(self.b.depth)
            jump = execute(frame, statements)
            if not jump and (frame.result is not None or frame.callee.signature.result is not None):
                self._refuse_falling_off(frame)
        self.blocks -= 1
        frame.result = frame.exits.close(body)


def _argument(name: str, annotation: Any, value: Any) -> Any:
    """The value with which a parameter of a `ti.func` starts."""
    if isinstance(annotation, ArrayType):
        if not isinstance(value, ArrayArgument):
            raise TaichiTypeError(f"`{name}` takes an array argument of the kernel")
        return value
    try:
        return value if annotation is None else functions.cast(value, annotation)
    except TaichiTypeError as error:
        raise TaichiSyntaxError(f"the argument `{name}` does not fit: {error}") from None
