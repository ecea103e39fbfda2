"""Puts the real functions that the front end has compiled into the kernel that calls them.

Each parallel loop, and each stretch of serial code, gets the functions that it reaches, since what is right
for an access depends on the loop around it. There, a function is inlined if the cost model says so. Otherwise
it is defined once, without the parameters for which all calls pass the same: `f(i, k)` still shows the
analyses that it accesses the loop's own cell `i`.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from labkit.base.nesting import MAX_NESTING, extra_frames, room_for_nesting
from labkit.base.scalars import DataType, u1, void
from labkit.compiler.analysis import cost
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import NOTHING
from labkit.compiler.ir.calls import Call, Declaration, Function, HasStack
from labkit.compiler.ir.ops import Kernel, Op, Region
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.local_storage import executions
from labkit.compiler.schedule import cost_model

_MOST_RUNS = 1 << 30
_DEEPEST_SHARED_ARGUMENT = 6  # In steps of arithmetic from the loop's indices.
_TOO_DEEP = "look for a missing base case, or use a loop with a vector as its stack"


class Results(ops.Op):
    """Ends the body of a function that is not linked yet. args: its results."""

    def effects(self) -> ops.Effects:
        return ops.OBSERVABLE


class Result(ops.Op):
    """One result of the call before it, in code that is not linked yet. args: call, a constant position."""


def link(kernel: Kernel) -> Kernel:
    """The functions of `kernel` lie outside it, in its calls' declarations."""
    linker = _Linker()
    with room_for_nesting(), extra_frames(4 * MAX_NESTING):
        for is_parallel, run in groupby(kernel.body.ops, lambda op: isinstance(op, ops.Parallel)):
            stretch = Region(list(run))
            if not is_parallel:
                linker.define_functions(stretch)
            linker.inline(stretch)
    return replace(kernel, body=linker.b.body)


def _body(function: Declaration) -> Region:
    assert function.body is not None
    return function.body


def _calls(region: Region) -> list[Call]:
    return [op for op in region.walk() if isinstance(op, Call)]


def _nesting(region: Region) -> int:
    return 1 + max((_nesting(inner) for op in region.ops for inner in op.regions), default=0)


class _CallGraph:
    """The functions that some code reaches. `calls` lists each one's calls, with callees before callers."""

    def __init__(self, root: Region) -> None:
        self.root = root
        self.calls: dict[Declaration, list[Call]] = {}
        seen: set[Declaration] = set()
        path: list[tuple[Declaration | None, Iterator[Call]]] = [(None, iter(_calls(root)))]
        while path:
            caller, remaining = path[-1]
            if callee := next((call.callee for call in remaining if call.callee not in seen), None):
                seen.add(callee)
                path.append((callee, iter(_calls(_body(callee)))))
            elif path.pop() and caller:
                self.calls[caller] = _calls(_body(caller))
        self.every_call = [*_calls(root), *(call for each in reversed(self.calls.values()) for call in each)]
        self.recursive_calls = {
            call for caller, calls in self.calls.items() for call in calls if caller in call.effects().reads
        }
        self.recursive = {call.callee for call in self.recursive_calls}

    def inlined(self) -> set[Declaration]:
        sites = Counter(call.callee for call in self.every_call)
        sizes: dict[Declaration, int] = {}  # Of the inlined ones, with all that is inlined into them.
        depths: dict[Declaration, int] = {}
        for function, calls in self.calls.items():
            size = cost.size(_body(function)) + sum(sizes.get(call.callee, 0) for call in calls)
            depth = _nesting(_body(function)) + max((depths.get(call.callee, 0) for call in calls), default=0)
            may = function not in self.recursive and depth <= MAX_NESTING // 2
            if may and cost_model.inlines(size, sites[function]):
                sizes[function], depths[function] = size, depth
        return set(sizes)

    def runs(self) -> Counter[Declaration]:
        """How often each function is likely to run. A recursion counts as a loop of unknown length."""
        runs: Counter[Declaration] = Counter()

        def count(region: Region, times: int) -> None:
            for op, often in executions(region, cost.UNKNOWN_TRIPS, times):
                if isinstance(op, Call):
                    runs[op.callee] = min(runs[op.callee] + int(often), _MOST_RUNS)

        count(self.root, 1)
        for function in reversed(self.calls):
            count(_body(function), runs[function])
            if function in self.recursive:
                runs[function] = max(runs[function], cost.UNKNOWN_TRIPS)
        return runs


