"""The allocation of a sparse tree's blocks and lists.

A freed block is only marked as garbage. It is zeroed and listed as free between tasks, when no thread can
still be using it.
"""

from collections.abc import Callable

from labkit.base import virtual_memory
from labkit.base.scalars import i32, u1
from labkit.compiler.ir import ops
from labkit.compiler.ir.ops import IntInfo, Label, Op
from labkit.compiler.passes.sparse.heap import TreeHeap, garbage_mark
from labkit.layouts.heap import UNIT_BYTES, UNIT_WORDS, Record

MAX_BATCH_UNITS = 1024
BLOCKS_PER_BATCHED = 128  # Batches grow with the node, so that what they leave unused stays a small part.


def _try_add(tree: TreeHeap, counter: Record, units: Op, most: int, withheld: Record) -> tuple[Op, Op]:
    """Add to a counter of the tree unless it would pass a limit. Returns success, and its old value."""
    b, word, limit = tree.b, tree.word(0, counter), tree.available(most, withheld)
    has_room = b.arith("le", units, b.sub(limit, tree.read(word)))
    before = tree.update("add", word, units, has_room)
    fits = b.all([has_room, b.within(before, 0, most), b.arith("le", units, b.sub(limit, before))])
    tree.update("min", word, limit, b.all([has_room, b.arith("not", fits)]))
    return fits, before


def _bump(tree: TreeHeap, units: Op) -> Op:
    """The handle of zeroed units from the end of the heap, or 0 if there is no room."""
    room = tree.heap.end - tree.heap.start
    fits, before = _try_add(tree, Record.USED_UNITS, units, room, Record.WITHHELD_UNITS)
    if virtual_memory.NEEDS_COMMIT:
        fits = tree.b.all([fits, _commit(tree, tree.b.select(fits, tree.b.add(before, units), 0))])
    return tree.b.select(fits, tree.b.add(before, tree.heap.start), 0)


def _commit(tree: TreeHeap, units: Op) -> Op:
    return tree.b.emit(ops.Commit(u1, (units,), buffer=tree.buffer, heap=tree.heap))


def _require(tree: TreeHeap, has_room: Op) -> None:
    size = tree.heap.quota * UNIT_BYTES / 2**20
    on_gpu = ", or on a GPU, of the part that it has there" * tree.heap.may_be_shortened
    others = on_gpu + ", or Windows has no more memory to commit" * virtual_memory.NEEDS_COMMIT
    message = (f"the sparse tree of `{tree.buffer.name}` has used all of its {size:,.1f} MiB{others}",)
    hint = "raise `device_memory_GB` in `ti.init`, or deactivate cells; a loop cannot reuse what it frees"
    tree.b.check(has_room, MemoryError, message, hint=hint)


def _allocate(tree: TreeHeap, number: int, units: int) -> Op:
    """A zeroed block, a freed one if there is any, or 0 if there is no room."""
    b = tree.b
    handle = b.var("handle", b.const(0, i32))
    taken, length = tree.word(number, Record.FREE_TAKEN), tree.read(tree.word(number, Record.FREE_LENGTH))
    with b.if_(b.arith("lt", tree.read(taken), length)):
        position = tree.update("add", taken, 1)
        free = tree.start_of(tree.read(tree.word(number, Record.FREE)))
        b.set(handle, tree.read(b.add(free, tree.offset(position)), b.arith("lt", position, length)))
        tree.set_mark(b.get(handle), 0)
    with b.if_(b.arith("eq", b.get(handle), 0)):
        fresh = (
            _next_of_batch(tree, number, units)
            if tree.threads > 1
            else _new_blocks(tree, number, units, b.const(1, i32))
        )
        b.set(handle, fresh)
    return b.get(handle)


def _new_blocks(tree: TreeHeap, number: int, units: int, count: Op) -> Op:
    """The first of some blocks from the end of the heap, or 0 if there is no room."""
    b = tree.b
    first, total = b.var("first", b.const(0, i32)), b.mul(count, units)
    with b.if_(_try_add(tree, Record.BLOCK_UNITS, total, tree.heap.quota, Record.WITHHELD_QUOTA)[0]):
        b.set(first, _bump(tree, total))
    tree.update("add", tree.word(number, Record.MOST_ACTIVE), count, tree.is_set(b.get(first)))
    return b.get(first)


