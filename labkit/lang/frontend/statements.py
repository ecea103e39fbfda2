"""Compiles statements. One that returns a `Jump` makes the statements after it unreachable."""

import ast
import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from labkit.base.errors import TaichiAssertionError, TaichiSyntaxError, TaichiTypeError
from labkit.compiler.ir.ops import Label
from labkit.lang.core.diagnostics import also, counted, hinted
from labkit.lang.core.tracing import LoopHints
from labkit.lang.fields.arrays import ArrayArgument
from labkit.lang.fields.field import Field
from labkit.lang.fields.misuse import example_index
from labkit.lang.frontend import iteration, results, text
from labkit.lang.frontend.chains import long_chain
from labkit.lang.frontend.expressions import (
    OPERATORS,
    assign_name,
    bind_static,
    condition,
    evaluate,
    refer,
    refuse_assignment,
    spelling,
    unpacked,
    unsupported,
)
from labkit.lang.frontend.frame import Frame, OpenLoop
from labkit.lang.frontend.intrinsics import grouped
from labkit.lang.frontend.jumps import LOOP_JUMPS, run_time_jumps
from labkit.lang.functions.func import RealFunc
from labkit.lang.guards.plain_python import guard_calls
from labkit.lang.values import dtypes, functions
from labkit.lang.values.arithmetic import Expr, common_type, to_op
from labkit.lang.values.matrix import Matrix, as_operand, assemble
from labkit.lang.values.matrix_type import MatrixType
from labkit.lang.values.references import Reference
from labkit.lang.values.struct import StructType

_SERIALIZE_HINT = "put `ti.loop_config(serialize=True)` before the loop"
_ATOMIC_KINDS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}


class Jump(enum.Enum):
    """How a statement ends. The first three happen while compiling; after `LEFT`, the IR has jumped."""

    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()
    LEFT = enum.auto()


def execute(frame: Frame, statements: Sequence[ast.stmt]) -> Jump | None:
    guards = frame.trace.guards
    for statement in statements:
        if guards.log.is_on:
            guard_calls(guards)
        jump: Jump | None = _STATEMENTS.get(type(statement), unsupported)(frame, statement)
        if jump:
            return jump
    return None


def _block(frame: Frame, statements: Sequence[ast.stmt]) -> Jump | None:
    with frame.scope():
        return execute(frame, statements)


@contextmanager
def _leavable(frame: Frame, label: Label | None) -> Iterator[None]:
    """Open a block, if there is a label."""
    if label is None:
        yield
        return
    frame.trace.blocks += 1
    with frame.trace.b.block(label):
        yield
    frame.trace.blocks -= 1


# Assignment


def _target(frame: Frame, node: ast.expr) -> Reference:
    binding = frame.local(node.id) if isinstance(node, ast.Name) else None
    target = refer(frame, node)
    if binding and binding.fixed:
        refuse_assignment(spelling(node), binding)
    if not isinstance(target, Reference):
        problem = f"`{spelling(node)}` cannot be assigned in a kernel"
        raise TaichiSyntaxError(hinted(problem, _how_to_assign(node, target)))
    return target


def _how_to_assign(node: ast.expr, target: Any) -> str:
    name = spelling(node)
    if isinstance(target, Field | ArrayArgument):
        return f"name one of its cells, as in `{name}{example_index(len(target.shape))}`"
    hint = "a kernel changes only its own variables, fields and arrays"
    if isinstance(target, int | float) and not isinstance(node, ast.Subscript):
        declaration = f"{name} = ti.field({'float' if isinstance(target, float) else 'int'}, shape=())"
        hint += f"; declare `{declaration}`, and write `{name}[None]`"
    return hint


