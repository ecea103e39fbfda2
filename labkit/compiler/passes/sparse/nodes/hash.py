"""The lowering of hash nodes. `layouts/nodes/hash.py` describes their tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from labkit.base.scalars import i32, u32
from labkit.compiler.ir.ops import Label, Op
from labkit.compiler.passes.define.random import mix_bits
from labkit.compiler.passes.sparse.allocation import claim, release
from labkit.compiler.passes.sparse.heap import TreeHeap, entry_mark, garbage_mark
from labkit.compiler.passes.sparse.nodes.pointer import PointerLowering
from labkit.layouts.heap import UNBOUNDED, UNIT_WORDS
from labkit.layouts.nodes import SparseNode
from labkit.layouts.nodes.hash import WAYS, HashEntry


def _word(tree: TreeHeap, entry: Op, word: int) -> Op:
    """The address of one word of an entry."""
    return tree.b.add(tree.start_of(entry), word)


class HashLowering(PointerLowering):
    """A cell's slot is a word of its key's entry. From there on, it is like a pointer node."""

    def slot(self) -> tuple[Op, Op]:
        b, table, key = self.b, _HashTable(self.tree, self.node, self.table()), self.cursor.key(self.depth)
        fits = [b.within(coordinate, -UNBOUNDED, UNBOUNDED - 1) for coordinate in key]
        entry = table.find(key, b.all([self.cursor.in_range(self.depth), *fits]))
        return table.word(entry, HashEntry.BLOCK), b.all([])

    def slot_to_fill(self) -> Op:
        table = _HashTable(self.tree, self.node, self.table())
        return table.word(table.insert(self.cursor.key(self.depth)), HashEntry.BLOCK)

    @contextmanager
    def keys_in_slot(self, slot: Op) -> Iterator[list[Op]]:
        b, tree, table = self.b, self.tree, _HashTable(self.tree, self.node, self.table())
        axes = range(len(self.cursor.layout.axes_above(self.depth + 1)))
        with table.entries(slot) as entry, b.if_(tree.is_set(tree.read(table.word(entry, HashEntry.BLOCK)))):
            yield [b.arith("shr", tree.read(table.word(entry, HashEntry.KEY + n)), 1) for n in axes]

    @staticmethod
    def release_slot(tree: TreeHeap, node: SparseNode, table: Op, slot: Op) -> None:
        with _HashTable(tree, node, table).entries(slot) as entry:
            release(tree, _word(tree, entry, HashEntry.BLOCK), node.number)
            tree.set_mark(entry, garbage_mark(node.number + 1))

    @staticmethod
    def prune(tree: TreeHeap, node: SparseNode, first: Op) -> None:
        """Unlink an entry that has neither a block nor children, and then its parent likewise."""
        b, label = tree.b, Label("prune")
        current = b.var("entry", first)
        with b.loop(label):
            entry = b.get(current)
            word = partial(_word, tree, entry)
            # Atomic reads, so that of two siblings that go at once, one sees the parent empty.
            empty = [
                b.arith("eq", tree.update("or", word(at), 0, tree.is_set(entry)), 0)
                for at in range(HashEntry.BLOCK + 1)
            ]
            with b.if_(b.arith("not", b.all([tree.is_set(entry), *empty]))):
                b.leave(label)
            link = b.add(
                tree.start_of(tree.read(word(HashEntry.LINK_UNIT))),
                tree.offset(tree.read(word(HashEntry.LINK_WORD))),
            )
            b.set(current, tree.read(word(HashEntry.PARENT)))
            release(tree, link, node.number + 1)


class _HashTable:
    """The table whose first bucket is the word `buckets`."""

    def __init__(self, tree: TreeHeap, node: SparseNode, buckets: Op) -> None:
        self.tree, self.b, self.node, self.buckets = tree, tree.b, node, buckets
        self.word = partial(_word, tree)

    @contextmanager
    def _probes(self, key: Sequence[Op]) -> Iterator[tuple[Op, Op, Label]]:
        """Loop down the path of a key. Gives the slot to look at, a local for its entry, and the exit."""
        b, tree, label = self.b, self.tree, Label("probe")
        hashed: Op = b.const(0, u32)
        for coordinate in key:
            hashed = mix_bits(b, b.add(b.mul(hashed, 0x9E3779B1), b.cast(coordinate, u32)))
        link = b.var("link", b.add(self.buckets, tree.offset(b.arith("mod", hashed, self.node.slots))))
        bits = b.var("bits", b.arith("floordiv", hashed, self.node.slots))
        with b.loop(label):
            entry = b.var("entry", b.const(0, i32))
            yield b.get(link), entry, label
            way = tree.offset(b.arith("mod", b.get(bits), WAYS))
            b.set(link, b.add(self.word(b.get(entry), HashEntry.CHILDREN), way))
            b.set(bits, b.arith("floordiv", b.get(bits), WAYS))

    def _encoded(self, key: Sequence[Op]) -> list[Op]:
        return [self.b.add(self.b.mul(self.b.cast(coordinate, i32), 2), 1) for coordinate in key]

    def find(self, key: Sequence[Op], guard: Op) -> Op:
        """The handle of the key's entry, or 0."""
        b, tree = self.b, self.tree
        memo, topology = (_HashTable, self.buckets, guard, *key), tree.place("topology").resource
        if earlier := b.recall(topology, memo):
            return earlier
        found = b.var("found", b.const(0, i32))
        with tree.scalarized(), b.if_(guard), self._probes(key) as (link, entry, label):
            handle = tree.handle_in(tree.read(link))
            b.set(entry, handle)
            stored = enumerate(self._encoded(key), HashEntry.KEY)
            matches = b.all([b.arith("eq", tree.read(self.word(handle, at)), word) for at, word in stored])
            with b.if_(b.arith("or", matches, b.arith("eq", handle, 0))):
                b.set(found, handle)
                b.leave(label)
        result = b.get(found)
        b.remember(topology, memo, result)
        return result

    def insert(self, key: Sequence[Op]) -> Op:
        """The handle of the key's entry, which is made if need be."""
        b, tree, stored = self.b, self.tree, list(enumerate(self._encoded(key), HashEntry.KEY))
        found = b.var("found", b.const(0, i32))
        with self._probes(key) as (link, entry, label):

            def prepare(new: Op) -> None:
                tree.write(self.word(new, HashEntry.PARENT), b.get(found))
                for part, kind in ((HashEntry.LINK_UNIT, "floordiv"), (HashEntry.LINK_WORD, "mod")):
                    tree.write(self.word(new, part), b.cast(b.arith(kind, link, UNIT_WORDS), i32))
                tree.set_mark(new, entry_mark(self.node.number + 1))
                for at, word in stored:
                    tree.update("or", self.word(new, at), word)

            handle = claim(tree, link, self.node.number + 1, 1, prepare)
            b.set(entry, handle)
            b.set(found, handle)
            with b.if_(
                b.all([b.arith("eq", self._await_key(self.word(handle, at)), word) for at, word in stored])
            ):
                b.leave(label)
        return b.get(found)

    def _await_key(self, at: Op) -> Op:
        """Wait for a word of a key. On a GPU, it can become visible after the link to its entry."""
        b, label = self.b, Label("key")
        word = b.var("key", self.tree.read(at))
        with b.loop(label):
            with b.if_(self.tree.is_set(b.get(word))):
                b.leave(label)
            b.set(word, self.tree.update("or", at, 0))
        return b.get(word)

    @contextmanager
    def entries(self, bucket: Op) -> Iterator[Op]:
        """Loop over the entries in a bucket, without a stack."""
        b, tree, label = self.b, self.tree, Label("entries")
        current = b.var("entry", tree.handle_in(tree.read(b.add(self.buckets, tree.offset(bucket)))))
        way = b.var("way", b.const(0, i32))
        with b.loop(label):
            entry, next_way = b.get(current), b.get(way)
            with b.if_(b.arith("eq", entry, 0)):
                b.leave(label)
            with b.if_(b.arith("eq", next_way, 0)):
                yield entry
            has_more = b.arith("lt", next_way, WAYS)
            child = tree.handle_in(tree.read(b.add(self.word(entry, 0), tree.offset(next_way)), has_more))
            parent, slot = (
                tree.read(self.word(entry, word)) for word in (HashEntry.PARENT, HashEntry.LINK_WORD)
            )
            descends = tree.is_set(child)
            b.set(current, b.select(descends, child, b.select(has_more, entry, parent)))
            b.set(way, b.select(descends, 0, b.add(b.select(has_more, next_way, slot), 1)))
