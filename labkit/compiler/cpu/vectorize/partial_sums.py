"""The partial results of a reduction in vector code.

A sum of f32 terms is kept in f64, and widening a register costs more than making it. So under `fast_math`,
the registers of one step are first added to each other as they are, if they hold products. Those have been
rounded anyway, and the additions fuse with them.
"""

from labkit.base.scalars import f32, f64
from labkit.compiler.cpu import vector_ops
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op


def narrow_term(op: Op) -> Op | None:
    """The f32 product that `op` adds to a sum in f64, if it does that."""
    match op:
        case ops.Accumulate(args=(ops.Accumulator(kind="add"), ops.Arith(kind="cast") as term)):
            (narrow,) = term.args
            is_product = isinstance(narrow, ops.Arith) and narrow.kind == "mul"
            return narrow if is_product and (narrow.dtype, term.dtype) == (f32, f64) else None
    return None


def accumulate(b: Builder, kind: str, partials: Op, term: Op, mask: Op | None, lanes: int) -> None:
    """Combine the active ones of `lanes` terms with `partials`, which may have fewer lanes and be wider."""
    if mask is not None:
        term = b.select(mask, term, semantics.identity(kind, term.dtype))
    if partials.lanes < lanes:
        terms = vector_ops.splat(b, term, lanes)
        term, *others = (
            vector_ops.permute(b, [(terms, lane) for lane in range(first, first + partials.lanes)])
            for first in range(0, lanes, partials.lanes)
        )
        for other in others:
            term = b.arith(kind, term, other)
    b.set(partials, b.arith(kind, b.get(partials), b.cast(term, partials.dtype)))
