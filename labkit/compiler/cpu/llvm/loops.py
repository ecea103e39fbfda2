"""LLVM instructions for loops. Those that can run long count their work, and poll for an interrupt."""

from collections.abc import Iterator
from contextlib import contextmanager

from labkit.base.scalars import i64
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.llvm.arith import Arithmetic
from labkit.compiler.cpu.llvm.text import FRAME, WORKER, FunctionText, Reg
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Function
from labkit.compiler.ir.int_info import info_of
from labkit.compiler.ir.ops import Op, Region

FUEL = 1 << 22
"""Ops between two polls: about a millisecond."""


def _unpolled_work(region: Region) -> int:
    """The most that a region can do outside its loops that poll."""
    total = len(region.ops)
    for op in region.ops:
        if op.regions and not isinstance(op, ops.ColdPath | Function):
            inner = sum(map(_unpolled_work, op.regions))
            total += inner if _polls(op, inner) else inner * _most_repeats(op)
    return total


def _most_repeats(op: Op) -> int:
    if isinstance(op, ops.Loop | vector_ops.Chunks):
        return FUEL
    if isinstance(op, ops.For | vector_ops.EachLane):
        known = info_of(op.body.indices[0])
        return known.high - known.low + 1
    return 1


def _polls(op: Op, body_work: int) -> bool:
    return _most_repeats(op) > 1 and _most_repeats(op) * max(body_work, 1) >= FUEL // 16


def _leaves_polling_to_its_steps(loop: Op) -> bool:
    """A chunk is never empty, so if the loop over it polls, each chunk does."""
    return isinstance(loop, vector_ops.Chunks) and any(
        isinstance(steps, ops.For) and _polls(steps, _unpolled_work(steps.body)) for steps in loop.body.ops
    )


class Loops:
    """The loops of a task, or of a real function in it. Make this at its start. They all share `fuel`."""

    def __init__(self, text: FunctionText, task: str, whole: Op, fuel: Reg) -> None:
        self.text, self.task, self.fuel = text, task, fuel
        if isinstance(whole, Function):
            self.burn(_unpolled_work(whole.body))
        else:
            text.do(f"store i64 {FUEL}, {self.fuel}")

    @contextmanager
    def iterations(self, loop: ops.Structure, args: list[Reg], after: str) -> Iterator[tuple[Reg, ...]]:
        """Open a loop that goes to the block `after` when it is done, and give its indices."""
        text, head = self.text, self.text.fresh("loop")
        if isinstance(loop, ops.For):
            with self.counting(loop, *args, head=head, after=after) as index:
                yield (index,)
                self.poll(loop)
            return
        if isinstance(loop, vector_ops.EachLane):
            yield (self.next_lane(args[0], loop.args[0].lanes, head, after),)
        elif isinstance(loop, vector_ops.Chunks):
            yield self.next_chunk(args, head, after)
        else:
            text.jump(head, head)
            yield ()
        self.poll(loop)
        text.jump(head)

    @contextmanager
    def counting(self, loop: ops.For, begin: Reg, end: Reg, *, head: str, after: str) -> Iterator[Reg]:
        text, arithmetic = self.text, Arithmetic(self.text, loop.args[0].dtype, 1)
        counter = text.slot(begin.type)
        text.do(f"store {begin}, {counter}")
        if info_of(loop.args[0]).high < info_of(loop.args[1]).low:
            text.jump(head, head)
        else:
            text.branch(arithmetic.apply("lt", (begin, end)), head, after)
        index = text.let(begin.type, f"load {begin.type}, {counter}")
        yield index
        following = text.binary(
            "add nsw" if arithmetic.dtype.is_signed else "add nuw", index, arithmetic.const(1)
        )
        text.do(f"store {following}, {counter}")
        text.do(f"br {arithmetic.compare('ne', following, end)}, label %{head}, label %{after}")
        text.start(text.fresh("unreachable"))

    def next_lane(self, mask: Reg, lanes: int, head: str, after: str) -> Reg:
        text, waiting = self.text, self.text.slot("i64")
        bits = text.convert("bitcast", text.to_bits(mask, lanes), f"i{lanes}")
        text.do(f"store {text.convert('zext', bits, 'i64')}, {waiting}")
        text.jump(head, head)
        left = text.let("i64", f"load i64, {waiting}")
        text.branch(text.let("i1", f"icmp ne {left}, 0"), text.fresh("lane"), after)
        others = text.binary("and", left, text.binary("sub", left, text.const(1, i64)))
        text.do(f"store {others}, {waiting}")
        return text.convert("trunc", text.call("i64", "llvm.cttz.i64", left, Reg("i1", "true")), "i32")

    def next_chunk(self, args: list[Reg], head: str, after: str) -> tuple[Reg, Reg]:
        text, (steps, chunk, _) = self.text, args
        text.call("void", "labkit_share", WORKER, Reg("ptr", f"@{self.task}"), FRAME, *args)
        text.jump(head, head)
        claimed = text.call("i64", "labkit_claim", WORKER)
        text.branch(text.let("i1", f"icmp sge {claimed}, 0"), text.fresh("chunk"), after)
        first = text.binary("mul", claimed, chunk)
        return first, Arithmetic(text, i64, 1).apply("min", (text.binary("add", first, chunk), steps))

    def poll(self, loop: ops.Structure) -> None:
        work = _unpolled_work(loop.body)
        if _polls(loop, work) and not _leaves_polling_to_its_steps(loop):
            self.burn(work)

    def burn(self, work: int) -> None:
        text = self.text
        left = text.binary("sub", text.let("i64", f"load i64, {self.fuel}"), text.const(work + 8, i64))
        text.do(f"store {left}, {self.fuel}")
        with text.only_if(text.let("i1", f"icmp slt {left}, 0"), rarely=True):
            text.do(f"store i64 {FUEL}, {self.fuel}")
            text.leave_if(text.call("i1", "labkit_cold_poll", WORKER))
