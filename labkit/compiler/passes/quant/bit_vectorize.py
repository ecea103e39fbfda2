"""Bit vectorization: a loop over one-bit cells handles all the cells of a word with each instruction.

It becomes a plain loop over words, which the CPU then vectorizes like any other. A neighbour is two
words shifted together, a small integer is a few `Planes`, and a branch is a mask of bits.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from labkit.base.quantized import QuantInt
from labkit.base.scalars import integer_type, u1
from labkit.compiler.analysis.loop_accesses import LoopAccesses
from labkit.compiler.analysis.references import indices_of
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Declaration
from labkit.compiler.ir.int_info import constant, info_of, linear_form, signed_value, split_constant
from labkit.compiler.ir.ops import Kernel, Label, Op
from labkit.compiler.ir.places import FieldPlace, base_name, is_packed
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.ir.rewriter import Rewriter
from labkit.compiler.passes.dead_code import remove_dead_code
from labkit.compiler.passes.quant.bit_planes import Planes, Slicing
from labkit.compiler.passes.quant.word_loops import WordGrid, array_writes, is_in_array
from labkit.compiler.passes.quant.words import Words, locate, packing_of

MAX_PARTIAL_PRODUCTS = 64


class _Unsupported(Exception):
    """The loop cannot be bit-vectorized. The message completes "it runs cell by cell, because ..."."""


def bit_vectorize(kernel: Kernel, words: Words, *, infer: bool) -> Kernel:
    return remove_dead_code(_Loops(words, infer).run(kernel))


def _holds_bits(place: object) -> bool:
    if not is_in_array(place):
        return False
    packing = packing_of(place)
    fills_word = [count for _, count in place.layout.word_extents if count > 1] == [packing.word.bits]
    return fills_word and isinstance(packing.member.type, QuantInt)


class _Loops(Rewriter):
    def __init__(self, words: Words, infer: bool) -> None:
        super().__init__()
        self.words, self.infer = words, infer

    def rewrite(self, op: Op) -> Op | None:
        if not (isinstance(op, ops.Parallel) and op.bit_vectorize):
            return super().rewrite(op)
        try:
            self.vectorize(op)
        except _Unsupported as reason:
            self.remark(Kind.NOT_BIT_VECTORIZED, reason=str(reason))
            self.b.span = op.span
            super().rewrite(op.clone(op.args, bit_vectorize=False))
        return None

    def vectorize(self, loop: ops.Parallel) -> None:
        accesses = [op for op in loop.body.walk() if isinstance(op, ops.Access)]
        if not any(is_packed(op.place) for op in accesses):
            self.remark(Kind.NOTHING_QUANTIZED)
            super().rewrite(loop.clone(loop.args, bit_vectorize=False))
            return
        bits = [op for op in (*array_writes(loop), *accesses) if _holds_bits(op.place)]
        if not bits:
            raise _Unsupported(
                "none of its fields fills the words of a `quant_array` with bits along one axis"
            )
        if not loop.vectorize:
            raise _Unsupported("it is serial")
        if loop.ordered:
            raise _Unsupported("its iterations may depend on each other")
        grid = WordGrid.of(loop, bits, self.words)
        if grid is None:
            raise _Unsupported("its indices do not step through the words of its fields")
        with grid.open(self.b, loop, self.args(loop)) as words:
            _Body(self, loop, grid, list(grid.first_cells(self.b, words))).inline(loop.body)
        self.remark(Kind.BIT_VECTORIZED, cells=max(grid.counts))


class _Body(Rewriter):
    """What is the same for all cells of a word is rewritten as it is. The rest is `varying`."""

    def __init__(self, outer: _Loops, loop: ops.Parallel, grid: WordGrid, first_cells: list[Op]) -> None:
        super().__init__()
        self.b, self.words, self.infer, self.found = outer.b, outer.words, outer.infer, LoopAccesses(loop)
        self.values = outer.values | dict(zip(loop.body.indices, first_cells, strict=True))
        self.count = max(grid.counts)
        axis = grid.counts.index(self.count)
        self.index, self.first, self.phase = loop.body.indices[axis], first_cells[axis], grid.phases[axis]
        self.s = s = Slicing(self.b, integer_type(self.count, signed=False))
        # Sums are None, and are worked out when they are needed, so that all terms go through one adder.
        self.varying: dict[Op, Planes | None] = {self.index: None}
        self.declared_under: dict[Op, Op] = {}
        self.left: dict[Label, Op] = {}  # The cells that have left each open block.
        begin, end = map(outer.value, loop.bounds[axis])
        self.mask = s.both(s.invert(self.below(0, begin)), self.below(0, end))

    # Values

    def below(self, offset: int, limit: Op) -> Op:
        """The cells for which the loop's index plus `offset` is less than `limit`."""
        b, s, start = self.b, self.s, self.b.add(self.first, offset)
        known = constant(limit)
        if known is not None and (known - offset - self.phase) % self.count == 0:
            return b.select(b.arith("lt", start, limit), s.every, s.none)
        cells = b.sub(b.arith("min", b.arith("max", limit, start), b.add(start, self.count)), start)
        some = b.sub(b.arith("shl", b.const(1, s.word), b.cast(cells, s.word)), 1)
        return b.select(b.arith("lt", cells, self.count), some, s.every)

    def offset_of(self, op: Op) -> int | None:
        """How far an integer is from the loop's index, if that is constant."""
        base, offset = split_constant(op)
        if isinstance(base, ops.Arith) and base.kind in ("cast", "widen") and info_of(base).exact:
            inner = self.offset_of(base.args[0])
            return None if inner is None else inner + offset
        return offset if base is self.index else None

    def planes(self, op: Op) -> Planes:
        s = self.s
        if op.dtype.is_float:
            raise _Unsupported("a float depends on the cell")
        if op not in self.varying:
            return s.everywhere(self.value(op))
        if op is self.index:
            return s.sum([(s.everywhere(self.first), 1), (s.positions(), 1)])
        if known := self.varying[op]:
            return known
        form = linear_form(op, exact=False)
        start, *factors = (
            signed_value(self.b.const(k, op.dtype)) for k in (form.constant, *form.terms.values())
        )
        return s.wrapped(
            s.sum(list(zip(map(self.planes, form.terms), factors, strict=True)), start), op.dtype
        )

    def truth(self, condition: Op) -> Op:
        return self.planes(condition).digits[0]

    def arith(self, op: ops.Arith) -> Planes | None:
        s, kind, size = self.s, op.kind, constant(op.args[-1]) if op.args[-1].dtype.is_integer else None
        if op.dtype.is_float:
            raise _Unsupported("a float depends on the cell")
        if kind in ("add", "sub") or (kind == "mul" and size is not None):
            return None
        if (mask := self.index_test(op)) is not None:
            return s.flags(mask)
        x, *others = map(self.planes, op.args)
        y = others[0] if others else s.number(0)
        match kind:
            case "and" | "or" | "xor":
                return s.bitwise(kind, x, y)
            case "not":
                return s.bitwise("xor", x, s.number(int(op.dtype.wrap(-1))))
            case "eq" | "lt":
                return s.flags(s.equal(x, y) if kind == "eq" else s.less(x, y))
            case "le":
                return s.flags(s.invert(s.less(y, x)))
            case "ne" | "cast" if op.dtype is u1:
                return s.flags(s.invert(s.equal(x, y)))
            case "within":
                return s.flags(s.within(x, y.low, others[1].low))
            case "cast" | "widen" | "bitcast" | "opaque":
                return x
            case "select":
                return s.select(x.digits[0], *others)
            case "min" | "max":
                return s.select(s.less(x, y), *((x, y) if kind == "min" else (y, x)))
            case "abs":
                return s.select(s.less(x, y), s.sum([(x, -1)]), x)
            case "floordiv" | "mod" if size is not None and size > 0 and size.bit_count() == 1:
                by = size.bit_length() - 1
                return (
                    s.shifted_down(x, by) if kind == "floordiv" else s.bitwise("and", x, s.number(size - 1))
                )
            case "mul" if len(x.digits) * len(y.digits) <= MAX_PARTIAL_PRODUCTS:
                return s.product(x, y)
        raise _Unsupported(f"this `{kind}` depends on the cell, and has no short form on bits")

    def index_test(self, op: ops.Arith) -> Op | None:
        """A comparison of the loop's index with a value that all cells share."""
        b, s, (value, *limits) = self.b, self.s, op.args
        offset = self.offset_of(value)
        if (
            offset is None
            or value.dtype is not self.index.dtype
            or not self.varying.keys().isdisjoint(limits)
        ):
            return None
        if op.kind == "within":
            low, high = (info_of(limit).low for limit in limits)
            before = s.none if low == value.dtype.min else self.below(offset, self.value(limits[0]))
            upto = s.every if high == value.dtype.max else self.below(offset, b.const(high + 1, value.dtype))
            return s.both(s.invert(before), upto)
        return self.below(offset, self.value(limits[0])) if op.kind == "lt" else None

    # Statements

    def active(self) -> Op:
        return self.s.both(self.mask, *map(self.s.invert, self.left.values()))

    def if_any(self, cells: Op) -> AbstractContextManager[None]:
        return self.b.if_(self.b.arith("ne", cells, 0))

    def rewrite(self, op: Op) -> Op | None:
        s, varies = self.s, not self.varying.keys().isdisjoint(op.args)
        match op:
            case ops.Arith() if varies:
                result = self.arith(op)
                self.varying[op] = result and s.wrapped(result, op.dtype)
            case ops.Var() | ops.Get():
                self.declared_under[op] = self.active()
                self.assign(op, op.args[0])
            case ops.Set(args=(var, value)) if self.active() is self.declared_under[var]:
                self.assign(var, value)
            case ops.Set(args=(var, value)):
                self.varying[var] = s.select(self.active(), self.planes(value), self.planes(var))
            case ops.If():
                outer, holds = self.mask, self.truth(op.args[0])
                for region, cells in zip(op.regions, (holds, s.invert(holds)), strict=True):
                    self.mask = s.both(outer, cells)
                    self.inline(region)
                self.mask = outer
            case ops.Block():
                self.left[op.label] = s.none
                self.inline(op.body)
                del self.left[op.label]
            case ops.Leave():
                self.left[op.label] = self.b.arith("or", self.left[op.label], self.active())
            case ops.Check():
                self.check(op)
            case ops.Access() | ops.Activate() if is_in_array(op.place):
                return self.on_array(op, op.place)
            case ops.Store() | ops.Atomic():
                self.write_elsewhere(op)
            case ops.Activate() if not varies:
                with self.if_any(self.active()):
                    super().rewrite(op)
            case ops.Arith() | ops.Load() | ops.IsActive() | ops.Length() if not varies:
                return super().rewrite(op)
            case ops.Load():
                raise _Unsupported(f"`{base_name(op.place)}` is not an array of bits")
            case Declaration():
                raise _Unsupported(f"it calls the real function `{op.name}`")
            case _:
                what = (
                    "an inner loop that is not unrolled" if op.regions else f"a `{type(op).__name__.lower()}`"
                )
                raise _Unsupported(f"it has {what}")
        return None

    def assign(self, target: Op, source: Op) -> None:
        if source in self.varying:
            self.varying[target] = self.planes(source)
        else:
            self.varying.pop(target, None)
            self.values[target] = self.value(source)

    def check(self, op: ops.Check) -> None:
        """Emit a check of all the word's cells, which reports the first that fails."""
        b, s = self.b, self.s
        failed = s.both(self.active(), s.invert(self.truth(op.args[0])))
        with self.if_any(failed):
            bit, shown = b.arith("popcount", s.both(s.invert(failed), b.sub(failed, 1))), []
            for value in op.args[1:]:
                if (offset := self.offset_of(value)) is not None:
                    shown.append(
                        b.add(b.cast(b.add(self.first, offset), value.dtype), b.cast(bit, value.dtype))
                    )
                elif value in self.varying:
                    shown.append(
                        s.total(self.planes(value), b.arith("shl", b.const(1, s.word), bit), value.dtype)
                    )
                else:
                    shown.append(self.value(value))
            b.check(b.const(0, u1), op.error, op.message, shown, hint=op.hint, fatal=op.fatal)

    def write_elsewhere(self, op: ops.Store | ops.Atomic) -> None:
        """All cells of the word write to one cell of another field, such as a count or a flag."""
        b, (value, *indices), kind = self.b, op.args, getattr(op, "kind", None)
        is_sum = kind == "add" and value.dtype.is_integer
        if op in self.found.used or not self.varying.keys().isdisjoint(indices):
            raise _Unsupported(f"`{base_name(op.place)}` is not an array of bits")
        if not is_sum and (value in self.varying or kind in ("add", "mul", "xor")):
            raise _Unsupported(
                f"the write to `{base_name(op.place)}` is neither a flag nor a sum of integers"
            )
        operand = (
            self.s.total(self.planes(value), self.active(), value.dtype) if is_sum else self.value(value)
        )
        with self.if_any(self.active()):
            b.emit(op.clone((operand, *map(self.value, indices))))

    # Arrays of bits

    def on_array(self, op: ops.Access | ops.Activate, place: FieldPlace) -> Op | None:
        b, s, name = self.b, self.s, base_name(place)
        subscripts = op.args if isinstance(op, ops.Activate) else indices_of(op)
        moving = [axis for axis, subscript in enumerate(subscripts) if subscript in self.varying]
        if not moving and isinstance(op, ops.Load) and place not in self.found.loop.effects().writes:
            return super().rewrite(op)
        if not _holds_bits(place) or place.layout.element_type is not s.word:
            raise _Unsupported(f"`{name}` does not have {self.count} bits in each word")
        axis = next(axis for axis, count in place.layout.word_extents if count > 1)
        offset = self.offset_of(subscripts[axis])
        if offset is None or moving != [axis]:
            raise _Unsupported(f"`{name}` is not indexed along its words by the loop's index plus a constant")
        shift = (self.phase + offset - place.layout.origin[axis]) % self.count

        def cell(step: int) -> tuple[Op, ...]:
            start = b.add(self.first, offset - shift + step * self.count)
            return tuple(start if n == axis else self.value(each) for n, each in enumerate(subscripts))

        if isinstance(op, ops.Load):
            word = b.arith("shr", b.load(self.words.of(place), locate(b, place, cell(0))[0]), shift)
            if shift:
                following = b.load(self.words.of(place), locate(b, place, cell(1))[0])
                word = b.arith("or", word, b.arith("shl", following, self.count - shift))
            self.varying[op] = s.wrapped(Planes((word,), *packing_of(place).member.type.codes), op.dtype)
        elif shift:
            raise _Unsupported(f"the cells of `{name}` that it writes are {shift} bits off its words")
        elif isinstance(op, ops.Activate):
            with self.if_any(self.active()):
                b.emit(op.clone(cell(0)))
        else:
            with b.if_(b.all([]) if op.activates else b.emit(ops.IsActive(u1, cell(0), place=place))):
                self.write(op, place, locate(b, place, cell(0))[0])
        return None

    def write(self, op: ops.Access, place: FieldPlace, indices: Sequence[Op]) -> None:
        b, s, words, kind = self.b, self.s, self.words.of(place), getattr(op, "kind", None)
        if op in self.found.used or kind in ("min", "max"):
            raise _Unsupported(
                f"it takes the old value, minimum or maximum of `{base_name(place)}` atomically"
            )
        bits, cells = self.truth(op.args[0]), self.active()
        setting, keeping = s.both(bits, cells), b.arith("or", bits, s.invert(cells))
        if kind in ("and", "mul"):
            b.atomic("and", words, indices, keeping)
        elif kind:
            b.atomic("or" if kind == "or" else "xor", words, indices, setting)
        elif cells is s.every or (
            self.infer and self.found.writes_are_disjoint(self.found.by_resource[place])
        ):
            b.store(words, indices, s.choose(cells, bits, b.load(words, indices)))
        else:
            b.atomic("and", words, indices, keeping)
            b.atomic("or", words, indices, setting)
