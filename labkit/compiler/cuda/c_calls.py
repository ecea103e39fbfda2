"""Prints real functions as `__device__` functions.

A thread keeps one closure, a struct of all that the functions take from their task: its parameters, and the
values and locals that they capture. A function returns whether its thread must stop.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from labkit.compiler.cuda.c_arith import CExpr
from labkit.compiler.cuda.c_text import FunctionText, identifier
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call, Function, captures
from labkit.compiler.ir.ops import Op

_RECURSIVE = "recursive_"
_FRAME = re.compile(r"Function properties for (\w+)\s+(?:ptxas\s+\.\s+)?(\d+) bytes stack frame")
_LOCALS = (ops.Var, ops.Accumulator)


def stack_bytes(report: str, depth: int) -> int:
    """What a thread needs for a recursion so deep, by the report of ptxas. Without one, the driver knows."""
    frames = {name: int(size) for name, size in _FRAME.findall(report)}
    recursive = [size for name, size in frames.items() if re.match(rf"_Z\d+{_RECURSIVE}", name)]
    return sum(frames.values()) + depth * max(recursive) if recursive else 0


class Closure:
    """The functions of task number `position`. A recursion may be `most_depth` calls deep."""

    def __init__(self, task: ops.Task, position: int, most_depth: int) -> None:
        functions = [op for op in task.body.walk() if isinstance(op, Function)]
        self._type, self.has_stack = f"Closure{position}", CExpr(f"(depth < {most_depth})")
        self._captures = {op: captures(op.body) for op in functions}
        self._captured = {op for each in self._captures.values() for op in each}
        self._recursive = {op.args[0] for op in functions if op.args[0] in op.body.effects().reads}
        self._names = {
            callee: f"{_RECURSIVE if callee in self._recursive else 'function_'}{position}_{number}_"
            + identifier(getattr(callee, "name", ""))
            for number, callee in enumerate(op.args[0] for op in functions)
        }
        self._members: dict[str, str] = {}  # The type of each.
        self._printed: list[tuple[str, dict[str, str], list[str]]] = []  # Heads, captures and bodies.
        self._depth = "0"  # The recursive calls around the code that is being printed.

    def declare(self, text: FunctionText, local: Op, name: str, initial: CExpr, type_: str = "") -> CExpr:
        """Print the declaration of a local, and give its name. A captured one lives in the closure."""
        type_ = type_ or str(local.dtype)
        if local not in self._captured:
            text.line(f"{type_} {name} = {initial};")
            return CExpr(name)
        self._members[name] = type_
        text.line(f"closure.{name} = {initial};")
        return CExpr(f"closure.{name}")

    def define(
        self,
        text: FunctionText,
        function: Function,
        values: dict[Op, CExpr],
        print_body: Callable[[], list[str]],
    ) -> None:
        """Print the captures here, and keep the function for `finish`."""
        taken = {
            values[op].code: str(op.dtype) for op in self._captures[function] if not isinstance(op, _LOCALS)
        }
        self._members |= taken
        for name in taken:
            text.line(f"closure.{name} = {name};")
        values.update({op: CExpr(text.fresh("argument")) for op in function.body.indices})
        params = [
            f"{self._type}& closure",
            "i32 depth",
            *(f"{op.dtype} {values[op]}" for op in function.body.indices),
        ]
        head = f"__device__ __noinline__ u1 {self._names[function.args[0]]}({', '.join(params)})"
        self._depth = "depth"
        self._printed.append((head, taken, print_body()))
        self._depth = "0"

    def call(self, op: Call, args: Sequence[CExpr]) -> str:
        depth = self._depth + " + 1" * (op.callee in self._recursive)
        return f"{self._names[op.callee]}({', '.join(['closure', depth, *map(str, args)])})"

    def finish(self, variables: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """The lines before the task's function, and those that open it. It has these typed `variables`."""
        if not self._printed:
            return [], []
        definitions: list[str] = []
        needed: dict[str, str] = {}
        for head, taken, lines in self._printed:
            words = set(re.findall(r"\w+", "\n".join(line for line in lines if line[0] != "#")))
            used = {name: type_ for name, type_ in variables.items() if name in words}
            loads = [f"    const auto {name} = closure.{name};" for name in used | taken]
            definitions += [f"{head} {{", *loads, *lines, "}\n"]
            needed |= used
        members = [f"    {type_} {name};" for name, type_ in (needed | self._members).items()]
        prototypes = [f"{head};" for head, *_ in self._printed]
        opening = [f"    {self._type} closure;", *(f"    closure.{name} = {name};" for name in needed)]
        return [f"struct {self._type} {{", *members, "};", *prototypes, "", *definitions], opening
