"""Remarks where a loop runs across the memory order of a field that it uses. It changes no code."""

from dataclasses import replace

from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import linear_form
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.compiler.ir.simt import is_shared


def remark_on_memory_order(kernel: Kernel) -> Kernel:
    remarks = dict.fromkeys(kernel.remarks)

    def visit(region: Region, fastest: Op | None, follows: str | None, lanes: Op | None) -> None:
        """`fastest` is the index of the innermost loop, and `lanes` the one that a vector runs along."""
        for op in region.ops:
            if isinstance(op, ops.Parallel) and op.body.indices:
                axis = op.follows.layout.fastest_axis if op.follows else -1
                index = None if axis is None else op.body.indices[axis]
                has_lanes = op.vectorize and op.plan.vector_loop != "inner" and op.plan.lanes != 1
                name = base_name(op.follows) if op.follows else None
                visit(op.body, index, name, index if has_lanes else None)
            elif isinstance(op, ops.For):
                visit(op.body, op.body.indices[-1], None, lanes)
            elif isinstance(op, ops.Access) and isinstance(op.place, FieldPlace) and not is_shared(op):
                axes, stored = _axes_along(op, fastest), op.place.layout.fastest_axis
                # In `c[i, j] += a[i, k] * b[k, j]`, the lanes along `j` read neighbouring cells of `b`.
                if axes and stored is not None and stored not in axes and _axes_along(op, lanes) != [stored]:
                    kind = Kind.FOLLOWS_ACROSS_MEMORY if follows else Kind.RUNS_ACROSS_MEMORY
                    data = {"follows": follows, "axis": axes[0], "stored": stored}
                    remarks[Remark.of(kind, op.span, base_name(op.place), **data)] = None
            else:
                for inner in op.regions:
                    visit(inner, fastest, follows, lanes)

    visit(kernel.body, None, None, None)
    return replace(kernel, remarks=tuple(remarks))


def _axes_along(access: ops.Access, index: Op | None) -> list[int]:
    """The axes whose subscripts change with a loop's index."""
    return [n for n, at in enumerate(indices_of(access)) if index in linear_form(at, exact=False).terms]
