"""Prints the serial code of a task as C statements: values, accesses, reports and control flow."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from labkit.base.errors import InternalError
from labkit.compiler.cuda import c_arith
from labkit.compiler.cuda.c_arith import CExpr, call, literal
from labkit.compiler.cuda.c_calls import Closure
from labkit.compiler.cuda.c_signature import CSignature
from labkit.compiler.cuda.c_text import FunctionText
from labkit.compiler.cuda.narrow_terms import pair_sums
from labkit.compiler.cuda.sharing import Sharing
from labkit.compiler.ir import ops, semantics, simt
from labkit.compiler.ir.calls import Call, Declaration, Function, HasStack
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.local_arrays import GetAt, LocalArray, SetAt
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Label, Op, Region

LONGEST_INLINED = 48


def _inlinable(task: ops.Task) -> set[Op]:
    """The values that can be spelt out where they are used, because nothing is written on the way there."""
    users: defaultdict[Op, list[Op]] = defaultdict(list)
    stretch: dict[Op, object] = {}
    for region in (task.body, *(region for op in task.body.walk() for region in op.regions)):
        current = object()
        for op in region.ops:
            # A loop would evaluate its end in every round.
            stretch[op] = op if isinstance(op, ops.For | ops.Parallel) else current
            if not isinstance(op, ops.Arith | ops.Get | ops.Read):
                current = object()
            for arg in op.args:
                users[arg].append(op)
    return {
        op
        for op in stretch
        if isinstance(op, ops.Get) or (isinstance(op, ops.Arith | ops.Read) and len(users[op]) == 1)
        if all(stretch[user] is stretch[op] and _line(user) == _line(op) for user in users[op])
    }


def _line(op: Op) -> object:
    return op.span and op.span[:2]


class BodyPrinter:
    """Prints the statements of task number `position`. `last` is the number of the kernel's last task."""

    def __init__(
        self,
        task: ops.Task,
        signature: CSignature,
        sharing: Sharing,
        sites: list[Site],
        position: int,
        last: int,
        *,
        fast_math: bool,
        call_depth: int,
    ) -> None:
        self.text: FunctionText = signature.text
        self.signature, self.sharing, self.sites = signature, sharing, sites
        self.position, self.last, self.fast_math = position, last, fast_math
        self.values: dict[Op, CExpr] = {}
        self.on_fatal: Label | None = None  # Where a failed thread goes if barriers await it.
        self.on_nested_loop: Callable[[ops.Parallel], None] | None = None
        self.closure = Closure(task, position, call_depth)
        self._read_only = task.read_only
        self._pair_sums = pair_sums(task)
        self._inlinable = _inlinable(task)
        self._used = {arg for op in task.body.walk() for arg in op.args}
        self._shortcuts: dict[Label, str] = {}
        self._targets: dict[Label, str] = {}

    def value(self, op: Op) -> CExpr:
        if type(op) is ops.Const:
            return literal(op.value, op.dtype)
        return CExpr(self.signature.param(op)) if type(op) is ops.Param else self.values[op]

    def partial(self, accumulator: Op) -> CExpr:
        """What this thread has accumulated."""
        value = self.value(accumulator)
        return CExpr(f"{value}.total()") if accumulator in self._pair_sums else value

    def step(self, position: int) -> str:
        return self.signature.fixed("step") + (f" + {position}" if position else "")

    def bind(self, op: Op, value: CExpr, stem: str = "t") -> None:
        self.values[op] = CExpr(self.text.fresh(stem))
        self.text.line(f"const {op.dtype} {self.values[op]} = {value};")

    def region(self, region: Region, *, ends_round: bool = False) -> None:
        """Print a region. `ends_round` says that the innermost loop's next iteration follows it."""
        for op in region.ops:
            self.text.span = op.span or self.text.span
            args = [self.value(arg) for arg in op.args]
            if isinstance(op, ops.Structure):
                self._structure(op, args, ends_round and op is region.ops[-1])
            elif isinstance(op, ops.Access):
                self._access(op, args)
            elif isinstance(op, ops.Arith):
                self._define(op, c_arith.arith(op, args, fast_math=self.fast_math))
            elif isinstance(op, ops.Get | ops.Total):
                self._define(op, self.partial(op.args[0]))
            elif isinstance(op, simt.Synchronization):
                self._synchronization(op, args)
            else:
                self._statement(op, args)

    def _define(self, op: Op, value: CExpr) -> None:
        if op in self._inlinable and len(value.code) <= LONGEST_INLINED:
            self.values[op] = value
        else:
            self.bind(op, value)

    def _access(self, op: ops.Access, args: list[CExpr]) -> None:
        volatile = op.place.resource in self.sharing.volatile
        cell = CExpr(f"{self.signature.pointer(op.place)}[{args[0]}]")
        address, guarded = c_arith.prefix("&", cell), constant(op.args[1]) != 1
        if isinstance(op, ops.Update) and op.kind == "swap":
            action = call(f"swap_if_equal<{op.dtype}>", address, *args[2:])
        elif isinstance(op, ops.Update):
            action = c_arith.atomic(op.kind, op.dtype, address, args[2])
        elif op.place in self._read_only:
            action = call("load_read_only", address)
        elif volatile:
            action = call(
                "load_volatile" if isinstance(op, ops.Read) else "store_volatile", address, *args[2:]
            )
        else:
            action = cell if isinstance(op, ops.Read) else CExpr(f"{cell} = {args[2]}")
        if op in self._used:
            value = c_arith.choice(args[1], action, literal(0, op.dtype)) if guarded else action
            (self.bind if volatile else self._define)(op, value)
        elif not isinstance(op, ops.Read):
            self.text.line(f"if ({args[1]}) {action};" if guarded else f"{action};")
        if volatile and self.sharing.waits:
            self.text.line("__threadfence();")

    def _statement(self, op: Op, args: list[CExpr]) -> None:
        text, fixed = self.text, self.signature.fixed
        match op:
            case ops.Var():
                self.values[op] = self.closure.declare(text, op, text.users_name(op.name), args[0])
            case ops.Accumulator() if op in self._pair_sums:
                self.values[op] = self.closure.declare(
                    text, op, text.fresh("partial"), CExpr("{}"), "PairSum"
                )
            case ops.Accumulator():
                self.values[op] = self.closure.declare(text, op, text.fresh("partial"), identity(op))
            case Declaration():
                self.values[op] = CExpr(op.name)
            case ops.Commit():
                self.values[op] = CExpr("true")
            case HasStack():
                self.values[op] = self.closure.has_stack
            case Call():
                with text.braces(f"if ({self.closure.call(op, args[1:])})"):
                    self._stop()
            case LocalArray():
                self.values[op] = CExpr(text.users_name(op.name))
                text.line(f"{op.dtype} {self.values[op]}[{op.length}];")
            case GetAt():
                self.bind(op, CExpr(f"{args[0]}[{args[1]}]"))
            case SetAt():
                text.line(f"{args[0]}[{args[1]}] = {args[2]};")
            case ops.Set():
                text.line(f"{args[0]} = {args[1]};")
            case ops.Accumulate(args=(accumulator, _)) if accumulator in self._pair_sums:
                text.line(f"{args[0]}.add({args[1]});")
            case ops.Accumulate(args=(ops.Accumulator(kind=kind), _)):
                text.line(f"{args[0]} = {call(f'{kind.title()}::of', *args)};")
            case ops.Leave():
                self._leave(op.label)
            case ops.Return():
                if args:
                    text.line(f"{call('write_slots', fixed('results'), *args)};")
                if self.position < self.last:
                    text.line(f"{fixed('status')}->returned = {self.step(0)};")
                text.line("return;")
            case ops.Print():
                text.line(f"{call('print', fixed('status'), fixed('printed'), self._site(op), *args)};")
            case ops.Check():
                self._check(op, args)
            case _:
                raise InternalError(f"no CUDA code for {op!r}")

    def _synchronization(self, op: simt.Synchronization, args: list[CExpr]) -> None:
        match op:
            case simt.Barrier():
                action = call("__syncthreads_count" if args else "__syncthreads", *args)
            case simt.Fence():
                action = call("__threadfence" if op.kind == "grid" else "__threadfence_block")
            case simt.WarpBarrier():
                action = call("__syncwarp")
            case simt.Shuffle():
                action = call(f"shuffle_{op.kind}", *args)
            case _:
                action = call(
                    "__ballot_sync" if isinstance(op, simt.Ballot) else "__match_any_sync", "~0u", *args
                )
        if op in self._used:
            self.bind(op, action)
        else:
            self.text.line(f"{action};")

    def _site(self, op: Op) -> int:
        self.sites.append(Site.of(op))
        return len(self.sites) - 1

    def _check(self, op: ops.Check, args: list[CExpr]) -> None:
        text, fixed = self.text, self.signature.fixed
        last_step = self.step(self.position if op.fatal else self.last)
        report = call("fail", fixed("status"), last_step, fixed("failure"), self._site(op), *args[1:])
        head = f"if ({c_arith.prefix('!', args[0])})"
        if not op.fatal:
            text.line(f"{head} {report};")
            return
        with text.braces(head):
            text.line(f"{report};")
            self._stop()

    def _stop(self) -> None:
        if self.on_fatal:
            self._leave(self.on_fatal)
        else:
            self.text.line("return;")

    def _function_body(self, function: Function) -> list[str]:
        callee = copy.copy(self)
        callee.text, callee.on_fatal = self.text.sibling(), Label("stop")
        with callee.text.braces(""):
            callee.region(function.body)
            callee.text.line("return false;")
        callee.land(callee.on_fatal)
        callee.text.line("return true;")
        return callee.text.lines

    def _leave(self, label: Label) -> None:
        if label not in self._shortcuts and label not in self._targets:
            self._targets[label] = self.text.fresh("after")
        self.text.line(self._shortcuts.get(label) or f"goto {self._targets[label]};")

    def land(self, label: Label) -> None:
        """Put the target of any `goto` here, right after a brace, so that it skips no declaration."""
        self._shortcuts.pop(label, None)
        if label in self._targets:
            self.text.unplaced(f"{self._targets.pop(label)}:;")

    @contextmanager
    def _loop(self, head: str, label: Label) -> Iterator[None]:
        outer, self._shortcuts = self._shortcuts, {label: "break;"}
        with self.text.braces(head):
            yield
        self._shortcuts = outer

    def _structure(self, op: ops.Structure, args: list[CExpr], ends_round: bool) -> None:
        text = self.text
        match op:
            case ops.If():
                with text.braces(f"if ({args[0]})"):
                    self.region(op.regions[0], ends_round=ends_round)
                    if op.regions[1].ops:
                        text.otherwise()
                        self.region(op.regions[1], ends_round=ends_round)
                return
            case ops.Parallel() if self.on_nested_loop:
                self.on_nested_loop(op)
                return
            case Function():
                self.closure.define(text, op, self.values, lambda: self._function_body(op))
                return
            case ops.Block():
                if ends_round:
                    self._shortcuts[op.label] = "continue;"
                outer = self.on_fatal
                self.on_fatal = op.label if isinstance(op, simt.Segment) else outer
                with text.braces(""):
                    self.region(op.body, ends_round=ends_round)
                self.on_fatal = outer
            case ops.Loop():
                with self._loop("while (true)", op.label):
                    self.region(op.body, ends_round=True)
            case ops.For():
                index = op.body.indices[0]
                name = self.values[index] = CExpr(text.fresh("n"))
                test = c_arith.binary(name, "<", args[1])
                with self._loop(f"for ({index.dtype} {name} = {args[0]}; {test}; ++{name})", op.label):
                    self.region(op.body, ends_round=True)
            case _:
                raise InternalError(f"no CUDA code for {op!r}")
        self.land(op.label)


def identity(accumulator: ops.Accumulator) -> CExpr:
    return literal(semantics.identity(accumulator.kind, accumulator.dtype), accumulator.dtype)
