"""Run-time `for` loops: over ranges, boxes, fields, nodes and arrays."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from labkit.base.errors import TaichiCompilationError, TaichiSyntaxError
from labkit.base.scalars import i32, i64, u64
from labkit.compiler.ir.loop_plan import ONE_THREAD, OPEN
from labkit.compiler.ir.ops import Const, Label, Op, Parallel, Slot
from labkit.compiler.ir.places import FieldPlace, is_packed, is_sparse
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.passes import dense
from labkit.compiler.schedule.gpu_target import MAX_BLOCK_THREADS
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import PrecisionWarning, also, hinted
from labkit.lang.core.tracing import LoopHints, ThreadBlocks
from labkit.lang.fields.arrays import ArrayArgument
from labkit.lang.fields.caching import caching_of
from labkit.lang.fields.cells import index_op
from labkit.lang.fields.declaring import component_names
from labkit.lang.fields.field import Field, PlacedNode
from labkit.lang.fields.snode import SNode
from labkit.lang.frontend.builtins import Range
from labkit.lang.frontend.elements import Enumerated, MeshFor, Neighbours
from labkit.lang.frontend.frame import OpenLoop
from labkit.lang.frontend.intrinsics import ndrange
from labkit.lang.meshes.mesh import ElementSet
from labkit.lang.values import arithmetic
from labkit.lang.values.arithmetic import Expr, to_op, type_of

MAX_UNROLLED = 1 << 16
DEFAULT_BLOCK_THREADS = 128  # As in Taichi.


@dataclass(frozen=True)
class Domain:
    """What a loop runs over. A range with a step counts from 0, and `stepping` holds its begin and step."""

    bounds: Sequence[tuple[Op, Op]]
    follows: FieldPlace | None = None
    stepping: tuple[Op, Op] | None = None
    elements: MeshFor | Neighbours | None = None  # Then the loop gives those, and not its index.
    enumerated: Enumerated | None = None
    as_declared: FieldPlace | None = None  # What it would follow if the lab had not changed the layout.


def domain_of(iterable: Any, name: str) -> Domain:
    trace = tracing.current()
    if isinstance(iterable, range):
        return _range_domain(iterable.start, iterable.stop, iterable.step)
    if isinstance(iterable, Range):
        return _range_domain(iterable.begin, iterable.end, iterable.step)
    if isinstance(iterable, ndrange | ArrayArgument):
        pairs = iterable.bounds if isinstance(iterable, ndrange) else [(0, size) for size in iterable.shape]
        bounds = iter(_bounds([bound for pair in pairs for bound in pair]))
        return Domain(list(zip(bounds, bounds, strict=True)))
    if isinstance(iterable, ElementSet | Neighbours):
        elements = MeshFor(iterable) if isinstance(iterable, ElementSet) else iterable
        return Domain([elements.bounds()], elements=elements)
    if isinstance(iterable, Enumerated):
        return Domain([iterable.neighbours.bounds()], elements=iterable.neighbours, enumerated=iterable)
    if isinstance(iterable, PlacedNode):
        iterable = iterable.field
    declared = None
    if isinstance(iterable, Field):
        path, part = next(iter(iterable.named_parts(iterable.name or name).items()))
        first = part.scalar_fields()[0]
        place = trace.place(first.leaf, first.node.tree, path, component_names(part.element_shape)[0])
        declared = first.as_declared and FieldPlace(place.name, place.buffer, first.as_declared)
    elif isinstance(iterable, SNode):
        place = trace.place(iterable.description, iterable.tree, name)
    else:
        problem = f"a kernel cannot loop over `{name}` at run time"
        hint = "loop over a range, an ndrange, a field or an array, or unroll it with `ti.static(...)`"
        raise TaichiCompilationError(hinted(problem, hint))
    if trace.nesting:
        problem = "a loop over a field must be at the top level of a kernel, outside every `if` and loop"
        raise also(TaichiSyntaxError, RuntimeError)(
            hinted(problem, f"use `ti.static` in the `if`, or `ti.ndrange(*{name}.shape)`")
        )
    return Domain(dense.index_bounds(trace.b, place.layout), place, as_declared=declared or place)


def _bounds(values: list[Any]) -> list[Op]:
    """Loop bounds in one type, which is i32 unless one of them has 64 bits."""
    trace, bounds = tracing.current(), []
    for value in values:
        if type_of(value).is_float:
            problem = "the float bound of this loop is truncated"
            trace.warn(hinted(problem, "convert it with `int(...)`"), PrecisionWarning)
            value = Expr(to_op(value, i32))
        bounds.append(index_op(value))
    dtype = i64 if any(bound.dtype.bits == 64 for bound in bounds) else i32
    for bound in bounds:
        message = ("the loop bound ", Slot(bound.dtype), f" does not fit in {dtype}")
        trace.b.check(trace.b.within(bound, dtype.min, dtype.max), OverflowError, message, [bound])
    return [trace.b.cast(bound, dtype) for bound in bounds]


def _range_domain(*arguments: Any) -> Domain:
    b = tracing.current().b
    begin, end, step = _bounds(list(arguments))
    if type(step) is Const and step.value == 1:
        return Domain([(begin, end)])
    b.check(b.arith("ne", step, 0), ValueError, ("the step of `range` must not be zero",))
    first, last, stride = (Expr(op).cast(i64) for op in (begin, end, step))
    low, high = (arithmetic.select(stride > 0, *pair) for pair in ((first, last), (last, first)))
    if begin.dtype is i32:
        count = (arithmetic.maximum(high - low, 0) + abs(stride) - 1) // abs(stride)
    else:
        count = arithmetic.select(low < high, (high - low - 1).cast(u64) // abs(stride).cast(u64) + 1, 0)
    message = ("a loop of ", Slot(count.dtype), f" iterations needs bounds wider than {begin.dtype}")
    b.check(b.within(count.op, 0, begin.dtype.max), OverflowError, message, [count.op])
    return Domain([(b.const(0, begin.dtype), to_op(count, begin.dtype))], stepping=(begin, step))


@contextmanager
def open_loop(domain: Domain) -> Iterator[tuple[list[Any], OpenLoop]]:
    """Give the indices. The loop is parallel at the top level, unless `ti.loop_config` says otherwise."""
    trace = tracing.current()
    b, hints, trace.hints = trace.b, trace.hints, LoopHints()
    span, is_top_level = b.span, not (trace.nesting or trace.blocks)
    blocks = _thread_blocks(domain, hints)  # As written: the lab's choices must not change the meaning.
    is_top_level &= not trace.in_real_func or domain.follows is not None or domain.elements is not None
    for override in trace.config.loop_overrides:
        if override.applies_to(span):
            hints = hints._replace(plan=hints.plan.overridden(override.plan), bls=override.bls or hints.bls)
    # The blocks of a sparse field are listed between tasks, so a loop over one is a task even if serialized.
    is_listed = is_sparse(domain.follows)
    if is_listed and not is_top_level:
        raise TaichiSyntaxError("a loop over a sparse field cannot follow a `return`, `break` or `continue`")
    loop = OpenLoop(is_parallel=is_top_level and (is_listed or not hints.serialize))
    if not trace.nesting and trace.blocks:
        trace.remark(Kind.SERIAL_LOOP)
    elif not loop.is_parallel and (hints.bit_vectorize or hints.plan not in (OPEN, ONE_THREAD)):
        trace.remark(Kind.CONFIG_IGNORED)
    named = {"block_local": hints.cached, "cache_read_only": hints.read_only, "mesh_local": hints.mesh_local}
    for hint, fields in named.items():
        if fields and not loop.is_parallel:
            trace.remark(Kind.HINT_IGNORED, hint=hint)
    bounds = domain.bounds or [(b.const(0, i32), b.const(1, i32))]
    follows = domain.follows if domain.bounds else None
    patches = domain.elements.patches if isinstance(domain.elements, MeshFor) else None
    indices: Sequence[Op]
    with trace.nested(), ExitStack() as nest:
        if loop.is_parallel:
            parallel = b.parallel(
                bounds,
                hints.plan._replace(threads=1) if hints.serialize else hints.plan,
                follows=follows,
                vectorize=not hints.serialize,
                caching=lambda: caching_of(hints, patches),
                bit_vectorize=hints.bit_vectorize,
            )
            indices, trace.in_parallel = nest.enter_context(parallel), True
            trace.thread_blocks, trace.adds_triplets = blocks, False
            nest.callback(setattr, trace, "in_parallel", False)
        elif follows:
            loop.on_break = Label("walk")
            nest.enter_context(b.block(loop.on_break))
            indices = nest.enter_context(dense.serial_walk(b, follows.layout))
        else:
            loop.on_break = Label("for")
            indices = [
                nest.enter_context(b.for_(*pair, None if axis else loop.on_break))
                for axis, pair in enumerate(bounds)
            ]
        if domain.stepping:
            begin, step = domain.stepping
            indices = [b.add(b.mul(indices[0], step), begin)]
        if domain.elements is None:
            yield [Expr(index) for index in indices[: len(domain.bounds)]], loop
        else:
            count = [domain.enumerated.count_at(indices[0])] if domain.enumerated else []
            yield [*count, nest.enter_context(domain.elements.visiting(indices[0]))], loop
        b.span = span
    if blocks.used and b.reachable:
        emitted, order = b.body.ops[-1], follows and domain.as_declared
        changes = {"block_threads": blocks.threads, "follows": order, "bit_vectorize": False}
        b.body.ops[-1] = emitted.clone(emitted.args, **changes)
    elif loop.is_parallel and trace.adds_triplets and b.reachable:
        _keep_on_one_thread(trace)


def _keep_on_one_thread(trace: tracing.TracingContext) -> None:
    """Each triplet takes a slot from one counter, which takes longer to pass between cores than all else."""
    loop = trace.b.body.ops[-1]
    if isinstance(loop, Parallel) and not (loop.plan.threads or trace.config.on_gpu):
        trace.b.body.ops[-1] = loop.planned(threads=1)
        trace.remark(Kind.FASTER_ALONE)


def _thread_blocks(domain: Domain, hints: LoopHints) -> ThreadBlocks:
    blocks = ThreadBlocks(hints.plan.block_dim or DEFAULT_BLOCK_THREADS)
    if is_sparse(domain.as_declared) or is_packed(domain.as_declared):
        blocks.obstacle = hinted("in a loop over a sparse or quantized field", "loop over a `ti.ndrange`")
    elif blocks.threads > MAX_BLOCK_THREADS:
        blocks.obstacle = f"with block_dim={blocks.threads}: a block has at most {MAX_BLOCK_THREADS} threads"
    return blocks


def unrolled(iterable: Any) -> list[Any]:
    """The items of a loop that runs while compiling."""
    if operator.length_hint(iterable) <= MAX_UNROLLED:
        items = list(itertools.islice(iterable, MAX_UNROLLED + 1))
        if len(items) <= MAX_UNROLLED:
            return items
    problem = f"cannot unroll more than {MAX_UNROLLED} iterations"
    raise TaichiCompilationError(hinted(problem, "use a plain `for`, without `ti.static`"))