def _warn_of_hidden_field(frame: Frame, target: ast.Name) -> None:
    """`loss = ...` makes a variable. If nothing reads that, the field of the same name was meant."""
    name = target.id
    if frame.local(name) or not isinstance(field := frame.captured(name), Field):
        return
    nodes = ast.walk(frame.callee.source.definition)
    is_read = any(isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Load) for n in nodes)
    if not is_read and name != "_" and all(scalar.is_placed for scalar in field.scalar_fields()):
        problem = f"this makes a new variable `{name}`, and leaves the field `{name}` as it is"
        frame.trace.warn(hinted(problem, _how_to_assign(target, field)))


def _assign_to(frame: Frame, target: ast.expr, value: Any) -> None:
    frame.at(target)
    if isinstance(target, ast.Tuple | ast.List):
        for part, item in unpacked(frame, target.elts, value):
            _assign_to(frame, part, item)
    elif not isinstance(target, ast.Name):
        _target(frame, target).store(value)
    elif isinstance(value, Field | str):
        problem = f"a variable cannot hold {'a field' if isinstance(value, Field) else 'a string'}"
        raise TaichiTypeError(hinted(problem, f"name it with `{target.id} = ti.static(...)`"))
    else:
        _warn_of_hidden_field(frame, target)
        assign_name(frame, target.id, value)


def _assign(frame: Frame, node: ast.Assign) -> None:
    value = evaluate(frame, node.value)
    for target in node.targets:
        if frame.is_static_call(node.value):
            frame.at(target)
            _refuse_rebinding(frame, target)
            bind_static(frame, target, value)
        else:
            _assign_to(frame, target, value)


def _refuse_rebinding(frame: Frame, target: ast.expr) -> None:
    for name in ast.walk(target):
        if isinstance(name, ast.Name) and name.id != "_" and frame.local(name.id):
            problem = f"`{name.id}` has a value already, so it cannot stand for a compile-time one"
            raise TaichiSyntaxError(hinted(problem, "choose another name, or leave out `ti.static`"))


def _annotated(frame: Frame, node: ast.AnnAssign) -> None:
    annotation = evaluate(frame, node.annotation)
    if isinstance(annotation, str):
        parsed = ast.parse(annotation.strip(), mode="eval").body
        for part in ast.walk(parsed):
            ast.copy_location(part, node.annotation)
        annotation = evaluate(frame, parsed)
    value = evaluate(frame, node.value) if node.value else None
    frame.at(node)
    if value is None:
        raise TaichiSyntaxError("an annotated variable needs a value")
    if isinstance(annotation, StructType):
        _assign_to(frame, node.target, annotation.cast(value))
        return
    if isinstance(annotation, MatrixType) and not isinstance(as_operand(value), Matrix):
        value = annotation(value)
    value = functions.cast(value, annotation)
    earlier = frame.local(node.target.id) if isinstance(node.target, ast.Name) else None
    dtype = annotation.dtype if isinstance(annotation, MatrixType) else dtypes.resolve(annotation)
    if earlier and getattr(earlier.value, "dtype", dtype) is not dtype:
        raise also(TaichiSyntaxError, TaichiTypeError)(
            f"`{spelling(node.target)}` has the type {earlier.value.dtype} already"
        )
    _assign_to(frame, node.target, value)


def _augmented(frame: Frame, node: ast.AugAssign) -> None:
    target, kind = _target(frame, node.target), _ATOMIC_KINDS.get(type(node.op))
    value = evaluate(frame, node.value)
    frame.at(node)
    value = as_operand(value)
    is_float = common_type(value.entries if isinstance(value, Matrix) else [value]).is_float
    # An atomic converts its operand first, but `count *= 0.5` converts the product.
    if kind and (kind in ("add", "sub") or not is_float or target.dtype.is_float):
        target.atomic(kind, value)
    else:
        target.store(OPERATORS[type(node.op)](target.load(), value))


# Branches and loops


