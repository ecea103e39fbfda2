"""The driver that all passes share: it rebuilds a kernel op by op through a `Builder`."""

from contextlib import AbstractContextManager
from dataclasses import replace

from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import NOTHING, Builder
from labkit.compiler.ir.calls import Declaration, Function, called_ops
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import Buffer, TreePart
from labkit.compiler.ir.remarks import Kind, Remark


class Rewriter:
    """A pass overrides `rewrite` for the ops that it changes. Source spans carry over."""

    def __init__(self, *, optimize: bool = True) -> None:
        self.b = Builder(optimize=optimize)
        self.values: dict[Op, Op] = {}
        self.remarks: list[Remark] = []
        self.buffers: list[Buffer] = []

    def run(self, kernel: Kernel) -> Kernel:
        self.inline(kernel.body)
        return self.finish(kernel)

    def finish(self, kernel: Kernel) -> Kernel:
        remarks = tuple(dict.fromkeys((*kernel.remarks, *self.remarks)))
        return replace(kernel, body=self.b.body, remarks=remarks, buffers=(*kernel.buffers, *self.buffers))

    def remark(self, kind: Kind, field: str | None = None, **data: object) -> None:
        self.remarks.append(Remark.of(kind, self.b.span, field, **data))

    def value(self, old: Op) -> Op:
        """The new op that stands for an old one."""
        new = self.values.get(old)
        if new is None:
            return self.b.const(old.value, old.dtype) if type(old) is ops.Const else old
        return new

    def args(self, op: Op) -> tuple[Op, ...]:
        return tuple(map(self.value, op.args))

    def inline(self, region: Region) -> None:
        """Rewrite the ops of an old region into the open one."""
        span = self.b.span
        for op in region.ops:
            if not self.b.reachable:
                break
            self.b.span = op.span
            result = self.rewrite(op)
            if result is not None:
                self.values[op] = result
        self.b.span = span

    def rewrite(self, op: Op) -> Op | None:
        """Emit what replaces `op`, and give its new value if it has one."""
        b, args = self.b, self.args(op)
        if type(op) is ops.Arith:
            return b.apply(op.kind, args, op.dtype)
        if isinstance(op, ops.Structure):
            self._rebuild(op, args)
            return None
        match op:
            case ops.Var():
                return b.var(op.name, args[0])
            case ops.Set():
                b.set(*args)
            case ops.Check():
                b.check(args[0], op.error, op.message, args[1:], hint=op.hint, fatal=op.fatal)
            case _:
                return b.emit(op.clone(args))
        return None

    def only_read(self, loop: Op) -> frozenset[object]:
        """What a loop only reads. Its new body may reuse values that were read from these before it."""
        reads, writes, *_ = loop.effects()
        if TreePart in map(type, reads - writes):  # A pass may respell a write as one that can activate.
            inside = loop.regions[0].walk() + called_ops(loop.regions[0])
            stores = (op for op in inside if isinstance(op, ops.Store | ops.Atomic))
            writes |= {TreePart(op.place.buffer, "topology") for op in stores}
        return frozenset(
            [self.values.get(each, each) if isinstance(each, Op) else each for each in reads - writes]
        )

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        self.values.update(zip(op.body.indices, indices, strict=True))
        self.inline(op.body)

    def bounds(self, loop: ops.Parallel) -> list[tuple[Op, Op]]:
        return [(self.value(begin), self.value(end)) for begin, end in loop.bounds]

    def parallel_like(
        self, op: ops.Parallel, keeps: frozenset[object] = NOTHING
    ) -> AbstractContextManager[tuple[ops.Index, ...]]:
        """Open a loop with the bounds and the attributes of an old one."""
        attributes = {name: getattr(op, name) for name in op.attribute_defaults()}
        attributes["caching"] = lambda: op.caching
        return self.b.parallel(self.bounds(op), keeps=keeps, **attributes)

    def _rebuild(self, op: ops.Structure, args: tuple[Op, ...]) -> None:
        b = self.b
        match op:
            case ops.If() if type(args[0]) is ops.Const:
                self.inline(op.regions[0 if args[0].value else 1])
            case ops.If():
                with b.branch(args[0], taken=True) as then:
                    self.inline(op.regions[0])
                with b.branch(args[0], taken=False) as otherwise:
                    self.inline(op.regions[1])
                b.join(args[0], then, otherwise)
            case ops.Block():
                with b.block(op.label, type(op)):
                    self.inline(op.body)
            case ops.Loop():
                with b.loop(op.label, self.only_read(op)):
                    self.loop_body(op, ())
            case ops.For():
                with b.for_(args[0], args[1], op.label, self.only_read(op)) as index:
                    self.loop_body(op, (index,))
            case ops.Parallel():
                with self.parallel_like(op, self.only_read(op)) as indices:
                    self.loop_body(op, indices)
            case Function() if isinstance(args[0], Declaration):
                params = tuple(param.clone(()) for param in op.body.indices)
                with b.region(params, keeps=NOTHING) as body:
                    self.loop_body(op, params)
                args[0].define(body)
                b.emit(op.clone(args).with_regions(body))
            case _:
                with b.region(keeps=NOTHING) as body:
                    self.loop_body(op, ())
                b.emit(op.clone(args).with_regions(body))
