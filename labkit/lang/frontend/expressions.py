"""Expressions. `refer` gives a reference where there is one, and `evaluate` always a value."""

import ast
import operator
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from types import BuiltinMethodType, MethodType, SimpleNamespace
from typing import Any, NoReturn

from labkit.base.errors import TaichiSyntaxError, TaichiTypeError
from labkit.base.scalars import DataType
from labkit.lang.core.diagnostics import also, hinted
from labkit.lang.frontend import access, builtins, intrinsics, overflow, python_calls, text
from labkit.lang.frontend.branching import Exits, merged, only_if
from labkit.lang.frontend.chains import MAX_NESTED_ARMS, long_chain
from labkit.lang.frontend.frame import Binding, Frame
from labkit.lang.frontend.iteration import unrolled
from labkit.lang.functions.func import Func
from labkit.lang.guards.plain_python import guarded
from labkit.lang.values import arithmetic
from labkit.lang.values.arithmetic import Expr, truth
from labkit.lang.values.matrix import Matrix, elementwise
from labkit.lang.values.references import Reference, loaded
from labkit.lang.values.struct import StructType

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda a: elementwise(arithmetic.logical_not, a) if isinstance(a, Expr | Matrix) else not a,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_STATIC_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


def unsupported(frame: Frame, node: ast.AST) -> Any:
    frame.at(node)
    problem = f"kernels do not support Python's `{type(node).__name__}`"
    raise TaichiSyntaxError(hinted(problem, "move it out of the kernel; a helper can be a `ti.func`"))


def refer(frame: Frame, node: ast.expr) -> Any:
    return _EXPRESSIONS.get(type(node), unsupported)(frame, node)


def evaluate(frame: Frame, node: ast.expr) -> Any:
    value = _EXPRESSIONS.get(type(node), unsupported)(frame, node)
    if type(value) is Expr:
        return value
    guards = frame.trace.guards
    if guards.knows(value):
        guards.whole(value)
    else:
        value = loaded(value)
    guards.log.notice(value)
    return value


def condition(frame: Frame, node: ast.expr) -> Expr | bool:
    value = evaluate(frame, node)
    frame.at(node)
    if isinstance(value, Matrix):
        problem = "a condition must be a scalar, not a vector or matrix"
        raise TaichiTypeError(hinted(problem, "use `.any()` or `.all()`, or `ti.select` for each entry"))
    return Expr(truth(value)) if type(value) is Expr else bool(value)


def spelling(node: ast.expr) -> str:
    """The name of a field or an array in messages."""
    if "spelling" not in node.__dict__:
        node.__dict__["spelling"] = node.id if isinstance(node, ast.Name) else ast.unparse(node)
    return str(node.__dict__["spelling"])


def unpacked(frame: Frame, targets: Sequence[ast.expr], value: Any) -> Iterator[tuple[ast.expr, Any]]:
    """Pair the targets of an assignment or a loop with their values."""
    if not hasattr(value, "__iter__"):
        raise TaichiSyntaxError(f"cannot unpack one value into {len(targets)} targets")
    frame.trace.guards.log.notice(value)
    values = list(value)
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
            end = at + len(values) - len(targets) + 1
            values[at:end] = [values[at:end]]
    if len(values) != len(targets):
        raise TaichiSyntaxError(f"cannot unpack {len(values)} values into {len(targets)} targets")
    plain = (target.value if isinstance(target, ast.Starred) else target for target in targets)
    return zip(plain, values, strict=True)


def bind_static(frame: Frame, target: ast.expr, value: Any) -> None:
    """Let a name stand for a value, without a copy."""
    if isinstance(target, ast.Tuple | ast.List):
        for part, item in unpacked(frame, target.elts, value):
            bind_static(frame, part, item)
    elif isinstance(target, ast.Name):
        frame.bind(target.id, value, "a compile-time value")
    else:
        raise TaichiSyntaxError("only a plain name can stand for a compile-time value")


def assign_name(frame: Frame, name: str, value: Any) -> None:
    binding = frame.local(name)
    if binding and not binding.fixed and isinstance(binding.value, Reference):
        binding.value.store(value)
    elif binding is None or name == "_":
        frame.declare(name, value)
    else:
        refuse_assignment(name, binding)


def refuse_assignment(name: str, binding: Binding) -> NoReturn:
    problem = f"`{name}` is {binding.fixed or 'a compile-time value'}, which cannot be assigned"
    raise also(TaichiSyntaxError, RuntimeError)(hinted(problem, "copy it to a variable of another name"))


# Names, containers and strings


