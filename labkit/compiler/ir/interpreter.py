"""The reference interpreter: slow, serial and plain. It runs scalar IR from any stage after `random`."""

import ctypes
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.base.errors import InternalError
from labkit.base.nesting import room_for_nesting
from labkit.base.scalars import Number
from labkit.base.virtual_memory import commit
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.calls import Call, Declaration, Function, HasStack
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.places import PADDING_BYTES, Buffer, FieldPlace, Place
from labkit.compiler.ir.simt import Fence

MAX_CALL_DEPTH = 10_000


@room_for_nesting()
def interpret(
    kernel: Kernel, params: Sequence[Number], addresses: Mapping[Buffer, int]
) -> tuple[Number, ...]:
    """Run a kernel on the memory at `addresses`. Scratch buffers are made here."""
    scratch = {b: np.zeros(b.nbytes, np.uint8) for b in kernel.buffers if b.kind == "scratch"}
    machine = _Machine({**addresses, **{buffer: memory.ctypes.data for buffer, memory in scratch.items()}})
    machine.values.update((p, p.dtype.wrap(value)) for p, value in zip(kernel.params, params, strict=True))
    jump = machine.run(kernel.body)
    if machine.failure:
        raise machine.failure
    return tuple(map(machine.value, jump.args)) if jump else ()


class _Machine:
    def __init__(self, addresses: Mapping[Buffer, int]) -> None:
        self.addresses = addresses
        self.values: dict[Op, Number] = {}
        self.failure: Exception | None = None
        self.functions: dict[Op, tuple[Region, list[Op]]] = {}  # The body of each, and all its values.
        self.depth = 0

    def value(self, op: Op) -> Any:
        return op.value if type(op) is ops.Const else self.values[op]

    def run(self, region: Region) -> Op | None:
        """Run a region, and give the op that left it early, if one did."""
        for op in region.ops:
            args = [self.value(arg) for arg in op.args]
            if isinstance(op, Function):
                inside = op.body.walk()
                indices = [
                    index for each in (op, *inside) for inner in each.regions for index in inner.indices
                ]
                self.functions[op.args[0]] = op.body, [*inside, *indices]
            elif isinstance(op, Call):
                if failed := self.call(op, args[1:]):
                    return failed
            elif isinstance(op, ops.Structure):
                if jump := self.structure(op, args):
                    return jump
            elif isinstance(op, ops.Leave | ops.Return):
                return op
            elif isinstance(op, ops.Check):
                if not args[0]:
                    self.failure = self.failure or Site.of(op).exception(args[1:])
                    if op.fatal:
                        return op
            else:
                self.values[op] = (
                    self.access(op, args) if isinstance(op, ops.Access) else self.plain(op, args)
                )
        return None

    def call(self, op: Call, args: list[Any]) -> Op | None:
        body, own = self.functions[op.callee]
        outer = {each: self.values[each] for each in own if each in self.values}  # The call may be recursive.
        self.values.update(zip(body.indices, args, strict=True))
        self.depth += 1
        with room_for_nesting():
            failed = self.run(body)
        self.depth -= 1
        self.values.update(outer)
        return failed

    def plain(self, op: Op, args: list[Any]) -> Any:
        match op:
            case ops.Arith():
                return semantics.evaluate(op.kind, op.dtype, op.args[0].dtype, args)
            case ops.Var() | ops.Get() | ops.Total() | ops.Expect() | ops.InAllLanes():
                return args[0]
            case LocalArray():
                return [None] * op.length
            case GetAt():
                return args[0][args[1]]
            case SetAt():
                args[0][args[1]] = args[2]
            case ops.Set():
                self.values[op.args[0]] = args[1]
            case ops.AtomicLocal(kind=kind) | ops.Accumulate(args=(ops.Accumulator(kind=kind), _)):
                self.values[op.args[0]] = semantics.evaluate(kind, op.args[0].dtype, op.args[0].dtype, args)
                return args[0]
            case ops.Accumulator():
                return semantics.identity(op.kind, op.dtype)
            case ops.Worker():
                return 0
            case ops.Print():
                print(Site.of(op).text(args), end="")
            case ops.Commit():
                tree, parts = self.addresses[op.buffer], op.heap.parts_in_use(args[0])
                return all(
                    commit(tree + part.start, part.stop - part.start + PADDING_BYTES) for part in parts
                )
            case HasStack():
                return self.depth < MAX_CALL_DEPTH
            case ops.ConflictTest() | Declaration() | Fence():
                pass
            case _:
                raise InternalError(f"the interpreter cannot run {op!r}")
        return None

    def structure(self, op: ops.Structure, args: list[Any]) -> Op | None:
        body = op.regions[1] if isinstance(op, ops.If) and not args[0] else op.body
        for indices in self.iterations(op, args):
            self.values.update(zip(body.indices, indices, strict=True))
            if jump := self.run(body):
                ends_here = (
                    isinstance(jump, ops.Leave) and isinstance(op, ops.Labelled) and jump.label is op.label
                )
                return None if ends_here else jump
        return None

    def iterations(self, op: ops.Structure, args: list[Any]) -> Iterator[tuple[int, ...]]:
        if isinstance(op, ops.Loop):
            return itertools.repeat(())
        if isinstance(op, ops.For):
            return zip(range(*args))
        if not isinstance(op, ops.Parallel):
            return iter([()])
        cells = itertools.product(*map(range, args[::2], args[1::2]))
        return iter(sorted(cells, key=op.follows.layout.element_offset)) if op.follows else cells

    def access(self, op: ops.Access, args: list[Any]) -> Any:
        if isinstance(op, ops.Read | ops.Write | ops.Update):
            offset, value = args[0] if args[1] else None, args[:3][-1]
        elif isinstance(op, ops.Load):
            offset, value = self.offset(op.place, args), None
        else:
            offset, value = self.offset(op.place, args[1 : 1 + op.place.ndim]), args[0]
        dtype = op.place.dtype
        if offset is None:
            return dtype.wrap(0)
        cell = self.cell(op.place, offset)
        old = dtype.wrap(cell.item())
        if isinstance(op, ops.Updating) and op.kind == "swap":
            value = value if old == args[-1] else old
        elif isinstance(op, ops.Updating):
            value = semantics.evaluate(op.kind, dtype, dtype, [old, value])
        if not isinstance(op, ops.Reading):
            cell[0] = value
        return old

    def offset(self, place: Place, index: list[int]) -> int | None:
        if isinstance(place, FieldPlace):
            return place.layout.element_offset(tuple(index)) if place.layout.contains(tuple(index)) else None
        shape = [self.value(size) for size in place.shape]
        if not all(0 <= at < size for at, size in zip(index, shape, strict=True)):
            return None
        if place.strides is None:
            return int(np.ravel_multi_index(index, shape)) if index else 0
        return sum(at * self.value(stride) for at, stride in zip(index, place.strides, strict=True))

    def cell(self, place: Place, offset: int) -> NDArray[Any]:
        size = place.dtype.nbytes
        if place.buffer.kind != "array" and not 0 <= offset * size < place.buffer.nbytes:
            raise InternalError(f"an access to {place.name} left its buffer, at element {offset}")
        memory = (ctypes.c_char * size).from_address(self.addresses[place.buffer] + offset * size)
        return np.frombuffer(memoryview(memory), place.dtype.numpy)