def _if(frame: Frame, node: ast.If) -> Jump | None:
    trace, test = frame.trace, condition(frame, node.test)
    if frame.is_static_call(node.test):
        return _block(frame, node.body if test else node.orelse)
    with trace.nested():
        if not isinstance(test, Expr):
            return _block(frame, node.body if test else node.orelse)
        if arms := long_chain(node):
            return _flat_chain(frame, arms, test)
        with trace.b.branch(test.op, taken=True) as then:
            jumps = [_block(frame, node.body)]
        with trace.b.branch(test.op, taken=False) as otherwise:
            jumps.append(_block(frame, node.orelse))
    frame.at(node.test)
    trace.b.join(test.op, then, otherwise)
    return Jump.LEFT if all(jumps) else None


def _flat_chain(frame: Frame, arms: Sequence[ast.If], first_test: Expr) -> Jump | None:
    """Compile an `elif` chain without nesting: each arm ends by leaving one shared block."""
    b, done, jumps = frame.trace.b, Label("done"), []
    with b.block(done), frame.scope():
        for arm in arms:
            test = first_test if arm is arms[0] else condition(frame, arm.test)
            if isinstance(test, Expr):
                with b.if_(test.op):
                    jumps.append(_block(frame, arm.body))
                    frame.at(arm.test)
                    b.leave(done)
            elif test:
                jumps.append(_block(frame, arm.body))
                break
        else:
            jumps.append(_block(frame, arms[-1].orelse))
        frame.at(arms[0].test)
    return Jump.LEFT if all(jumps) else None


def _iterate(frame: Frame, body: Sequence[ast.stmt], loop: OpenLoop, *, skips: bool) -> Jump | None:
    """One pass over a loop's body. If it `skips` at run time, what follows it is reached in any case."""
    loop.on_continue = Label("continue") if skips else None
    frame.loops.append(loop)
    with _leavable(frame, loop.on_continue):
        jump = _block(frame, body)
    frame.loops.pop()
    return None if skips else jump


def _refuse_else(frame: Frame, node: ast.For | ast.While) -> None:
    if node.orelse:
        frame.at(node)
        raise TaichiSyntaxError(
            hinted("a loop in a kernel cannot have an `else`", "keep a flag in a variable")
        )


def _while(frame: Frame, node: ast.While) -> None:
    _refuse_else(frame, node)
    b, label = frame.trace.b, Label("while")
    with frame.trace.nested(), b.loop(label), frame.scope():
        test = condition(frame, node.test)
        with b.if_(b.arith("not", to_op(test))):
            b.leave(label)
        _iterate(
            frame, node.body, OpenLoop(on_break=label), skips=ast.Continue in run_time_jumps(frame, node.body)
        )
        frame.at(node)


def _for(frame: Frame, node: ast.For) -> Jump | None:
    _refuse_else(frame, node)
    iterable = evaluate(frame, node.iter)
    frame.at(node.iter)
    if frame.is_static_call(node.iter):
        return _unroll(frame, node, iterable)
    is_grouped, named = isinstance(iterable, grouped), node.iter
    if is_grouped:
        iterable = iterable.domain
        named = named.args[0] if isinstance(named, ast.Call) and named.args else named
    domain = iteration.domain_of(iterable, spelling(named))
    if is_grouped and domain.elements is not None:
        raise TaichiSyntaxError(hinted("the elements of a mesh cannot be grouped", "leave out `ti.grouped`"))
    with iteration.open_loop(domain) as (indices, loop), frame.scope():
        frame.at(node.target)
        _bind_indices(frame, node.target, indices, is_grouped)
        _iterate(frame, node.body, loop, skips=ast.Continue in run_time_jumps(frame, node.body))
    _warn_of_misplaced_hints(frame, node)
    return None


def _warn_of_misplaced_hints(frame: Frame, node: ast.For) -> None:
    """A hint that is left over from a body without loops was meant for the loop around it."""
    if frame.trace.hints == LoopHints():
        return
    if not any(isinstance(inner, ast.For | ast.While) for each in node.body for inner in ast.walk(each)):
        frame.at(node.iter)
        problem = "a hint such as `ti.loop_config` stands inside this loop, and so does not apply to it"
        frame.trace.warn(hinted(problem, "move the hint to the line before the `for`"))


