"""LLVM instructions for real calls.

A task keeps one closure on its stack. It holds the fuel for polling, where the thread's stack ends, and all
that the task's functions capture. A function returns whether the kernel must stop.
"""

from collections.abc import Callable, Sequence

from labkit.base.scalars import i64
from labkit.compiler.cpu.llvm.text import FRAME, WORKER, FunctionText, Reg
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call, Function, HasStack, captures
from labkit.compiler.ir.local_arrays import LocalArray
from labkit.compiler.ir.loop_plan import MAX_THREADS
from labkit.compiler.ir.ops import Op
from labkit.compiler.schedule.cpu_target import Target

CLOSURE = Reg("ptr", "%closure")
_FUEL, _STACK_LIMIT = "fuel", "stack limit"
_BYTES_FOR_PYTHON = 96 << 10  # A poll runs signal handlers on the calling thread's stack.
_MOST_STACK_BYTES = 16 << 20  # The main thread's may be unlimited.
_ASSUMED_STACK_BYTES = 256 << 10  # Where the system does not tell.
_STACK_END_ON_WINDOWS = """
  %low = alloca i64
  %high = alloca i64
  call void @GetCurrentThreadStackLimits(ptr %low, ptr %high)
  %end = load i64, ptr %low
  ret i64 %end
"""


def _frame_bytes(function: Function) -> int:
    """More than its frame can take, which is as if every value were spilled."""
    values = [*function.body.indices, *function.body.walk()]
    sizes = (op.length * op.dtype.nbytes if isinstance(op, LocalArray) else 8 * op.lanes for op in values)
    return (
        sum(sizes) + sum(8 * op.lanes * len(op.args) for op in values if not isinstance(op, ops.Arith)) + 512
    )


class Closure:
    """That of the task with this name. It is false if the task has no functions, and then takes no code."""

    def __init__(self, task: Op, name: str, text: FunctionText) -> None:
        inside = task.regions[0].walk()
        self.functions = [op for op in inside if isinstance(op, Function)]
        self.names = {op.args[0]: f"{name}.f{number}" for number, op in enumerate(self.functions)}
        self._captures = {op: captures(op.body) for op in self.functions}
        self._types: dict[object, str] = {_FUEL: "i64", _STACK_LIMIT: "i64"}
        for captured in self._captures.values():
            self._types |= {op: text.type(op.dtype, op.lanes) for op in captured}
        self._positions = {member: position for position, member in enumerate(self._types)}
        self._type = f"%{name}.closure"
        self._recurses = any(type(op) is HasStack for op in inside)

    def __bool__(self) -> bool:
        return bool(self.functions)

    def __contains__(self, op: Op) -> bool:
        return op in self._types

    def type_definition(self) -> str:
        return f"{self._type} = type {{ {', '.join(self._types.values())} }}"

    def member(self, text: FunctionText, member: object) -> Reg:
        place = f"getelementptr {self._type}, {CLOSURE}, i32 0, i32 {self._positions[member]}"
        return text.let("ptr", place, in_entry=True)

    def fuel(self, text: FunctionText) -> Reg:
        return self.member(text, _FUEL)

    def allocate(self, text: FunctionText) -> None:
        """At the start of the task."""
        text.entry.append(f"  {CLOSURE.name} = alloca {self._type}")
        if self._recurses:
            text.declarations["stack_end"] = _stack_end(text.target)
            end = text.let("i64", f"call i64 @stack_end({WORKER}, {_stack_pointer(text)})")
            # Between two tests, each function can be entered at most once.
            reserve = text.const(sum(map(_frame_bytes, self.functions)) + _BYTES_FOR_PYTHON, i64)
            text.do(f"store {text.binary('add', end, reserve)}, {self.member(text, _STACK_LIMIT)}")

    def capture(self, text: FunctionText, function: Function, value: Callable[[Op], Reg]) -> None:
        """Where the function is defined. The locals that it captures live in the closure all along."""
        for op in self._captures[function]:
            if not isinstance(op, ops.Var):
                text.do(f"store {value(op)}, {self.member(text, op)}")

    def enter(self, text: FunctionText, function: Function) -> tuple[str, dict[object, Reg]]:
        """At the start of a function. Returns its head, and its parameters and captures."""
        regs: dict[object, Reg] = {
            op: Reg(text.type(op.dtype, op.lanes), f"%p{at}") for at, op in enumerate(function.body.indices)
        }
        head = f"define internal {self._called(function, list(regs.values()))} #0 {{"
        for op in self._captures[function]:
            place, type_ = self.member(text, op), self._types[op]
            regs[op] = place if isinstance(op, ops.Var) else text.let(type_, f"load {type_}, {place}")
        return head, regs

    def call(self, text: FunctionText, op: Call, args: Sequence[Reg]) -> None:
        text.leave_if(text.let("i1", f"call {self._called(op, args)}"))

    def has_stack(self, text: FunctionText) -> Reg:
        limit = text.let("i64", f"load i64, {self.member(text, _STACK_LIMIT)}")
        return text.let("i1", f"icmp ugt {_stack_pointer(text)}, {limit.name}")

    def _called(self, op: Call | Function, args: Sequence[Reg]) -> str:
        return f"fastcc i1 @{self.names[op.args[0]]}({', '.join(map(str, [FRAME, WORKER, CLOSURE, *args]))})"


