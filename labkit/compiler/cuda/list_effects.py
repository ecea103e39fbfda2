"""What each task does to the lists of active cells, so that the host can leave out needless refreshes."""

from typing import NamedTuple

from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import TreePart


class ListEffects(NamedTuple):
    """A tree is given by its position among the kernel's buffers.

    The task may outdate the lists of the trees that it `changes`. If it has a `tree`, it only refreshes
    the lists of these `nodes`, and if it `completes` that, they are sure to be up to date after it.
    """

    changes: tuple[int, ...] = ()
    tree: int | None = None
    nodes: frozenset[int] = frozenset()
    completes: bool = False


NO_EFFECTS = ListEffects()


def list_effects(task: ops.Task, kernel: Kernel, *, may_be_skipped: bool) -> ListEffects:
    """A task `may_be_skipped` if the kernel can return before it."""
    if refresh := task.refreshes:
        tree = kernel.buffers.index(refresh.tree)
        return ListEffects((), tree, refresh.nodes, refresh.is_last and not may_be_skipped)
    written = {op.place.resource for op in task.body.walk() if isinstance(op, ops.Write | ops.Update)}
    return ListEffects(
        tuple(at for at, buffer in enumerate(kernel.buffers) if TreePart(buffer, "topology") in written)
    )
