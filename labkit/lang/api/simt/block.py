"""`ti.simt.block`: the threads of a block, which are `block_dim` consecutive iterations of a loop."""

from typing import Any

from labkit.base.scalars import i32, void
from labkit.compiler.ir import simt
from labkit.lang.api.simt import _emit
from labkit.lang.fields.shared import SharedArray
from labkit.lang.values.arithmetic import Expr

__all__ = [
    "SharedArray",
    "global_thread_idx",
    "mem_sync",
    "sync",
    "sync_all_nonzero",
    "sync_any_nonzero",
    "sync_count_nonzero",
    "thread_idx",
]


def sync() -> None:
    """A barrier: wait until all threads of the block are here, and see what they have written."""
    b = _emit.in_block("block.sync")
    b.emit(simt.Barrier(void, resources=b.remembered_memory()))


def _count(name: str, predicate: Any, *, nonzero: bool = True) -> Expr:
    b, holds = _emit.in_block(f"block.{name}"), _emit.predicate_of(predicate)
    counted = holds if nonzero else b.arith("not", holds)
    return Expr(b.emit(simt.Barrier(i32, (counted,), resources=b.remembered_memory())))


def sync_count_nonzero(predicate: Any) -> Expr:
    """A barrier that gives the number of threads whose predicate is not zero."""
    return _count("sync_count_nonzero", predicate)


def sync_all_nonzero(predicate: Any) -> Any:
    """A barrier that gives 1 if no thread's predicate is zero, and otherwise 0."""
    return (_count("sync_all_nonzero", predicate, nonzero=False) == 0).cast(i32)


def sync_any_nonzero(predicate: Any) -> Any:
    """A barrier that gives 1 if some thread's predicate is not zero, and otherwise 0."""
    return (_count("sync_any_nonzero", predicate) != 0).cast(i32)


def mem_sync() -> None:
    """The block sees this thread's earlier writes before its later ones. It waits for no thread."""
    _emit.fence("block.mem_sync", "block")


def thread_idx() -> Expr:
    """The position of this thread in its block."""
    return Expr(_emit.thread_index("ti.simt.block.thread_idx", "block"))


def global_thread_idx() -> Expr:
    """The position of this thread in the whole loop: `block * block_dim + thread_idx()`."""
    return Expr(_emit.thread_index("ti.global_thread_idx", "grid"))
