"""Prints a scheduled kernel as an LLVM module.

It exports a table with a function for each task, and a null at the end. Their frame is a row of 8-byte
slots: the parameters, the buffers' addresses, then the results, with numbers widened to 64 bits. The
`labkit_` functions are the run-time support in `runtime/cpu/support.ll`.
"""

from collections.abc import Iterator
from functools import partial

from labkit.base.errors import InternalError
from labkit.base.scalars import DataType, f64, i32, i64, u64, void
from labkit.compiler.cpu import vector_ops
from labkit.compiler.cpu.llvm import float_mode
from labkit.compiler.cpu.llvm.annotations import OP_MARK
from labkit.compiler.cpu.llvm.arith import Arithmetic
from labkit.compiler.cpu.llvm.calls import Closure
from labkit.compiler.cpu.llvm.commit import commit_heap
from labkit.compiler.cpu.llvm.half import half_conversions
from labkit.compiler.cpu.llvm.loops import Loops
from labkit.compiler.cpu.llvm.memory import Memory
from labkit.compiler.cpu.llvm.text import FRAME, WORKER, FunctionText, Reg
from labkit.compiler.cpu.llvm.trace import add_to_tally, append_records
from labkit.compiler.ir import ops, semantics
from labkit.compiler.ir.calls import Call, Declaration, Function, HasStack
from labkit.compiler.ir.int_info import as_interval, constant, info_of, split_constant
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.simt import Fence
from labkit.compiler.passes.quant.bit_fields import joined_halves
from labkit.compiler.schedule.cpu_target import Target

TASK_TABLE = "tasks"


def slot_type(dtype: DataType) -> DataType:
    """The type that a value has in the frame and in the log."""
    return f64 if dtype.is_float else i64 if dtype.is_signed else u64


def print_module(
    kernel: Kernel, target: Target, *, fast_math: bool = True, numbered: list[Op] | None = None
) -> tuple[str, list[Site]]:
    """The module, and the prints and checks that its log refers to by number.

    If `numbered` is given, it gets every op, and comments in the module refer to them by position.
    """
    declarations: dict[str, str] = {}
    sites: list[Site] = []
    tasks = {f"task{number}": task for number, task in enumerate(kernel.body.ops)}
    new_text = partial(FunctionText, target, declarations, fast_math=fast_math)
    functions = []
    for name, task in tasks.items():
        closure = Closure(task, name, new_text())
        functions += [closure.type_definition()] * bool(closure)
        for each in (task, *closure.functions):
            functions.append(_TaskPrinter(kernel, new_text(), sites, name, numbered, closure).function(each))
    table = [*(f"ptr @{name}" for name in tasks), "ptr null"]
    # A line table brings unwind directives, across which Arm's scheduler moves nothing. Samples, which only
    # Linux takes, need the same code with and without that table.
    unwind = "nounwind uwtable" if "linux" in target.triple and not target.is_x86 else "nounwind"
    lines = [
        f'target triple = "{target.triple}"',
        "@labkit_zeros = external global i8",
        *functions,
        *half_conversions(target),
        f"@{TASK_TABLE} = constant [{len(table)} x ptr] [{', '.join(table)}]",
        *declarations.values(),
        # Tuning for Zen adds a second scheduler, whose time is quadratic in a block's length.
        # Without realigning the stack, spilled vectors straddle cache lines.
        f'attributes #0 = {{ {unwind} "stackrealign" "min-legal-vector-width"="512" "tune-cpu"="generic" }}',
        '!0 = !{!"branch_weights", i32 1, i32 100000}',
    ]
    return "\n".join(lines) + "\n", sites


