"""Gives a function a vector version that takes the caller's mask, so that a call keeps the loop's lanes.

A parameter stays a scalar if every call passes the same value in all lanes.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from labkit.base.scalars import u1, void
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.piecewise_ramp import Value
from labkit.compiler.ir.builder import NOTHING
from labkit.compiler.ir.calls import Call, Declaration, Function
from labkit.compiler.ir.ops import Index, Op


@contextmanager
def vector_function(
    old: Function, declaration: Op, lanes: Lanes, varying: Container[Op]
) -> Iterator[dict[Op, Op]]:
    """Open the definition, and give the new parameter for each old one."""
    assert isinstance(declaration, Declaration)
    b, span, mask = lanes.b, lanes.b.span, Index(u1, name="mask", lanes=lanes.count)
    params = [each.clone((), lanes=lanes.count if each in varying else 1) for each in old.body.indices]
    with b.region((*params, mask), keeps=NOTHING) as body, lanes.masked(mask):
        yield dict(zip(old.body.indices, params, strict=True))
    declaration.define(body)
    b.span = span
    b.emit(Function(void, (declaration,), regions=(body,), runs=old.runs))


def vector_call(old: Call, args: Sequence[Value], lanes: Lanes, varying: Container[Op]) -> None:
    declaration, *values = args
    passed = [
        lanes.vector(value) if param in varying else lanes.op(value)
        for param, value in zip(old.callee.params, values, strict=True)
    ]
    mask = lanes.vector(lanes.mask or lanes.b.const(1, u1))
    lanes.b.emit(Call(void, (lanes.op(declaration), *passed, mask)))
