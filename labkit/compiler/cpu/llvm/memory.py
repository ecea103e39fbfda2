"""LLVM instructions for `Read`, `Write` and `Update`."""

from labkit.base.scalars import DataType, u1, u8
from labkit.compiler.cpu.llvm.arith import Arithmetic
from labkit.compiler.cpu.llvm.text import FunctionText, Reg, element_type, suffix, vector_of

ZEROS = Reg("ptr", "@labkit_zeros")
_MAX_SHARED_DISTANCE = 3584  # The widest load from there still ends within the zeros.
_HARDWARE_ATOMICS = {"add", "and", "or", "xor"}


class Memory:
    """Accesses to `lanes` cells of one type. Guards are LLVM booleans, or None for always."""

    def __init__(self, text: FunctionText, dtype: DataType, lanes: int) -> None:
        self.text, self.dtype, self.lanes = text, dtype, lanes
        self.stored = u8 if dtype is u1 else dtype
        self.element = element_type(self.stored)
        self.type = vector_of(self.element, lanes)
        self.align = f"align {dtype.nbytes}"

    def pointer(self, start: Reg, offset: Reg) -> Reg:
        type_ = vector_of("ptr", self.lanes) if offset.type.startswith("<") else start.type
        return self.text.let(type_, f"getelementptr {self.element}, {start}, {offset}")

    def decoded(self, stored: Reg) -> Reg:
        return Arithmetic(self.text, self.stored, self.lanes).convert(stored, self.dtype)

    def encoded(self, value: Reg) -> Reg:
        return Arithmetic(self.text, self.dtype, self.lanes).convert(value, self.stored)

    def masked(
        self, name: str, result: str, pointer: Reg, before: tuple[Reg, ...], after: tuple[Reg, ...]
    ) -> Reg:
        # LLVM upgrades this spelling, with the alignment as an operand, in versions that have dropped it.
        pointers = f"v{self.lanes}p0" if pointer.type != "ptr" else "p0"
        full_name = f"llvm.masked.{name}.{suffix(self.stored, self.lanes)}.{pointers}"
        return self.text.call(result, full_name, *before, pointer, Reg("i32", str(self.dtype.nbytes)), *after)

    def read(self, pointer: Reg, guard: Reg | None) -> Reg:
        text, zeros = self.text, Reg(self.type, "zeroinitializer")
        everywhere = Reg(vector_of("i1", self.lanes), "splat (i1 true)")
        if pointer.type != "ptr":
            if guard:
                pointer = text.select(guard, pointer, Reg(pointer.type, f"splat ({ZEROS})"))
            return self.decoded(self.masked("gather", self.type, pointer, (), (everywhere, zeros)))
        if guard and guard.type != "i1":
            return self.decoded(self.masked("load", self.type, pointer, (), (guard, zeros)))
        if guard:
            pointer = text.select(guard, pointer, ZEROS)
        return self.decoded(text.let(self.type, f"load {self.type}, {pointer}, {self.align}"))

    def read_near(self, base: Reg, displacement: int, guard: Reg | None, *, on_data: bool) -> Reg:
        """A load at a constant distance from a base. A cell's components share the work of their guard."""
        if guard and 0 <= displacement * self.dtype.nbytes <= _MAX_SHARED_DISTANCE:
            base, guard = self.text.select(guard, base, ZEROS, on_data=on_data), None
        return self.read(self.pointer(base, Reg("i64", str(displacement))) if displacement else base, guard)

    def write(self, pointer: Reg, mask: Reg | None, value: Reg) -> None:
        if pointer.type != "ptr":
            everywhere = Reg(vector_of("i1", self.lanes), "splat (i1 true)")
            self.masked("scatter", "void", pointer, (self.encoded(value),), (mask or everywhere,))
        elif mask:
            self.masked("store", "void", pointer, (self.encoded(value),), (mask,))
        else:
            self.text.do(f"store {self.encoded(value)}, {pointer}, {self.align}")

    def swap(self, pointer: Reg, value: Reg, expected: Reg, *, contended: bool) -> Reg:
        text = self.text
        if not contended:
            old = self.read(pointer, None)
            self.write(
                pointer, None, text.select(text.let("i1", f"icmp eq {old}, {expected.name}"), value, old)
            )
            return old
        outcome = text.let(f"{{{self.type}, i1}}", f"cmpxchg {pointer}, {expected}, {value} seq_cst seq_cst")
        return text.let(self.type, f"extractvalue {outcome}, 0")

    def update(self, kind: str, pointer: Reg, value: Reg, *, contended: bool) -> Reg:
        text, arithmetic = self.text, Arithmetic(self.text, self.dtype, 1)
        if not contended:
            old = self.read(pointer, None)
            self.write(pointer, None, arithmetic.apply(kind, (old, value)))
            return old
        if kind in _HARDWARE_ATOMICS and self.dtype.is_integer and self.dtype is not u1:
            return text.let(self.type, f"atomicrmw {kind} {pointer}, {value} seq_cst")
        word = f"i{self.stored.bits}"
        retry, swap, done = (text.fresh(stem) for stem in ("retry", "swap", "swapped"))
        text.jump(retry, retry)
        before = text.let(word, f"load atomic {word}, {pointer} seq_cst, {self.align}")
        old = self.decoded(text.convert("bitcast", before, self.type))
        after = text.convert("bitcast", self.encoded(arithmetic.apply(kind, (old, value))), word)
        # Most minima and maxima change nothing, and then need not take the cache line.
        text.branch(text.let("i1", f"icmp ne {before}, {after.name}"), swap, done)
        outcome = text.let(f"{{{word}, i1}}", f"cmpxchg {pointer}, {before}, {after} seq_cst seq_cst")
        text.branch(text.let("i1", f"extractvalue {outcome}, 1"), done, retry)
        return old
