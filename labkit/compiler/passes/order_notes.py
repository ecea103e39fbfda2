"""Notes where a loop runs across the memory order of a field that it uses. It changes no code."""

from dataclasses import replace

from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.facts import linear_form
from labkit.compiler.ir.ops import Kernel, Note, Op, Region
from labkit.compiler.ir.places import FieldPlace, base_name


def note_loop_order(kernel: Kernel) -> Kernel:
    notes: dict[Note, None] = dict.fromkeys(kernel.notes)

    def visit(region: Region, fastest: Op | None, walk: str) -> None:
        for op in region.ops:
            if isinstance(op, ops.Parallel) and op.follows:
                axis = op.follows.layout.fastest_axis
                index = None if axis is None else op.body.indices[axis]
                visit(op.body, index, f"the loop follows `{base_name(op.follows)}`, and runs")
            elif isinstance(op, ops.Parallel | ops.For) and op.body.indices:
                visit(op.body, op.body.indices[-1], "the loop keeps the order written, and runs")
            elif isinstance(op, ops.Access) and isinstance(op.place, FieldPlace):
                axes = [
                    n for n, at in enumerate(indices_of(op)) if fastest in linear_form(at, exact=False).terms
                ]
                stored = op.place.layout.fastest_axis
                if axes and stored is not None and stored not in axes:
                    name = base_name(op.place)
                    text = (
                        f"{walk} fastest along axis {axes[0]} of `{name}`, but its memory along axis {stored}"
                    )
                    notes[Note(op.span, text)] = None
            else:
                for inner in op.regions:
                    visit(inner, fastest, walk)

    visit(kernel.body, None, "")
    return replace(kernel, notes=tuple(notes))