def _name(frame: Frame, node: ast.Name) -> Any:
    frame.at(node)
    return frame.lookup(node.id)


def _subscript(frame: Frame, node: ast.Subscript) -> Any:
    owner, key = refer(frame, node.value), evaluate(frame, node.slice)
    frame.at(node)
    return access.subscript(frame.trace.guards, owner, key, spelling(node.value))


def _attribute(frame: Frame, node: ast.Attribute) -> Any:
    owner, name = refer(frame, node.value), node.attr
    frame.at(node)
    if name.startswith("__") and not name.endswith("__") and frame.callee.class_name:
        name = f"_{frame.callee.class_name.lstrip('_')}{name}"
    return access.attribute(frame.trace.guards, owner, name, spelling(node.value) if name == "fill" else "")


def _items(
    frame: Frame, nodes: Sequence[ast.expr], one: Callable[[Frame, ast.expr], Any] = evaluate
) -> list[Any]:
    items = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items.extend(evaluate(frame, node.value))  # `+=` would add a vector entry by entry.
        else:
            items.append(one(frame, node))
    return items


def _dict(frame: Frame, node: ast.Dict) -> dict[Any, Any]:
    result: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        result.update({evaluate(frame, key): evaluate(frame, value)} if key else evaluate(frame, value))
    return result


def _slice(frame: Frame, node: ast.Slice) -> slice:
    return slice(*(part and evaluate(frame, part) for part in (node.lower, node.upper, node.step)))


def _comprehended(frame: Frame, clauses: Sequence[ast.comprehension], item: Callable[[], Any]) -> list[Any]:
    if not clauses:
        return [item()]
    iterable, items = evaluate(frame, clauses[0].iter), []
    frame.at(clauses[0].iter)
    for value in unrolled(iterable):
        with frame.scope():
            bind_static(frame, clauses[0].target, value)
            if all(evaluate(frame, test) for test in clauses[0].ifs):
                items += _comprehended(frame, clauses[1:], item)
    return items


