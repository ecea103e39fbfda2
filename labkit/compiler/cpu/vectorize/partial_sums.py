"""The partial results of a reduction in vector code.

A sum of f32 terms is kept in f64, and widening a register costs more than making it. So under `fast_math`,
the registers of one strip are first added to each other as they are, if they hold products. Those have been
rounded anyway, and the additions fuse with them.
"""

from labkit.compiler.cpu import vector_ops
from labkit.compiler.ir import semantics
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Op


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