def _bind_indices(frame: Frame, target: ast.expr, indices: list[Expr], is_grouped: bool) -> None:
    targets = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
    values: list[Any] = indices
    if is_grouped:
        values = [assemble((len(indices),), indices) if indices else ()]
    if len(targets) != len(values):
        problem = f"this loop gives {counted(len(values), 'index', 'indices')}, not {len(targets)}"
        hint = "name one variable for each axis, or a single one with `ti.grouped(...)`"
        raise TaichiSyntaxError(hinted(problem, hint))
    for name, value in zip(targets, values, strict=True):
        if not isinstance(name, ast.Name):
            raise TaichiSyntaxError("a loop variable must be a plain name")
        if name.id != "_" and frame.local(name.id):
            problem = f"`{name.id}` is a variable already, so it cannot be the variable of this loop"
            raise TaichiSyntaxError(hinted(problem, "choose another name"))
        (frame.declare if is_grouped else frame.bind)(name.id, value, "a loop variable")


def _unroll(frame: Frame, node: ast.For, iterable: Any) -> Jump | None:
    jumps = run_time_jumps(frame, node.body) & LOOP_JUMPS
    loop, jump = OpenLoop(on_break=Label("break") if jumps else None), None
    with _leavable(frame, loop.on_break):
        for item in iteration.unrolled(iterable):
            with frame.scope():
                frame.at(node.target)
                bind_static(frame, node.target, item)
                jump = _iterate(frame, node.body, loop, skips=ast.Continue in jumps)
            if jump and jump is not Jump.CONTINUE:
                break
    return None if jumps or jump in (Jump.BREAK, Jump.CONTINUE) else jump


def _leave(frame: Frame, label: Label | None, while_compiling: Jump) -> Jump:
    if label is None:
        return while_compiling
    frame.trace.b.leave(label)
    return Jump.LEFT


def _break(frame: Frame, node: ast.Break) -> Jump:
    frame.at(node)
    if frame.loops[-1].is_parallel:
        raise TaichiSyntaxError(hinted("a parallel loop cannot `break`", _SERIALIZE_HINT))
    return _leave(frame, frame.loops[-1].on_break, Jump.BREAK)


def _continue(frame: Frame, node: ast.Continue) -> Jump:
    frame.at(node)
    return _leave(frame, frame.loops[-1].on_continue, Jump.CONTINUE)


def _return(frame: Frame, node: ast.Return) -> Jump:
    value = evaluate(frame, node.value) if node.value else None
    frame.at(node)
    frame.has_return = True
    if frame.is_kernel:
        if frame.trace.in_parallel:
            raise TaichiSyntaxError(hinted("a parallel loop cannot `return`", _SERIALIZE_HINT))
        frame.trace.b.return_(results.kernel_results(frame.callee.signature, value))
        return Jump.LEFT
    convert = results.converted if isinstance(frame.callee, RealFunc) else results.converted_if_it_fits
    frame.result = convert(frame.callee.signature, value)
    if frame.exits is None:
        return Jump.RETURN
    frame.exits.leave(frame.result)
    return Jump.LEFT


# The rest


def _assert(frame: Frame, node: ast.Assert) -> None:
    if frame.trace.config.options.debug:
        test = condition(frame, node.test)
        message = text.shown(evaluate(frame, node.msg) if node.msg else "assertion failed")
        frame.at(node)
        frame.trace.b.check(to_op(test), TaichiAssertionError, message.message, message.values)


def _expression(frame: Frame, node: ast.Expr) -> None:
    evaluate(frame, node.value)


_STATEMENTS: dict[type, Callable[[Frame, Any], Jump | None]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.If: _if,
    ast.While: _while,
    ast.For: _for,
    ast.Break: _break,
    ast.Continue: _continue,
    ast.Return: _return,
    ast.Assert: _assert,
    ast.Expr: _expression,
    ast.Pass: lambda frame, node: None,
}
