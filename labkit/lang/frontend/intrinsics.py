"""The parts of the `ti` namespace that speak to the compiler: `static`, loops, `stop_grad` and atomics."""

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from labkit.base.errors import TaichiCompilationError, TaichiSyntaxError, TaichiTypeError
from labkit.compiler.autodiff.prepare import MarkingBuilder
from labkit.compiler.ir.loop_plan import LoopPlan, checked_choice
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.arrays import ArrayArgument
from labkit.lang.fields.cells import places_of
from labkit.lang.fields.field import Field
from labkit.lang.values.arithmetic import Expr, type_of
from labkit.lang.values.matrix import ARRAY_LIKE, Matrix, Vector
from labkit.lang.values.references import Reference, loaded


def static(x: Any, *xs: Any) -> Any:
    """Evaluate while compiling: unroll a `for`, choose the side of an `if`, or name a Python value."""
    if Expr in map(type, (x, *xs)):
        problem = "`ti.static` needs a value that is known while compiling"
        hint = "variables are known only at run time; use a global, a template or `n = ti.static(3)`"
        raise TaichiTypeError(hinted(problem, hint))
    return (x, *xs) if xs else x


def static_print(*args: Any, **options: Any) -> None:
    """Print once, while compiling."""
    print(*args, **options)


def static_assert(cond: Any, msg: Any = None) -> None:
    if not static(cond):
        raise TaichiCompilationError(f"static assertion failed{f': {msg}' if msg else ''}")


class ndrange:
    """The indices of a box, the last changing fastest. Each axis is a size or a pair (begin, end)."""

    def __init__(self, *axes: Any) -> None:
        self.bounds = [tuple(axis) if isinstance(axis, ARRAY_LIKE) else (0, axis) for axis in axes]
        if any(len(pair) != 2 for pair in self.bounds):
            raise TaichiSyntaxError("each axis of `ti.ndrange` is a size or a pair (begin, end)")
        if any(type_of(bound).is_float for pair in self.bounds for bound in pair):
            raise TaichiTypeError(hinted("`ti.ndrange` takes integers", "convert with `int(...)`"))

    def __len__(self) -> int:
        return math.prod(len(range(*pair)) for pair in self.bounds)

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*(range(*pair) for pair in self.bounds))

    def grouped(self) -> "grouped":
        return grouped(self)


@dataclass(frozen=True)
class grouped:
    """Loop over a field, an array or an `ndrange` with all the indices in one vector."""

    domain: Any

    def __length_hint__(self) -> int:
        return operator.length_hint(self.domain)

    def __iter__(self) -> Iterator[Matrix | tuple[()]]:
        return (Vector(index) if index else () for index in self.domain)


def loop_config(
    *,
    block_dim: int | None = None,
    serialize: bool = False,
    parallelize: int | None = None,
    block_dim_adaptive: bool = True,
    bit_vectorize: bool = False,
    tile: int | tuple[int, ...] | None = None,
    vector_loop: str | None = None,
    lanes: int | None = None,
    unroll: int | None = None,
    versions: str | None = None,
    privatize: bool | None = None,
    bls: str | None = None,
) -> None:
    """Hints for the next loop. A serialized loop runs in order on one thread, and may `break`."""
    trace = tracing.current("`ti.loop_config`")
    given = {"tile": tile, "vector_loop": vector_loop, "lanes": lanes, "unroll": unroll, "versions": versions}
    given |= {"block_dim": block_dim, "privatize": privatize, "threads": parallelize}
    plan = LoopPlan(**{name: _choice(name, value) for name, value in given.items() if value is not None})
    if bls not in (None, "off", "on", "auto"):
        raise TaichiCompilationError(f"`bls` must be one of 'off', 'on', 'auto', not {bls!r}")
    trace.hints = trace.hints._replace(
        plan=trace.hints.plan.overridden(plan),
        bls=bls or trace.hints.bls,
        serialize=bool(serialize) or plan.threads == 1 or trace.hints.serialize,
        bit_vectorize=bool(bit_vectorize) or trace.hints.bit_vectorize,
    )


def _choice(name: str, value: Any) -> Any:
    try:
        return checked_choice(name, value)
    except ValueError as error:
        raise TaichiCompilationError(f"`{'parallelize' if name == 'threads' else name}` {error}") from None


def block_dim(dim: int) -> None:
    loop_config(block_dim=dim)


def bit_vectorize(num_bits: int) -> None:
    """The published spelling of the hint. The arrays' own words decide how many cells go together."""
    if num_bits not in range(1, 65):
        raise TaichiCompilationError(f"`num_bits` must be an integer from 1 to 64, not {num_bits!r}")
    loop_config(bit_vectorize=num_bits > 1)


def stop_grad(x: Any) -> None:
    """In the block that holds this call, before it too, what is read from `x` counts as a constant."""
    trace = tracing.current("`ti.stop_grad`")
    if not isinstance(x, Field | ArrayArgument):
        raise TaichiTypeError(f"`ti.stop_grad` takes a field or an array, not `{type(x).__name__}`")
    for place in places_of(x, "field") if isinstance(x, Field) else [x.place]:
        trace.stopped.add(place)
        if isinstance(trace.b, MarkingBuilder):
            trace.b.stop_gradient(place)


class Atomic:
    """`ti.atomic_add(x, y)` and its kin update `x` in one indivisible step, and give its old value."""

    def __init__(self, kind: str) -> None:
        self._kind, self.__name__ = kind, f"atomic_{kind}"

    def __call__(self, x: Any, y: Any) -> Any:
        tracing.current(f"`ti.{self.__name__}`")
        if not isinstance(x, Reference):
            problem = f"the first argument of `ti.{self.__name__}` cannot be assigned"
            raise TaichiSyntaxError(hinted(problem, "pass a variable, or a cell such as `x[i]`"))
        return x.atomic(self._kind, loaded(y))


atomic_add, atomic_sub, atomic_mul, atomic_min, atomic_max, atomic_and, atomic_or, atomic_xor = map(
    Atomic, ("add", "sub", "mul", "min", "max", "and", "or", "xor")
)