class _Linker(Rewriter):
    graph: _CallGraph
    shared: dict[Op, Op | None]  # For each parameter, the value that all calls pass, if there is one.

    def __init__(self) -> None:
        super().__init__()
        self.inlined: set[Declaration] = set()
        self.registers: dict[tuple[DataType, int], Op] = {}  # The locals that all functions return in.
        self.defines_at_calls = False
        self.results: dict[Op, list[Op]] = {}

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        if not isinstance(op, ops.Parallel):
            super().loop_body(op, indices)
            return
        self.values.update(zip(op.body.indices, indices, strict=True))
        if op.block_threads:  # Its body will be cut at barriers, which no definition can cross.
            self.inlined, self.defines_at_calls = _CallGraph(op.body).inlined(), True
        else:
            self.define_functions(op.body)
        super().loop_body(op, indices)
        self.defines_at_calls = False

    def define_functions(self, root: Region, called: Declaration | None = None) -> None:
        """Define what the root's calls reach, here. The function `called` is not inlined in any case."""
        b, span = self.b, self.b.span
        self.graph = graph = _CallGraph(root)
        self.inlined, self.registers, runs = graph.inlined() - {called}, {}, graph.runs()
        defined = [function for function in graph.calls if function not in self.inlined]
        if defined:
            self.find_shared_arguments()
        for function in defined:
            b.span = function.span
            self.values[function] = b.emit(function.clone(()))
            for key in self.register_keys(function):
                if key not in self.registers:
                    self.registers[key] = b.var("result", b.const(0, key[0]))
        for function in defined:
            declaration, b.span = self.values[function], function.span
            assert isinstance(declaration, Declaration)
            own = {old: old.clone(()) for old in function.params if not self.shared[old]}
            with b.region(tuple(own.values()), keeps=NOTHING) as body:
                self.values.update({old: self.shared[old] or own[old] for old in function.params})
                results = self.run_body(function)
                for key, value in zip(self.register_keys(function), results, strict=False):
                    b.set(self.registers[key], value)
            declaration.define(body)
            b.emit(Function(void, (declaration,), regions=(body,), runs=runs[function]))
        b.span = span

    def register_keys(self, function: Declaration) -> list[tuple[DataType, int]]:
        return [(value.dtype, position) for position, value in enumerate(_body(function).ops[-1].args)]

    def find_shared_arguments(self) -> None:
        """Each parameter starts with the argument of its first call, and loses it if another differs."""
        self.shared = {}
        changed = True
        while changed:
            changed = False
            for call in self.graph.every_call:
                for param, argument in zip(call.callee.params, call.args[1:], strict=True):
                    value = self.at_start(argument, _DEEPEST_SHARED_ARGUMENT)
                    if self.shared.setdefault(param, value) not in (value, None):
                        self.shared[param], changed = None, True

    def at_start(self, value: Op, depth: int) -> Op | None:
        """A value as computed before the definitions, or None if it cannot be."""
        if isinstance(value, ops.Const | ops.Param) or value in self.graph.root.indices:
            return self.value(value)
        if not (isinstance(value, ops.Arith) and depth):
            return self.shared.get(value)
        args = [known for arg in value.args if (known := self.at_start(arg, depth - 1))]
        return self.b.apply(value.kind, tuple(args), value.dtype) if len(args) == len(value.args) else None

    def run_body(self, function: Declaration) -> list[Op]:
        *body, results = _body(function).ops
        self.inline(Region(body))
        return list(self.args(results))

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, Call):
            self.results[op] = self.call(op)
            return None
        if isinstance(op, Result):
            call, position = op.args
            assert isinstance(position, ops.Const)
            return self.results[call][int(position.value)]
        return super().rewrite(op)

    def call(self, op: Call) -> list[Op]:
        b, callee = self.b, op.callee
        arguments = dict(zip(callee.params, self.args(op)[1:], strict=True))
        if callee in self.inlined:
            self.values.update(arguments.items())
            return self.run_body(callee)
        if self.defines_at_calls:
            inlined, self.defines_at_calls = self.inlined, False
            self.define_functions(Region([op]), callee)
            results = self.call(op)
            self.inlined, self.defines_at_calls = inlined, True
            return results
        if op in self.graph.recursive_calls:
            message = (f"the recursion of `{callee.name}` is too deep for the stack",)
            b.check(b.emit(HasStack(u1)), RecursionError, message, hint=_TOO_DEEP)
        passed = [value for param, value in arguments.items() if not self.shared[param]]
        b.emit(Call(void, (self.values[callee], *passed)))
        return [b.get(self.registers[key]) for key in self.register_keys(callee)]