def _list_comprehension(frame: Frame, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
    return _comprehended(frame, node.generators, lambda: evaluate(frame, node.elt))


def _dict_comprehension(frame: Frame, node: ast.DictComp) -> dict[Any, Any]:
    return dict(_comprehended(frame, node.generators, lambda: _items(frame, [node.key, node.value])))


def _formatted_value(frame: Frame, node: ast.FormattedValue) -> Any:
    value = evaluate(frame, node.value)
    spec = evaluate(frame, node.format_spec) if node.format_spec else ""
    return text.interpolated(value, chr(node.conversion) if node.conversion > 0 else None, spec)


def _named(frame: Frame, node: ast.NamedExpr) -> Any:
    value = evaluate(frame, node.value)
    frame.at(node)
    assign_name(frame, node.target.id, value)
    return frame.lookup(node.target.id)


# Operators


def _binary(frame: Frame, node: ast.BinOp) -> Any:
    left, right = evaluate(frame, node.left), evaluate(frame, node.right)
    frame.at(node)
    function = OPERATORS[type(node.op)]
    if function is operator.mod and isinstance(left, str):
        return text.percent_formatted(left, right)
    result = function(left, right)
    if frame.trace.config.reports_overflow:
        overflow.report(node.op, left, right, result)
    return result


def _unary(frame: Frame, node: ast.UnaryOp) -> Any:
    operand = evaluate(frame, node.operand)
    frame.at(node)
    return OPERATORS[type(node.op)](operand)


def _guarded(frame: Frame, test: Expr, compute: Callable[[], Any]) -> Any:
    with frame.scope():
        return only_if(test.op, compute)


def _logical(frame: Frame, node: ast.expr, is_and: bool, left: Any, compute_right: Callable[[], Any]) -> Any:
    """On scalars it short-circuits and gives an operand. On vectors it gives a truth value for each entry."""
    frame.at(node)
    if isinstance(left, Expr):
        test = Expr(truth(left))
        right = _guarded(frame, test if is_and else ~test, compute_right)
    elif isinstance(left, Matrix) or bool(left) == is_and:
        right = compute_right()
    else:
        return left
    return _combined(frame, node, is_and, left, right)


def _combined(frame: Frame, node: ast.expr, is_and: bool, left: Any, right: Any) -> Any:
    """The value of `and` or `or`, once both operands have been evaluated."""
    frame.at(node)
    if isinstance(left, Matrix) or isinstance(right, Matrix):
        combine = arithmetic.bit_and if is_and else arithmetic.bit_or
        return elementwise(lambda a, b: combine(Expr(truth(a)), Expr(truth(b))), left, right)
    if not isinstance(left, Expr):
        return right
    truth(right)
    test = Expr(truth(left))
    return arithmetic.select(test, right, left) if is_and else arithmetic.select(test, left, right)


def _boolean(frame: Frame, node: ast.BoolOp) -> Any:
    is_and, result = isinstance(node.op, ast.And), evaluate(frame, node.values[0])
    for position, operand in enumerate(node.values[1:], 1):
        if position >= MAX_NESTED_ARMS and isinstance(result, Expr):
            return _long_boolean(frame, node, result, node.values[position:])
        result = _logical(frame, node, is_and, result, partial(evaluate, frame, operand))
    return result


def _long_boolean(frame: Frame, node: ast.BoolOp, result: Any, operands: Sequence[ast.expr]) -> Any:
    """Compile a long `and` or `or`. Early exits at intervals keep the chain of tests short."""
    b, exits, is_and = frame.trace.b, Exits("decided"), isinstance(node.op, ast.And)
    with frame.trace.nested(), b.region() as body, frame.scope():
        for position, operand in enumerate(operands):
            if position % MAX_NESTED_ARMS == 0 and isinstance(result, Expr):
                frame.at(node)
                with b.if_(b.arith("not", truth(result)) if is_and else truth(result)):
                    exits.leave(result)
                result = Expr(b.const(is_and, result.dtype))
            result = _logical(frame, node, is_and, result, partial(evaluate, frame, operand))
        exits.leave(result)
    result = exits.close(body)
    return elementwise(lambda entry: Expr(truth(entry)), result) if isinstance(result, Matrix) else result


def _comparison(frame: Frame, node: ast.Compare) -> Any:
    """`a < b < c` is `a < b and b < c`, with `b` evaluated once."""
    result, operand = _compared(frame, node, 0, evaluate(frame, node.left))
    for position in range(1, len(node.ops)):
        link = partial(_compared, frame, node, position, operand)
        if isinstance(result, Expr):
            following, operand = _guarded(frame, Expr(truth(result)), link)
        elif isinstance(result, Matrix) or result:
            following, operand = link()
        else:
            break
        result = _combined(frame, node, True, result, following)
    return result


def _compared(frame: Frame, node: ast.Compare, position: int, left: Any) -> tuple[Any, Any]:
    """The result of one comparison of a chain, and its right operand if the next one needs that."""
    right, kind = evaluate(frame, node.comparators[position]), type(node.ops[position])
    frame.at(node)
    if kind in _STATIC_COMPARISONS and not frame.is_static:
        raise TaichiSyntaxError(
            hinted("`is` and `in` work only while compiling", "wrap this in `ti.static(...)`")
        )
    for operand in (left, right):
        if type(operand) is SimpleNamespace:  # It compares its attributes without running any Python.
            frame.trace.guards.whole(access.attribute(frame.trace.guards, operand, "__dict__", ""))
    result = (OPERATORS.get(kind) or _STATIC_COMPARISONS[kind])(left, right)
    return result, right if position + 1 < len(node.ops) else None


def _test(frame: Frame, node: ast.IfExp) -> Expr | bool:
    test = evaluate(frame, node.test)
    frame.at(node.test)
    if isinstance(test, Matrix):
        raise TaichiSyntaxError(hinted("this condition must be a scalar", "use `ti.select` for each entry"))
    return Expr(truth(test)) if isinstance(test, Expr) else bool(test)


def _conditional(frame: Frame, node: ast.IfExp) -> Any:
    test = _test(frame, node)
    if not isinstance(test, Expr):
        return refer(frame, node.body if test else node.orelse)
    if arms := long_chain(node):
        return _flat_conditional(frame, arms, test)
    yes = _guarded(frame, test, partial(evaluate, frame, node.body))
    no = _guarded(frame, ~test, partial(evaluate, frame, node.orelse))
    frame.at(node)
    return merged(test, yes, no)


def _flat_conditional(frame: Frame, arms: Sequence[ast.IfExp], first_test: Expr) -> Any:
    b, exits, last = frame.trace.b, Exits("chosen"), arms[-1].orelse
    with frame.trace.nested(), b.region() as body, frame.scope():
        for arm in arms:
            test = first_test if arm is arms[0] else _test(frame, arm)
            if isinstance(test, Expr):
                with b.if_(test.op), frame.scope():
                    exits.leave(evaluate(frame, arm.body))
            elif test:
                last = arm.body
                break
        exits.leave(evaluate(frame, last))
    frame.at(arms[0])
    return exits.close(body)


# Calls


def _call(frame: Frame, node: ast.Call) -> Any:
    callee, was_static = refer(frame, node.func), frame.is_static
    function = callee.__func__ if type(callee) is MethodType else callee
    frame.is_static |= any(
        callee is f for f in (intrinsics.static, intrinsics.static_assert, intrinsics.static_print)
    )
    args, kwargs = _arguments(frame, node, function, bound=function is not callee)
    frame.is_static = was_static
    frame.at(node)
    if isinstance(function, Func):  # Calling the object would take C's stack too, which a thread may lack.
        receiver = () if function is callee else (callee.__self__,)
        return frame.trace.inline(function, (*receiver, *args), kwargs)
    if isinstance(function, intrinsics.Atomic):
        return callee(*args, **kwargs)
    if isinstance(callee, DataType):
        return builtins.typed_value(callee, *args, **kwargs)
    if id(callee) in builtins.REPLACEMENTS:
        return builtins.REPLACEMENTS[id(callee)](*args, **kwargs)
    python_calls.warn_of_changed_container(frame, node.func, callee)
    try:
        return _call_python(frame, callee, args, kwargs)
    except Exception:
        python_calls.explain_numpy_failure(callee, [*args, *kwargs.values()])
        raise


def _arguments(
    frame: Frame, node: ast.Call, function: Any, *, bound: bool
) -> tuple[list[Any], dict[str, Any]]:
    """Templates and the targets of atomics are passed as references, and all else is read at once."""
    names: Sequence[str] = ()
    by_reference: Container[str] = ()
    if isinstance(function, Func):
        names, by_reference = function.signature.names[bound:], function.signature.templates
    elif isinstance(function, intrinsics.Atomic):
        names = by_reference = ("x",)
    args: list[Any] = []
    for argument in node.args:
        is_reference = len(args) < len(names) and names[len(args)] in by_reference
        args += _items(frame, [argument], refer if is_reference else evaluate)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        value = (refer if keyword.arg and keyword.arg in by_reference else evaluate)(frame, keyword.value)
        kwargs.update({keyword.arg: value} if keyword.arg else value)
    return args, kwargs


def _call_python(frame: Frame, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Run a function now, and guard what it may have read."""
    trace = frame.trace
    receiver = callee.__self__ if isinstance(callee, MethodType | BuiltinMethodType) else None
    if isinstance(receiver, str) and callee.__name__ == "format":
        return text.formatted(receiver, args, kwargs)
    if callee is hasattr:
        return trace.guards.has_attribute(*args)
    if callee is getattr and len(args) > 1 and (len(args) == 2 or trace.guards.has_attribute(*args[:2])):
        return access.attribute(trace.guards, args[0], args[1], args[1])
    if callee is vars and len(args) == 1:
        return access.attribute(trace.guards, args[0], "__dict__", "")
    if callee is super:
        proxy = super(*args or map(frame.lookup, ["__class__", frame.callee.signature.names[0]]))
        trace.guards.parent(proxy)
        return proxy
    if isinstance(receiver, Matrix) and callee.__name__ == "fill":
        raise TaichiSyntaxError(hinted("this vector or matrix cannot be changed", "copy it to a variable"))
    module = str(getattr(callee, "__module__", ""))
    if module.startswith("labkit.lang.") or isinstance(callee, StructType) or callee is isinstance:
        return callee(*args, **kwargs)
    is_built_in = module in ("builtins", "math")
    if is_built_in and type(callee) is BuiltinMethodType and not trace.guards.log.is_on:
        return callee(*args, **kwargs)  # Its arguments are guarded, and run none of the user's code.
    trace.ran_python |= not is_built_in
    with guarded(trace.guards, [callee, *args, *kwargs.values()]):
        return callee(*args, **kwargs)


_EXPRESSIONS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.Constant: lambda frame, node: node.value,
    ast.Name: _name,
    ast.Subscript: _subscript,
    ast.Attribute: _attribute,
    ast.List: lambda frame, node: _items(frame, node.elts),
    ast.Tuple: lambda frame, node: tuple(_items(frame, node.elts)),
    ast.Dict: _dict,
    ast.Slice: _slice,
    ast.ListComp: _list_comprehension,
    ast.GeneratorExp: _list_comprehension,
    ast.DictComp: _dict_comprehension,
    ast.JoinedStr: lambda frame, node: text.concatenated(_items(frame, node.values)),
    ast.FormattedValue: _formatted_value,
    ast.NamedExpr: _named,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _comparison,
    ast.IfExp: _conditional,
    ast.Call: _call,
}
