"""Turns each access to a quantized field into accesses to its word. It runs on tasks.

Store fusion: writes wait until something could see them, and those to one word go out together. If
they fill it, the old word is not even loaded. Floats that share an exponent are fused in any case, so
that a new value is never rounded by the exponent of old ones that are about to go.

Thread-safety inference: a word that one iteration alone writes is loaded, changed and stored. Any other
is changed by one of the processor's atomics where one fits, or else by compare-and-swap.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain

from labkit.base.quantized import QuantFloat, QuantInt
from labkit.base.scalars import u1
from labkit.base.span import Span
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.calls import Call
from labkit.compiler.ir.int_info import constant
from labkit.compiler.ir.ops import Kernel, Label, Op, Region
from labkit.compiler.ir.places import FieldPlace, TreePart, base_name, is_packed
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.options import Options
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.quant import edits, sums
from labkit.compiler.passes.quant.edits import Edit, Part
from labkit.compiler.passes.quant.words import Words, locate, packing_of
from labkit.compiler.passes.reductions.copies import SumCopies
from labkit.layouts.packing import Word


def lower_quantized(kernel: Kernel, words: Words, options: Options) -> Kernel:
    places = [op.place for op in kernel.body.walk() if isinstance(op, ops.Access) and is_packed(op.place)]
    members = [each for place in places if place.layout.packing for each in place.layout.packing.word.members]
    kernel = replace(kernel, needs_subnormals=any(isinstance(each.type, QuantFloat) for each in members))
    return remove_dead_code(_Lowering(kernel, words, options).run(kernel))


@dataclass(eq=False)
class _Batch:
    """The writes that wait for one word. `cell` is one of them, for asking whether it is active."""

    word: Word
    place: FieldPlace
    indices: tuple[Op, ...]
    activates: bool
    cell: tuple[FieldPlace, tuple[Op, ...]]
    span: Span | None
    edits: dict[Part, Edit] = field(default_factory=dict)
    resources: set[object] = field(default_factory=set)

    @property
    def shares_exponent(self) -> bool:
        return any(self.word.members[part.number].shared_bits for part in self.edits)

    def is_beside(self, place: FieldPlace, indices: tuple[Op, ...], part: Part) -> bool:
        """Whether a part is certainly another one of this word."""
        cells = [part.cell, *(each.cell for each in self.edits)]
        is_known = (place, indices) == (self.place, self.indices) and not any(
            isinstance(c, Op) for c in cells
        )
        return is_known and part not in self.edits

    def must_precede(self, op: Op) -> bool:
        effects = op.effects()
        if effects.leaves or isinstance(op, ops.Return) or (isinstance(op, ops.Check) and op.fatal):
            return True
        roles = ("contents",) if self.activates else ("contents", "topology")
        changed = {TreePart(self.place.buffer, role) for role in roles}  # type: ignore[arg-type]
        meets = self.resources & (effects.reads | effects.writes) or changed & effects.writes
        return bool(meets or ((op.regions or isinstance(op, Call)) and effects.observable))


class _Lowering(Rewriter):
    def __init__(self, kernel: Kernel, words: Words, options: Options) -> None:
        super().__init__()
        self.words, self.options, self.fuse = words, options, options.uses("store_fusion")
        self.used = {arg for op in kernel.body.walk() for arg in op.args}
        self.waiting: list[_Batch] = []
        self.contended: set[FieldPlace] = set()
        self.sums = SumCopies({})  # Of the open task.

    def inline(self, region: Region) -> None:
        outer, self.waiting = self.waiting, []
        super().inline(region)
        self.send(self.waiting)
        self.waiting = outer

    def rewrite(self, op: Op) -> Op | None:
        if isinstance(op, ops.Task):
            self.task(op)
            return None
        if isinstance(op, ops.Atomic) and is_packed(op.place) and op.place in self.sums.of:
            value, *cell = self.args(op)
            return self.sums.add(self.b, op, sums.term(self.b, op.place, value), cell)
        if isinstance(op, ops.Access) and is_packed(op.place):
            return self.access(op, op.place)
        if type(op) is not ops.Arith:
            self.send([batch for batch in self.waiting if batch.must_precede(op)])
        if not isinstance(op, ops.Parallel):
            return super().rewrite(op)
        self.contended = set() if op.is_serial else self.contended_words(op)
        if self.options.uses("demote_atomics"):
            self.sums = sums.sums_for(op, lambda place: self.words.of(place) in self.contended)
        for place in chain(*self.sums.groups):
            self.remark(Kind.INTEGER_COPY, base_name(place))
        super().rewrite(self.on_words(op))
        self.contended = set()
        return None

    def task(self, task: ops.Task) -> None:
        super().rewrite(task)
        sums.merge(self.b, self.sums, self.words)
        self.buffers += self.sums.buffers
        self.sums = SumCopies({})

    def on_words(self, loop: ops.Parallel) -> ops.Parallel:
        """The loop, with words in the place of the fields that it follows and caches."""

        def plain(place: FieldPlace) -> FieldPlace:
            return self.words.of(place) if is_packed(place) else place

        follows = loop.follows
        if follows and follows.layout.word_extents:
            follows = replace(follows, layout=follows.layout.unpacked)
        *named, patches, bls = loop.caching
        tiled, read_only, local = (tuple(dict.fromkeys(map(plain, places))) for places in named)
        caching = ops.Caching(tiled, read_only, local, patches, bls)
        return loop.clone(loop.args, follows=follows and plain(follows), caching=caching)

    def contended_words(self, loop: ops.Parallel) -> set[FieldPlace]:
        found, scratch = LoopAccesses(loop), Builder()
        writes: defaultdict[FieldPlace, list[ops.Access]] = defaultdict(list)
        for op in loop.body.walk():
            if isinstance(op, ops.Store | ops.Atomic) and is_packed(op.place):
                place, (indices, _) = self.words.of(op.place), locate(scratch, op.place, indices_of(op))
                writes[place].append(op.clone((op.args[0], *indices), place=place))
        found.body.include(scratch.body.ops)
        infers = self.options.uses("thread_safety")
        return {place for place, each in writes.items() if not (infers and found.writes_are_disjoint(each))}

    def access(self, op: ops.Access, member: FieldPlace) -> Op | None:
        b, packing = self.b, packing_of(member)
        word, place, cell = packing.word, self.words.of(member), tuple(map(self.value, indices_of(op)))
        indices, position = locate(b, member, cell)
        part, is_load = Part.of(packing.number, position), isinstance(op, ops.Load)
        is_shared, activates = packing.member.shared_bits > 0, op.activates or not member.layout.is_sparse

        def can_wait(batch: _Batch) -> bool:
            if member.resource not in batch.resources:
                return self.fuse or batch.shares_exponent
            if not batch.is_beside(place, indices, part) or batch.activates != activates:
                return False
            return not is_load if is_shared else self.fuse

        self.send([batch for batch in self.waiting if not can_wait(batch)])
        if is_load:
            return edits.read(b, word, b.load(place, indices), part)
        mates = [each for each in self.waiting if each.activates == activates]
        mates = [each for each in mates if self.fuse or member.resource in each.resources]
        batch = next((each for each in mates if each.is_beside(place, indices, part)), None)
        if batch is None:
            batch = _Batch(word, place, indices, activates, (member, cell), b.span)
            self.waiting.append(batch)
        batch.edits[part] = Edit(op.kind if isinstance(op, ops.Atomic) else None, self.value(op.args[0]))
        batch.resources.add(member.resource)
        if op not in self.used:
            return None
        self.waiting.remove(batch)
        return edits.read(b, word, self.write(batch), part)

    def send(self, batches: list[_Batch]) -> None:
        for batch in list(batches):
            self.waiting.remove(batch)
            self.write(batch)

    def write(self, batch: _Batch) -> Op:
        """Make the changes, and give the old word unless they are all stores."""
        b = self.b
        span, b.span = b.span, batch.span
        if batch.activates:
            old = self.change(batch)
        else:
            member, cell = batch.cell
            result = b.var("old", b.const(0, batch.word.dtype))
            with b.if_(b.emit(ops.IsActive(u1, cell, place=member))):
                b.set(result, self.change(batch))
            old = b.get(result)
        b.span = span
        return old

    def change(self, batch: _Batch) -> Op:
        b, word, place, indices = self.b, batch.word, batch.place, batch.indices
        if edits.replace_all(word, batch.edits):
            old: Op = b.const(0, word.dtype)
        elif place not in self.contended:
            old = b.load(place, indices)
        elif native := self.native_atomic(batch):
            return b.atomic(native[0], place, indices, native[1])
        else:
            return self.swap(batch)
        b.store(place, indices, edits.edited(b, word, old, batch.edits))
        return old

    def native_atomic(self, batch: _Batch) -> tuple[str, Op] | None:
        """The kind and the operand of an atomic on the whole word that makes a batch's one change."""
        b, word, ((part, (kind, value)), *others) = self.b, batch.word, batch.edits.items()
        member = word.members[part.number]
        if others or not isinstance(member.type, QuantInt):
            return None
        if member.bits == 1 and kind in (None, "add"):
            known = constant(value)
            kind = "xor" if kind else None if known is None else "or" if known & 1 else "and"
        if kind == "and":
            return kind, b.arith("not", edits.in_place(b, word, part, b.arith("not", value)))
        # The carry of a sum would reach the next member, so only the last may be added to.
        is_last = word.cells == 1 and part.number == len(word.members) - 1
        if kind in ("or", "xor") or (kind == "add" and is_last):
            return kind, edits.in_place(b, word, part, value)
        return None

    def swap(self, batch: _Batch) -> Op:
        """seen = word; repeat: found = swap(seen -> edited(seen)); if found == seen: done; seen = found"""
        b, word, place, indices = self.b, batch.word, batch.place, batch.indices
        self.remark(Kind.COMPARE_AND_SWAP, place.name)
        result = b.var("old", b.const(0, word.dtype))
        # What does not depend on the old word is worked out here, once, and in all lanes at a time.
        edits.edited(b, word, b.arith("opaque", b.get(result)), batch.edits)
        with b.block(Label("swap"), ops.Scalarized):
            seen, again = b.var("seen", b.load(place, indices)), Label("again")
            with b.loop(again):
                expected = b.get(seen)
                args = (edits.edited(b, word, expected, batch.edits), *indices, expected)
                found = b.emit(ops.Atomic(word.dtype, args, place=place, kind="swap"))
                with b.if_(b.arith("eq", found, expected)):
                    b.leave(again)
                b.set(seen, found)
            b.set(result, b.get(seen))
        return b.get(result)
