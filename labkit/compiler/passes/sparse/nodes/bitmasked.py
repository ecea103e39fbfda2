"""The lowering of bitmasked nodes. Inactive cells hold zeros, so a read need not look at the mask."""

from dataclasses import replace

from labkit.base.scalars import i32
from labkit.compiler.ir.ops import Op
from labkit.compiler.passes.sparse.nodes.lowering import NodeLowering
from labkit.layouts.heap import Record
from labkit.layouts.nodes.bitmasked import MASK_BITS


class BitmaskedLowering(NodeLowering):
    def bit(self) -> tuple[Op, Op]:
        """The address of the mask's word that holds the cell's bit, and the bit's position in it."""
        b, digits = self.b, self.cursor.layout.byte_digits[self.depth]
        in_cells = [replace(digit, stride=digit.stride // self.node.cell_bytes) for digit in digits]
        cell = self.cursor.digit_sum(in_cells, self.depth)
        word = b.add(self.table(), b.arith("floordiv", cell, MASK_BITS))
        return word, b.cast(b.arith("mod", cell, MASK_BITS), i32)

    def activity_tests(self) -> list[Op]:
        b, (word, position) = self.b, self.bit()
        mask = self.tree.read(word, self.cursor.in_range(self.depth + 1))
        return [self.tree.is_set(b.arith("and", b.arith("shr", mask, position), 1))]

    def activate(self) -> None:
        b, tree, (word, position) = self.b, self.tree, self.bit()
        bit = b.arith("shl", 1, position)
        old = tree.update("or", word, bit)
        if self.node.is_listed:
            with b.if_(b.arith("eq", b.arith("and", old, bit), 0)):
                tree.update("add", tree.word(self.node.number, Record.MOST_ACTIVE), 1)
                tree.write(tree.word(self.node.number, Record.CHANGED), 1)

    def deactivate(self) -> Op:
        b, (word, position) = self.b, self.bit()
        bit = b.arith("shl", 1, position)
        return self.tree.is_set(b.arith("and", self.tree.update("and", word, b.arith("not", bit)), bit))