class _TaskPrinter:
    """Prints a task, or one of its real functions."""

    loops: Loops

    def __init__(
        self,
        kernel: Kernel,
        text: FunctionText,
        sites: list[Site],
        name: str,
        numbered: list[Op] | None,
        closure: Closure,
    ) -> None:
        self.kernel, self.text, self.sites, self.name, self.numbered = kernel, text, sites, name, numbered
        self.regs: dict[object, Reg] = {}
        self.exits: dict[Label, str] = {}
        self.closure = closure

    def function(self, task: Op) -> str:
        text = self.text
        if self.numbered is not None:
            text.entry.insert(0, f"{OP_MARK}{len(self.numbered)}")
            self.numbered.append(task)
        head, closure = f"define internal void @{self.name}({FRAME}, {WORKER}) #0 {{", self.closure
        if isinstance(task, Function):
            head, self.regs = closure.enter(text, task)
        elif closure:
            closure.allocate(text)
        self.loops = Loops(text, self.name, task, closure.fuel(text) if closure else text.slot("i64"))
        has_floats = not isinstance(task, Function) and any(
            op.dtype.is_float for op in task.regions[0].walk()
        )
        flushes = has_floats and text.fast_math and not self.kernel.needs_subnormals
        mode = float_mode.set_flushing(text, flush=True) if flushes else None
        for position, param in enumerate(self.kernel.params):
            wide = slot_type(param.dtype)
            loaded = text.let(text.type(wide), f"load {text.type(wide)}, {self.frame_slot(position)}")
            self.regs[param] = Arithmetic(text, wide, 1).convert(loaded, param.dtype)
        for position, buffer in enumerate(self.kernel.buffers, len(self.kernel.params)):
            self.regs[buffer] = text.let("ptr", f"load ptr, {self.frame_slot(position)}")
        self.region(task.regions[0])
        if isinstance(task, Function):
            return "\n".join(
                [head, *text.entry, *text.lines, "  ret i1 false", "exit:", "  ret i1 true", "}"]
            )
        text.jump("exit", "exit")
        float_mode.restore(text, mode)
        return "\n".join([head, *text.entry, *text.lines, "  ret void", "}"])

    def frame_slot(self, position: int) -> Reg:
        return self.text.let("ptr", f"getelementptr i64, {FRAME}, i64 {position}")

    def value(self, op: Op, lanes: int | None = None) -> Reg:
        """An operand, repeated in each of `lanes` if it is a scalar."""
        if type(op) is ops.Const:
            return self.text.const(op.value, op.dtype, lanes or 1)
        reg = self.regs[op]
        return self.text.splat(reg, op.dtype, lanes) if lanes and lanes > op.lanes else reg

    def is_at_hand(self, op: Op) -> bool:
        """A real function has the values that it captures, but not their operands."""
        return type(op) is ops.Const or op in self.regs

    def guard(self, op: Op) -> Reg | None:
        return None if constant(op) == 1 else self.text.to_bits(self.value(op), op.lanes)

    def marked(self, region: Region, numbered: list[Op]) -> Iterator[Op]:
        """What follows the region, such as the end of a loop, belongs to the op that holds it."""
        holder = next(at for at in reversed(range(len(numbered))) if region in numbered[at].regions)
        for op in region.ops:
            self.text.lines.append(f"{OP_MARK}{len(numbered)}")
            numbered.append(op)
            yield op
        self.text.lines.append(f"{OP_MARK}{holder}")

    def region(self, region: Region) -> None:
        for op in region.ops if self.numbered is None else self.marked(region, self.numbered):
            if type(op) is ops.Arith:
                self.regs[op] = self.arith(op)
            elif isinstance(op, Function):
                self.closure.capture(self.text, op, self.value)
            elif isinstance(op, ops.Structure):
                self.structure(op)
            elif isinstance(op, ops.Access):
                self.access(op)
            elif op.dtype.bits:
                self.regs[op] = self.expression(op)
            else:
                self.statement(op)

    def arith(self, op: ops.Arith) -> Reg:
        text, lanes, first = self.text, op.lanes, op.args[0]
        if op.kind == "select":
            condition = text.to_bits(self.value(first), first.lanes)
            return text.select(
                condition, *(self.value(arg, lanes) for arg in op.args[1:]), on_data=lanes == 1
            )
        if lanes > 1 and (halves := joined_halves(op)) and all(map(self.is_at_hand, halves)):
            picks = [lane + half * lanes for lane in range(lanes) for half in (0, 1)]
            pairs = text.shuffle(self.value(halves[0], lanes), self.value(halves[1], lanes), picks)
            return text.convert("bitcast", pairs, text.type(op.dtype, lanes))
        if (test := _as_index_test(op)) and all(map(self.is_at_hand, test)):
            *others, index, size = (self.value(arg, lanes) for arg in test)
            below = text.from_bits(Arithmetic(text, i64, lanes).compare("ult", index, size), lanes)
            return text.binary("and", others[0], below) if others else below
        args = [self.value(arg, lanes) for arg in op.args]
        if op.kind == "bitcast":
            return text.convert("bitcast", args[0], text.type(op.dtype, lanes))
        arithmetic = Arithmetic(text, first.dtype, lanes)
        if op.kind in semantics.CONVERSIONS:
            return arithmetic.convert(args[0], op.dtype)
        return arithmetic.apply(
            op.kind, args, () if first.dtype.is_float else [info_of(arg) for arg in op.args]
        )

    def expression(self, op: Op) -> Reg:
        text, type_ = self.text, self.text.type(op.dtype, op.lanes)
        match op:
            case vector_ops.Permute():
                return self.permute(op)
            case ops.Var():
                slot = self.closure.member(text, op) if op in self.closure else text.slot(type_)
                text.do(f"store {self.value(op.args[0], op.lanes)}, {slot}")
                return slot
            case ops.Get():
                return text.let(type_, f"load {type_}, {self.regs[op.args[0]]}")
            case LocalArray():
                return text.slot(f"[{op.length} x {type_}]", align=text.target.vector_bytes)
            case GetAt():
                memory, pointer = self.entry(op)
                return memory.read(pointer, None)
            case ops.Commit():
                return commit_heap(text, op.heap, self.regs[op.buffer], self.value(op.args[0]))
            case HasStack():
                return self.closure.has_stack(text)
            case ops.Worker():
                return text.convert("trunc", WORKER, type_)
            case vector_ops.ConstVector():
                return Reg(
                    type_, f"<{', '.join(text.literal(value, op.dtype, op.lanes) for value in op.values)}>"
                )
            case vector_ops.Extract():
                return text.extract(self.value(op.args[0]), self.value(op.args[1]), op.dtype)
            case vector_ops.Insert():
                vector, lane, scalar = map(self.value, op.args)
                return text.insert(vector, lane, scalar, op.dtype, op.lanes)
            case vector_ops.CountLanes():
                lanes = op.args[0].lanes
                bits = text.convert("bitcast", text.to_bits(self.value(op.args[0]), lanes), f"i{lanes}")
                count = text.call("i64", "llvm.ctpop.i64", text.convert("zext", bits, "i64"))
                return text.convert("trunc", count, type_)
            case vector_ops.Across():
                return Arithmetic(text, op.dtype, op.args[0].lanes).across(op.kind, self.value(op.args[0]))
        raise InternalError(f"no CPU code for {op!r}")

    def entry(self, op: GetAt | SetAt) -> tuple[Memory, Reg]:
        array, index = op.args[:2]
        memory = Memory(self.text, array.dtype, op.lanes)
        return memory, memory.pointer(self.regs[array], self.value(index))

    def permute(self, op: vector_ops.Permute) -> Reg:
        text, sources = self.text, op.args
        if op.lanes == 1:
            return text.extract(self.value(sources[0]), Reg("i32", str(op.picks[0])), op.dtype)
        if len(sources) == 1 and sources[0].lanes == 1:
            return self.value(sources[0], op.lanes)
        if len(sources) == 2 and sources[0].lanes == sources[1].lanes > 1:
            return text.shuffle(self.value(sources[0]), self.value(sources[1]), op.picks)
        result, start = Reg(text.type(op.dtype, op.lanes), "poison"), 0
        for source in sources:
            own = [pick - start if 0 <= pick - start < source.lanes else None for pick in op.picks]
            start += source.lanes
            if source.lanes == 1 and own.count(0) == 1:
                result = text.insert(
                    result, Reg("i32", str(own.index(0))), self.value(source), op.dtype, op.lanes
                )
                continue
            moved = (
                self.value(source, op.lanes)
                if source.lanes == 1
                else text.shuffle(self.value(source), None, own)
            )
            blend = [lane if pick is None else lane + op.lanes for lane, pick in enumerate(own)]
            result = moved if result.name == "poison" else text.shuffle(result, moved, blend)
        return result

    def access(self, op: ops.Access) -> None:
        text, memory = self.text, Memory(self.text, op.place.dtype, op.lanes)
        base, displacement = split_constant(op.args[0])
        if not self.is_at_hand(base) or (base.dtype.bits < 64 and abs(displacement) >= 1 << 29):
            base, displacement = op.args[0], 0  # The base alone may have wrapped.
        start = self.value(base)
        if isinstance(base, vector_ops.Permute) and _is_lane_of_pair(base) and self.is_at_hand(base.args[0]):
            start = self.widened_lane(base.args[0], base.picks[0])
        elif base.lanes == 1 and type(base) is not ops.Const and info_of(base).low >= 0:
            start = text.convert("zext", start, "i64")  # It is free, where extending the sign is not.
        pointer = memory.pointer(self.regs[op.place.buffer], start)
        if type(op) is ops.Read and op.args[1].lanes == base.lanes == 1:
            self.regs[op] = memory.read_near(
                pointer, displacement, self.guard(op.args[1]), on_data=op.speculated
            )
            return
        if displacement:
            pointer = memory.pointer(pointer, text.const(displacement, i64))
        if isinstance(op, vector_ops.Prefetch):
            for_writing, keep, data = (Reg("i32", flag) for flag in "131")
            text.call("void", "llvm.prefetch.p0", pointer, for_writing, keep, data)
            return
        guard = self.guard(op.args[1])
        if isinstance(op, ops.Read):
            self.regs[op] = memory.read(pointer, guard)
        elif isinstance(op, ops.Update):
            old = text.slot(text.type(op.dtype))
            text.do(f"store {text.const(0, op.dtype)}, {old}")
            with text.only_if(guard):
                update = memory.swap if op.kind == "swap" else partial(memory.update, op.kind)
                found = update(pointer, *map(self.value, op.args[2:]), contended=op.contended)
                text.do(f"store {found}, {old}")
            self.regs[op] = text.let(text.type(op.dtype), f"load {text.type(op.dtype)}, {old}")
        else:
            whole = op.args[1].lanes == 1
            with text.only_if(guard if whole else None):
                memory.write(pointer, None if whole else guard, self.value(op.args[2]))

    def widened_lane(self, vector: Op, lane: int) -> Reg:
        """One i32 of a vector, as an i64. Lanes leave the vector in pairs, which halves a gather's moves."""
        text = self.text
        pairs = text.convert("bitcast", self.value(vector), text.type(i64, vector.lanes // 2))
        pair = text.extract(pairs, Reg("i32", str(lane // 2)), i64)
        # An empty `asm` hides the pair's origin. Where that is a constant, LLVM may drop the shifts.
        pair = text.let("i64", f'call i64 asm "", "=r,0"({pair}) memory(none) nounwind')
        upper = pair if lane % 2 else text.binary("shl", pair, text.const(32, i64))
        return text.binary("ashr", upper, text.const(32, i64))

    def statement(self, op: Op) -> None:
        text = self.text
        match op:
            case ops.Set():
                text.do(f"store {self.value(op.args[1], op.args[0].lanes)}, {self.regs[op.args[0]]}")
            case SetAt():
                memory, pointer = self.entry(op)
                memory.write(pointer, None, self.value(op.args[2]))
            case Declaration():
                pass
            case Call():
                self.closure.call(text, op, [*map(self.value, op.args[1:])])
            case Fence():
                text.do("fence seq_cst")
            case ops.Leave():
                text.jump(self.exits[op.label])
            case ops.Return():
                for position, result in enumerate(
                    op.args, len(self.kernel.params) + len(self.kernel.buffers)
                ):
                    text.do(f"store {self.widened(result)}, {self.frame_slot(position)}")
                text.call("void", "labkit_stop")
                text.jump("exit")
            case ops.Tally():
                add_to_tally(text, op.site, op.args[0].lanes, self.guard(op.args[1]))
            case ops.Trace():
                offset, guard = op.args[0], self.guard(op.args[1])
                with text.only_if(
                    append_records(text, op.site, offset, self.value(offset), guard), rarely=True
                ):
                    text.leave_if(text.call("i1", "labkit_trace_full", WORKER))
            case ops.Print():
                text.leave_if(text.call("i1", "labkit_log", WORKER, *self.record(op, op.args)))
            case ops.Check():
                with text.only_if(text.let("i1", f"xor {self.value(op.args[0])}, true"), rarely=True):
                    text.call("void", "labkit_cold_fail", WORKER, *self.record(op, op.args[1:]))
                    if op.fatal:
                        text.call("void", "labkit_stop")
                        text.jump("exit")
            case _:
                raise InternalError(f"no CPU code for {op!r}")

    def widened(self, op: Op) -> Reg:
        return Arithmetic(self.text, op.dtype, 1).convert(self.value(op), slot_type(op.dtype))

    def record(self, op: Op, values: tuple[Op, ...]) -> tuple[Reg, Reg]:
        """The address and the size of a log record: the site's number, then the values."""
        text = self.text
        words = [text.const(len(self.sites), i64), *map(self.widened, values)]
        self.sites.append(Site.of(op))
        record = text.slot(f"[{len(words)} x i64]")
        for position, word in enumerate(words):
            text.do(f"store {word}, {text.let('ptr', f'getelementptr i64, {record}, i64 {position}')}")
        return record, text.const(8 * len(words), i64)

    def structure(self, op: ops.Structure) -> None:
        text, after = self.text, self.text.fresh("after")
        if isinstance(op, ops.Labelled):
            self.exits[op.label] = after
        if isinstance(op, ops.If):
            otherwise = text.fresh("else")
            text.branch(self.value(op.args[0]), text.fresh("then"), otherwise, rarely=_is_rare(op.body))
            self.region(op.regions[0])
            text.jump(after, otherwise)
            self.region(op.regions[1])
        elif isinstance(op, ops.Block):
            self.region(op.body)
        else:
            with self.loops.iterations(op, [self.value(arg) for arg in op.args], after) as indices:
                self.regs.update(zip(op.body.indices, indices, strict=True))
                self.region(op.body)
        text.jump(after, after)


def _as_index_test(op: ops.Arith) -> tuple[Op, ...] | None:
    """`others and 0 <= i and i < size` as `others`, if any, `i` and `size`, for one unsigned comparison."""
    match op:
        case ops.Arith(kind="and", args=(before, ops.Arith(kind="lt", args=(index, size)))):
            *others, last = before.args if getattr(before, "kind", None) == "and" else (before,)
            is_widened = getattr(index, "kind", None) in ("widen", "cast") and index.args[0].dtype.is_signed
            narrow = index.args[0] if is_widened else index
            is_index = index.dtype is i64 and narrow.dtype.is_signed and info_of(size).low >= 0
            if is_index and as_interval(last) == (narrow, 0, narrow.dtype.max):
                return *others, index, size
    return None


def _is_lane_of_pair(op: vector_ops.Permute) -> bool:
    return op.lanes == 1 and op.dtype is i32 and op.args[0].lanes % 4 == 0


def _is_rare(region: Region) -> bool:
    """Whether a branch reports a failure, or does something lane by lane."""
    last = next((op for op in reversed(region.ops) if op.dtype is void and type(op) is not ops.Set), None)
    if isinstance(last, vector_ops.EachLane):
        return _is_rare(last.body)
    return isinstance(last, ops.Scalarized) or (isinstance(last, ops.Check) and constant(last.args[0]) == 0)
