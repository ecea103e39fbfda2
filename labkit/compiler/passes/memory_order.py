"""Remarks where a loop runs across the memory order of a field that it uses. It changes no code."""

from dataclasses import replace

from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.int_info import linear_form
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind, Remark


def remark_on_memory_order(kernel: Kernel) -> Kernel:
    remarks = dict.fromkeys(kernel.remarks)

    def visit(region: Region, fastest: Op | None, follows: str | None) -> None:
        for op in region.ops:
            if isinstance(op, ops.Parallel) and op.follows:
                axis = op.follows.layout.fastest_axis
                visit(op.body, None if axis is None else op.body.indices[axis], base_name(op.follows))
            elif isinstance(op, ops.Parallel | ops.For) and op.body.indices:
                visit(op.body, op.body.indices[-1], None)
            elif isinstance(op, ops.Access) and isinstance(op.place, FieldPlace):
                axes = [
                    n for n, at in enumerate(indices_of(op)) if fastest in linear_form(at, exact=False).terms
                ]
                stored = op.place.layout.fastest_axis
                if axes and stored is not None and stored not in axes:
                    kind = Kind.FOLLOWS_ACROSS_MEMORY if follows else Kind.RUNS_ACROSS_MEMORY
                    name = base_name(op.place)
                    remarks[Remark.of(kind, op.span, name, follows=follows, axis=axes[0], stored=stored)] = (
                        None
                    )
            else:
                for inner in op.regions:
                    visit(inner, fastest, follows)

    visit(kernel.body, None, None)
    return replace(kernel, remarks=tuple(remarks))