def _stack_pointer(text: FunctionText) -> Reg:
    return text.convert("ptrtoint", text.call("ptr", "llvm.stacksave.p0"), "i64")


def _stack_end(target: Target) -> str:
    """A function that gives the lowest address of this thread's stack. Asking is slow, so it remembers."""
    head = "define internal i64 @stack_end(i64 %worker, i64 %top) {"
    if target.is_windows:
        return f"declare void @GetCurrentThreadStackLimits(ptr, ptr)\n{head}{_STACK_END_ON_WINDOWS}}}"
    if "linux" not in target.triple:
        return f"{head}\n  %end = sub i64 %top, {_ASSUMED_STACK_BYTES}\n  ret i64 %end\n}}"
    return f"""
@stacks = internal global [{MAX_THREADS} x [2 x i64]] zeroinitializer
declare i64 @PyThread_get_thread_native_id()
declare i64 @pthread_self()
declare i32 @pthread_getattr_np(i64, ptr)
declare i32 @pthread_attr_getstack(ptr, ptr, ptr)
declare i32 @pthread_attr_destroy(ptr)
{head}
  %attributes = alloca [32 x i64]
  %size = alloca i64
  %owner_slot = getelementptr [2 x i64], ptr @stacks, i64 %worker, i64 0
  %end_slot = getelementptr [2 x i64], ptr @stacks, i64 %worker, i64 1
  %owner = load i64, ptr %owner_slot
  %thread = call i64 @PyThread_get_thread_native_id()
  %is_known = icmp eq i64 %owner, %thread
  br i1 %is_known, label %known, label %ask
ask:
  %self = call i64 @pthread_self()
  %error = call i32 @pthread_getattr_np(i64 %self, ptr %attributes)
  %is_told = icmp eq i32 %error, 0
  br i1 %is_told, label %told, label %unknown
unknown:
  %assumed = sub i64 %top, {_ASSUMED_STACK_BYTES}
  ret i64 %assumed
told:
  call i32 @pthread_attr_getstack(ptr %attributes, ptr %end_slot, ptr %size)
  call i32 @pthread_attr_destroy(ptr %attributes)
  store i64 %thread, ptr %owner_slot
  br label %known
known:
  %end = load i64, ptr %end_slot
  %lowest = sub i64 %top, {_MOST_STACK_BYTES}
  %is_near = icmp ugt i64 %end, %lowest
  %limited = select i1 %is_near, i64 %end, i64 %lowest
  ret i64 %limited
}}"""
