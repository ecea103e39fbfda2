"""Decides where each local array lives. It runs first.

One whose indices are all constants becomes plain locals, which stay in registers. So does a small one,
unless it is set at indices that depend on data, as a stack is. Of the others, one at the kernel's top level
is shared by its tasks, and moves to a scratch buffer. The rest stay, on the stack of their thread.
"""

from labkit.base.errors import TaichiCompilationError, describe
from labkit.base.scalars import i32, void
from labkit.compiler.ir import ops
from labkit.compiler.ir.local_arrays import AtomicAt, GetAt, LocalArray, SetAt
from labkit.compiler.ir.ops import Kernel, Op
from labkit.compiler.ir.places import Buffer, FieldPlace
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.schedule import cost_model
from labkit.layouts.tree import Leaf, Node, lay_out

MAX_STACK_BYTES = 1 << 18
_USES = (GetAt, SetAt, AtomicAt)


def place_local_arrays(kernel: Kernel) -> Kernel:
    found = [op for op in kernel.body.walk() if isinstance(op, (LocalArray, *_USES))]
    if not found:
        return kernel
    from_data: set[Op] = set()  # What unrolling cannot make constant.
    for op in kernel.body.walk():
        if op.effects().reads or not from_data.isdisjoint(op.args):
            from_data.add(op)
            if op.regions and not from_data.isdisjoint(op.args):
                from_data.update(op.regions[0].indices)
    in_memory = set()
    for op in found:
        if isinstance(op, _USES) and isinstance(array := op.args[0], LocalArray):
            is_large = array.length > cost_model.MAX_SELECTED_ENTRIES and type(op.args[1]) is not ops.Const
            if is_large or (isinstance(op, SetAt) and op.args[1] in from_data):
                in_memory.add(op.args[0])
    return _Placer(kernel, in_memory).run(kernel)


def scalarize_local_arrays(kernel: Kernel) -> Kernel:
    """Make plain locals of all. A run-time index then costs a `select` for each entry."""
    has_arrays = any(type(op) is LocalArray for op in kernel.body.walk())
    return _Placer(kernel, set()).run(kernel) if has_arrays else kernel


class _Placer(Rewriter):
    def __init__(self, kernel: Kernel, in_memory: set[Op]) -> None:
        super().__init__()
        self.in_memory, self.top_level = in_memory, set(kernel.body.ops)
        self.locals: dict[object, list[ops.Var]] = {}
        self.shared: dict[object, FieldPlace] = {}
        self.stack_bytes = 0

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, LocalArray):
            return self.declare(op)
        if isinstance(op, _USES) and op.args[0] in self.locals:
            return self.use_locals(op, self.locals[op.args[0]], *self.args(op)[1:])
        if isinstance(op, _USES) and op.args[0] in self.shared:
            place, (_, index, *value) = self.shared[op.args[0]], self.args(op)
            if isinstance(op, AtomicAt):
                return self.b.atomic(op.kind, place, [index], *value)
            if not value:
                return self.b.load(place, [index])
            self.b.store(place, [index], *value)
            return None
        return super().rewrite(op)

    def declare(self, op: LocalArray) -> Op | None:
        b, (initial,) = self.b, self.args(op)
        if op not in self.in_memory:
            self.locals[op] = [b.var(op.name, initial) for _ in range(op.length)]
            return None
        bounds = b.const(0, i32), b.const(op.length, i32)
        if op in self.top_level:
            leaf = Leaf(op.dtype, (op.length,), (0,), op.name)
            layout = lay_out(Node(((0, op.length),), (leaf,)))
            self.buffers.append(Buffer(op.name, "scratch", layout.nbytes))
            self.shared[op] = FieldPlace(op.name, self.buffers[-1], layout.placements[leaf])
            with b.for_(*bounds) as index:
                b.store(self.shared[op], [index], initial)
            return None
        self.stack_bytes += op.length * op.dtype.nbytes
        if self.stack_bytes > MAX_STACK_BYTES:
            problem = f"a kernel's vectors with run-time indices may take {MAX_STACK_BYTES >> 10} KiB in all"
            raise TaichiCompilationError(describe(problem, op.span, "keep these values in a field"))
        array = b.emit(op.clone(()))
        with b.for_(*bounds) as index:
            b.emit(SetAt(void, (array, index, initial)))
        return array

    def use_locals(self, op: Op, variables: list[ops.Var], index: Op, value: Op | None = None) -> Op | None:
        b = self.b
        positions = [int(index.value)] if isinstance(index, ops.Const) else range(len(variables))
        options = [(b.within(index, at, at), variables[at]) for at in positions]
        if value is None:
            result = b.get(options[0][1])
            for condition, variable in options[1:]:
                result = b.select(condition, b.get(variable), result)
            return result
        if len(options) == 1:
            return self.change(op, options[0][1], value)
        old = b.var("old", b.const(0, value.dtype))
        for condition, variable in options:
            with b.if_(condition):
                b.set(old, self.change(op, variable, value))
        return b.get(old)

    def change(self, op: Op, variable: Op, value: Op) -> Op:
        if isinstance(op, AtomicAt):
            return self.b.atomic_local(op.kind, variable, value)
        self.b.set(variable, value)
        return value
