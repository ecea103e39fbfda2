"""Runs a `Scalarized` block as scalar code, inside vector code."""

from collections.abc import Callable

from labkit.base.scalars import i32
from labkit.compiler.analysis.loop_accesses import is_swap
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.vectorize import piecewise_ramp
from labkit.compiler.cpu.vectorize.lanes import Lanes
from labkit.compiler.cpu.vectorize.piecewise_ramp import Value
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Op
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.schedule import cost_model


def scalarized(block: ops.Scalarized, lanes: Lanes, value_of: Callable[[Op], Value]) -> dict[Op, Value]:
    """Gives the block's result, by its local. A block that only reads runs once for each different lane."""
    b, inside = lanes.b, list(block.body.walk())
    own = {*inside, *(index for op in inside for region in op.regions for index in region.indices)}
    outside = dict.fromkeys(
        arg for op in inside for arg in op.args if arg not in own and type(arg) is not ops.Const
    )
    results = [op for op in outside if isinstance(op, ops.Var)]
    inputs = [op for op in outside if op not in results]

    effects = block.effects()
    only_reads = effects.writes <= own.union(results)
    memory = [resource for resource in effects.reads if not isinstance(resource, Op)]

    def run(*scalars: Op) -> Op:
        if not (only_reads and len(memory) == 1):
            return copy(scalars)
        result = b.recall(memory[0], (block, scalars)) or copy(scalars)
        b.remember(memory[0], (block, scalars), result)
        return result

    def copy(scalars: tuple[Op, ...]) -> Op:
        copier = Rewriter()
        copier.b, copier.values = b, dict(zip(inputs, scalars, strict=True))
        result = b.var("result", b.const(0, results[0].dtype if results else i32))
        copier.values.update(dict.fromkeys(results, result))
        copier.rewrite(block)
        return b.get(result)

    values = [value_of(op) for op in inputs]
    found = None
    if not any(map(is_swap, inside)):  # Lanes that make the same change must each make it.
        found = piecewise_ramp.for_each_distinct(
            b, values, run, cost_model.MAX_RAMP_BASES if only_reads else 1
        )
    if found is None:
        vectors = [lanes.op(value) for value in values]
        gathered = b.var("results", lanes.vector(b.const(0, results[0].dtype if results else i32)))
        with lanes.each(lanes.mask) as lane:
            result = run(*(vector_ops.extract(b, vector, lane) for vector in vectors))
            b.set(gathered, vector_ops.insert(b, b.get(gathered), lane, result))
        found = b.get(gathered)
    return dict.fromkeys(results, found)
