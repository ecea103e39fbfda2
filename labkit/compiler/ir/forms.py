"""The forms that a kernel takes on its way through the passes, each with the ops that it may hold."""

from typing import NamedTuple

from labkit.compiler.ir import calls, local_arrays, ops, simt
from labkit.compiler.ir.ops import Op


class Form(NamedTuple):
    name: str
    allowed: frozenset[type[Op]]

    def changed(self, name: str, *, adds: set[type[Op]], drops: set[type[Op]]) -> "Form":
        return Form(name, self.allowed - drops | adds)


_TREE_OPS = {ops.IsActive, ops.Activate, ops.Deactivate, ops.Length, ops.Append}
_ON_LOCALS = {ops.Var, ops.Get, ops.Set, local_arrays.LocalArray, local_arrays.GetAt, local_arrays.SetAt}
_CONTROL = {ops.If, ops.Block, ops.Loop, ops.For, ops.Parallel, ops.Leave, ops.Return}
_WHOLE_ACCESSES = {ops.Load, ops.Store, ops.Atomic, *_TREE_OPS}

DEFINED = Form(
    "a defined kernel",
    frozenset(
        {
            ops.Arith,
            ops.Expect,
            ops.AtomicLocal,
            ops.Print,
            ops.Check,
            *_ON_LOCALS,
            *_CONTROL,
            *calls.CALL_OPS,
            *_WHOLE_ACCESSES,
            *simt.IN_SOURCE,
        }
    ),
)
SOURCE = DEFINED.changed("the front end's IR", adds={ops.Random, local_arrays.AtomicAt}, drops=set())
TASKS = DEFINED.changed(
    "a kernel of tasks",
    adds={ops.Task, ops.Cleanup, ops.Worker, ops.Scalarized, ops.ColdPath, ops.ConflictTest, ops.InAllLanes}
    | {ops.Accumulator, ops.Accumulate, ops.Total, simt.Segment},
    drops={ops.AtomicLocal},
)
LOWERED = TASKS.changed(
    "lowered IR",
    adds={ops.Read, ops.Write, ops.Update, ops.Commit, ops.Trace, ops.Tally, ops.ActiveLanes},
    drops={ops.Expect, simt.ThreadIndex, simt.Scan, *_WHOLE_ACCESSES},
)