def _next_of_batch(tree: TreeHeap, number: int, units: int) -> Op:
    """A new block from the thread's own batch.

    If two threads' blocks alternated in memory, each core would later prefetch the other's.
    """
    b, batches = tree.b, tree.heap.batches
    worker = b.emit(ops.Worker(i32, info=IntInfo(0, tree.threads - 1)))
    has_batch = b.within(worker, 0, len(batches) - 1)
    at = b.add(b.mul(b.add(b.mul(worker, batches.step), batches.start), UNIT_WORDS), 2 * number)
    first, left = (
        b.var(name, tree.read(b.add(at, n), has_batch)) for n, name in enumerate(("first", "left"))
    )
    with b.if_(b.arith("eq", b.get(left), 0)):
        share = b.arith("floordiv", tree.read(tree.word(number, Record.MOST_ACTIVE)), BLOCKS_PER_BATCHED)
        count = b.add(b.select(has_batch, b.arith("min", share, MAX_BATCH_UNITS // units), 0), 1)
        b.set(first, _new_blocks(tree, number, units, count))
        b.set(left, count)
    kept = b.all([has_batch, tree.is_set(b.get(first))])
    with b.if_(kept):
        tree.write(at, b.add(b.get(first), units))
        tree.write(b.add(at, 1), b.add(b.get(left), -1))
    return b.get(first)


def claim(
    tree: TreeHeap, slot: Op, number: int, units: int, prepare: Callable[[Op], None] = lambda _: None
) -> Op:
    """The handle in a slot. If it has none, one thread locks it and allocates, and the others wait."""
    b, waiting = tree.b, Label("claim")
    handle = b.var("handle", tree.handle_in(tree.read(slot)))
    with b.loop(waiting):
        with b.if_(tree.is_set(b.get(handle))):
            b.leave(waiting)
        old = tree.update("or", slot, 1)
        b.set(handle, tree.handle_in(old))
        with b.if_(b.arith("eq", old, 0)):
            new = _allocate(tree, number, units)
            tree.update("and", slot, 0, b.arith("eq", new, 0))
            _require(tree, tree.is_set(new))
            prepare(new)
            tree.write(tree.word(number, Record.CHANGED), 1)
            tree.update("or", slot, b.mul(new, 2))
            b.set(handle, new)
    return b.get(handle)


def release(tree: TreeHeap, slot: Op, number: int, guard: Op | None = None) -> None:
    """Empty a slot, and mark its block as garbage. A slot that a thread is still filling keeps its lock."""
    b = tree.b
    with b.if_(tree.is_set(tree.handle_in(tree.read(slot, guard)))):
        handle = tree.handle_in(tree.update("and", slot, 1))
        tree.update("and", slot, 0, tree.is_set(handle))
        tree.set_mark(handle, garbage_mark(number))


def reserve(
    tree: TreeHeap, number: int, handle_word: Record, capacity_word: Record, entry_words: int
) -> None:
    """In serial code, make an array long enough for all of a node's blocks. It may lose its contents."""
    b, needed = tree.b, tree.read(tree.word(number, Record.MOST_ACTIVE))
    if virtual_memory.NEEDS_COMMIT:  # A failed `_bump` leaves used units without memory, for a sweep to meet.
        _require(tree, _commit(tree, tree.read(tree.word(0, Record.USED_UNITS))))
    with b.if_(b.arith("lt", tree.read(tree.word(number, capacity_word)), needed)):
        groups = b.add(b.arith("floordiv", needed, UNIT_WORDS // 2), 1)  # Twice what is needed.
        units, used = b.mul(groups, entry_words), tree.read(tree.word(0, Record.USED_UNITS))
        room = tree.available(tree.heap.end - tree.heap.start, Record.WITHHELD_UNITS)
        _require(tree, b.arith("le", units, b.sub(room, used)))
        if virtual_memory.NEEDS_COMMIT:
            _require(tree, _commit(tree, b.add(used, units)))
        tree.write(tree.word(0, Record.USED_UNITS), b.add(used, units))
        handle = b.add(used, tree.heap.start)
        tree.write(tree.word(number, handle_word), handle)
        tree.write(tree.word(number, capacity_word), b.mul(groups, UNIT_WORDS))
