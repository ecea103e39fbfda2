"""Loop fusion across launches: one kernel that does what two do in turn, with a loop of each joined."""

from collections.abc import Mapping
from dataclasses import replace

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import Buffer, FieldPlace, Place
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.fuse_loops import fuse_loops


def merged(first: Kernel, second: Kernel, shared: Mapping[Buffer, Buffer], options: Options) -> Kernel | None:
    """None unless a loop of each can be fused. The kernels are those of plain `Summary`s.

    `shared` gives the buffer of `first` for each one of `second` that is the same tree. The result takes the
    parameters of `first` and then those of `second`, and likewise their buffers, each tree once.
    """
    if not (options.uses("fuse_loops") and shared and all(_can_merge(k, options) for k in (first, second))):
        return None
    both = _Concatenation(shared)
    params = both.append(first) + both.append(second)
    buffers = (*first.buffers, *(each for each in second.buffers if each not in shared))
    kernel = fuse_loops(replace(first, params=params, buffers=buffers, body=both.b.body))
    return kernel if _loops(kernel) < _loops(fuse_loops(first)) + _loops(fuse_loops(second)) else None


def _loops(kernel: Kernel) -> int:
    return sum(isinstance(op, ops.Parallel) for op in kernel.body.ops)


def _can_merge(kernel: Kernel, options: Options) -> bool:
    """The rounding of a float sum over all cells depends on the loop that it is in."""
    return not any(
        isinstance(op, ops.Loop | ops.TreeOp)
        or (isinstance(op, ops.Parallel) and op.caching != ops.NO_CACHING)
        or (isinstance(op, ops.Access) and type(op.place) is not FieldPlace)
        or (isinstance(op, ops.Atomic) and op.dtype.is_float and not (op.place.ndim or options.fast_math))
        for op in kernel.body.walk()
    )


class _Concatenation(Rewriter):
    """A kernel must have one place for each field, so the second kernel takes those of the first."""

    def __init__(self, shared: Mapping[Buffer, Buffer]) -> None:
        super().__init__()
        self.shared, self.places = shared, dict[object, FieldPlace]()

    def append(self, kernel: Kernel) -> tuple[ops.Param, ...]:
        params = tuple(each.clone(()) for each in kernel.params)
        self.values = dict(zip(kernel.params, params, strict=True))
        self.inline(kernel.body)
        return params

    def place(self, old: Place) -> FieldPlace:
        assert isinstance(old, FieldPlace)
        buffer = self.shared.get(old.buffer, old.buffer)
        return self.places.setdefault((buffer, old.layout), replace(old, buffer=buffer))

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Access):
            op = op.clone(op.args, place=self.place(op.place))
        elif isinstance(op, ops.Parallel) and op.follows:
            op = op.clone(op.args, follows=self.place(op.follows))
        return super().rewrite(op)
