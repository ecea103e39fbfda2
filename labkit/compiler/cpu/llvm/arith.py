"""LLVM instructions for each kind of `Arith`, with the meaning that `semantics.py` gives it."""

from collections.abc import Sequence

import numpy as np

from labkit.base.scalars import DataType, f16, f32, f64, i32, u1, u32, u64
from labkit.compiler.cpu.llvm.text import FunctionText, Reg, suffix, vector_of
from labkit.compiler.ir import semantics
from labkit.compiler.ir.ops import IntInfo

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_INTRINSICS = {"abs": "fabs", "min": "minnum", "max": "maxnum"}
_FLOAT_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_MAX_F32_DIVIDEND = 2**24 - 1
_DIGITS_BEYOND_F32 = 2**29 - 1


class Arithmetic:
    """Instructions on `lanes` values of one type."""

    def __init__(self, text: FunctionText, dtype: DataType, lanes: int) -> None:
        self.text, self.dtype, self.lanes = text, dtype, lanes
        self.type = text.type(dtype, lanes)

    def const(self, value: float) -> Reg:
        return self.text.const(value, self.dtype, self.lanes)

    def compare(self, predicate: str, a: Reg, b: Reg) -> Reg:
        instruction = "fcmp" if self.dtype.is_float else "icmp"
        return self.text.let(vector_of("i1", self.lanes), f"{instruction} {predicate} {a}, {b.name}")

    def intrinsic(self, name: str, *args: Reg) -> Reg:
        return self.text.call(self.type, f"llvm.{name}.{suffix(self.dtype, self.lanes)}", *args)

    def apply(self, kind: str, args: Sequence[Reg], info: Sequence[IntInfo] = ()) -> Reg:
        """Any kind but a conversion or a select. `info` describes integer operands where it matters."""
        text = self.text
        if kind == "opaque":
            return text.let(self.type, f"freeze {args[0]}")
        if self.dtype.is_float:
            return self.on_floats(kind, args)
        if kind in ("and", "or", "xor"):
            return text.binary(kind, *args)
        if kind == "not":
            return text.binary("xor", args[0], self.const(-1))
        if self.dtype is u1:
            wide = Arithmetic(text, u32, self.lanes)
            result = wide.apply(kind, [self.convert(arg, u32) for arg in args], info)
            if kind in semantics.COMPARISONS:
                return result
            return wide.convert(text.binary("and", result, wide.const(1)), u1)
        return self.on_integers(kind, args, info)

    def on_floats(self, kind: str, args: Sequence[Reg]) -> Reg:
        if kind in _FLOAT_INSTRUCTIONS:
            may_fuse = self.text.fast_math and kind != "div"
            return self.text.binary(_FLOAT_INSTRUCTIONS[kind] + " contract" * may_fuse, *args)
        if kind in _FLOAT_COMPARISONS:
            return self.text.from_bits(self.compare(_FLOAT_COMPARISONS[kind], *args), self.lanes)
        if kind == "neg":
            return self.text.let(self.type, f"fneg {args[0]}")
        if kind == "fmod":
            return self.remainder(*args)
        return self.intrinsic(_FLOAT_INTRINSICS.get(kind, kind), *args)

    def remainder(self, a: Reg, b: Reg) -> Reg:
        """C's `fmod` as vector code. Where q is `floor(x / y)`, a fused `x - q * y` is exact.

        That is the remainder, or one divisor less, unless the quotient is too large to be rounded to 1.
        """
        text = self.text
        if self.dtype is f16:
            single = Arithmetic(text, f32, self.lanes)
            return single.convert(single.remainder(self.convert(a, f32), self.convert(b, f32)), f16)
        x, y = self.intrinsic("fabs", a), self.intrinsic("fabs", b)
        rest = self.less_multiple(self.with_small_quotient(x, y), y)
        rest = text.select(self.compare("olt", rest, self.const(0)), text.binary("fadd", rest, y), rest)
        return text.select(self.compare("olt", x, y), a, self.intrinsic("copysign", rest, a))

    def less_multiple(self, x: Reg, y: Reg) -> Reg:
        quotient = self.intrinsic("floor", self.text.binary("fdiv", x, y))
        return self.intrinsic("fma", self.on_floats("neg", [quotient]), y, x)

    def with_small_quotient(self, x: Reg, y: Reg) -> Reg:
        """`x` less a multiple of `y`, so that the quotient has a fraction. That rarely takes any round."""
        text, limits = self.text, np.finfo(self.dtype.numpy)
        limit = text.binary("fmul", y, self.const(2.0**limits.nmant))

        def is_large(value: Reg) -> Reg:
            above = self.compare("ogt", self.intrinsic("fabs", value), limit)
            if self.lanes == 1:
                return above
            return Arithmetic(text, u1, self.lanes).across("or", above)

        slot, again, done = text.slot(self.type), text.fresh("reduce"), text.fresh("reduced")
        text.do(f"store {x}, {slot}")
        text.branch(is_large(x), again, done, rarely=True)
        x, step = text.let(self.type, f"load {self.type}, {slot}"), y
        for _ in range(2):  # A larger multiple of `y` keeps the quotient finite.
            scaled = text.binary("fmul", step, self.const(2.0 ** (limits.maxexp - 2)))
            step = text.select(self.compare("olt", scaled, self.intrinsic("fabs", x)), scaled, step)
        x = self.less_multiple(x, step)
        text.do(f"store {x}, {slot}")
        text.do(f"br {is_large(x)}, label %{again}, label %{done}, !prof !0")
        text.start(done)
        return text.let(self.type, f"load {self.type}, {slot}")

    def on_integers(self, kind: str, args: Sequence[Reg], info: Sequence[IntInfo]) -> Reg:
        text, sign, a = self.text, "s" if self.dtype.is_signed else "u", args[0]
        match kind:
            case "add" | "sub" | "mul":
                return text.binary(kind, *args)
            case "neg":
                return text.binary("sub", self.const(0), a)
            case "abs":
                return self.intrinsic("abs", a, Reg("i1", "false")) if self.dtype.is_signed else a
            case "min" | "max":
                return self.intrinsic(sign + kind, *args)
            case "lt" | "le" | "eq" | "ne":
                return text.from_bits(
                    self.compare(kind if kind in ("eq", "ne") else sign + kind, *args), self.lanes
                )
            case "within":
                return text.from_bits(self.within(a, info[1].low, info[2].low), self.lanes)
            case "shl" | "shr":
                count = text.binary("and", args[1], self.const(self.dtype.bits - 1))
                return text.binary("shl" if kind == "shl" else "ashr" if sign == "s" else "lshr", a, count)
            case "popcount":
                return self.intrinsic("ctpop", a)
            case "clz":
                return self.intrinsic("ctlz", a, Reg("i1", "false"))
            case "deposit" | "extract":
                return self.move_bits(kind, a, info[1].low)
        return self.divide(kind, a, args[1], *info)

    def within(self, value: Reg, low: int, high: int) -> Reg:
        sign = "s" if self.dtype.is_signed else "u"
        if low == high:
            return self.compare("eq", value, self.const(low))
        if low == self.dtype.min:
            return self.compare(f"{sign}le", value, self.const(high))
        if high == self.dtype.max:
            return self.compare(f"{sign}ge", value, self.const(low))
        return self.compare("ule", self.text.binary("sub", value, self.const(low)), self.const(high - low))

    def divide(self, kind: str, a: Reg, b: Reg, dividend: IntInfo, divisor: IntInfo) -> Reg:
        """Division by 0 gives 0, and the least integer over -1 wraps; the hardware would trap on both."""
        text, zero = self.text, self.const(0)
        floors, wants_quotient = kind in ("floordiv", "mod"), kind in ("floordiv", "truncdiv")
        is_constant = divisor.low == divisor.high
        if floors and is_constant and divisor.low > 0 and divisor.low.bit_count() == 1:
            if not wants_quotient:
                return text.binary("and", a, self.const(divisor.low - 1))
            return text.binary(
                "ashr" if dividend.low < 0 else "lshr", a, self.const(divisor.low.bit_length() - 1)
            )
        if divisor.low <= 0:
            is_zero = self.compare("eq", b, zero)
            a, b = text.select(is_zero, zero, a), text.select(is_zero, self.const(1), b)
        if divisor.low < 0:
            negates = self.compare("eq", b, self.const(-1))
            a, b = (
                text.select(negates, text.binary("sub", zero, a), a),
                text.select(negates, self.const(1), b),
            )
        signed = dividend.low < 0 or divisor.low < 0
        if self.lanes > 1 and self.dtype is i32 and not is_constant:
            quotient = self.vector_quotient(a, b, dividend)
        else:
            quotient = text.binary("sdiv" if signed else "udiv", a, b)
        remainder = text.binary("sub", a, text.binary("mul", quotient, b))
        if floors and signed:
            signs_differ = self.compare("slt", text.binary("xor", remainder, b), zero)
            too_high = text.binary("and", signs_differ, self.compare("ne", remainder, zero))
            quotient = text.binary("add", quotient, text.convert("sext", too_high, self.type))
            remainder = text.binary("add", remainder, text.select(too_high, b, zero))
        return quotient if wants_quotient else remainder

    def vector_quotient(self, a: Reg, b: Reg, dividend: IntInfo) -> Reg:
        """Integers have no vector division. A float that holds the dividend has the same whole quotient."""
        text = self.text

        def through(real: DataType) -> Reg:
            ratio = text.binary("fdiv", self.convert(a, real), self.convert(b, real))
            return text.convert("fptosi", ratio, self.type)

        if max(-dividend.low, dividend.high) <= _MAX_F32_DIVIDEND:
            return through(f32)
        # Testing costs less than dividing in f64, which takes three times as long.
        fits = text.from_bits(self.within(a, -_MAX_F32_DIVIDEND, _MAX_F32_DIVIDEND), self.lanes)
        quotient, wide, done = text.slot(self.type), text.fresh("wide"), text.fresh("divided")
        text.branch(Arithmetic(text, u1, self.lanes).across("and", fits), text.fresh("narrow"), wide)
        for real, following in ((f32, wide), (f64, done)):
            text.do(f"store {through(real)}, {quotient}")
            text.jump(done, following)
        return text.let(self.type, f"load {self.type}, {quotient}")

    def move_bits(self, kind: str, value: Reg, mask: int) -> Reg:
        """Each bit moves by its count of gaps below it, one binary digit of that count in each round."""
        text = self.text
        if self.lanes == 1 and self.dtype.bits >= 32 and text.target.has_fast_bit_deposit:
            name = f"llvm.x86.bmi.{'pdep' if kind == 'deposit' else 'pext'}.{self.dtype.bits}"
            return text.call(self.type, name, value, self.const(mask))
        positions = [position for position in range(mask.bit_length()) if mask >> position & 1]
        rounds = []
        for step in (1 << n for n in range(mask.bit_length().bit_length())):
            moving = [at for bit, at in enumerate(positions) if (at - bit) & step]
            positions = [at - step * (at in moving) for at in positions]
            rounds += [(step, sum(1 << at for at in moving))] * bool(moving)
        extracts = kind == "extract"
        value = text.binary("and", value, self.const(mask if extracts else (1 << len(positions)) - 1))
        for step, bits in rounds if extracts else reversed(rounds):
            moved = text.binary("and", value, self.const(bits if extracts else bits >> step))
            shifted = text.binary("lshr" if extracts else "shl", moved, self.const(step))
            value = text.binary("or", text.binary("xor", value, moved), shifted)
        return value

    def convert(self, value: Reg, target: DataType) -> Reg:
        text, source, lanes = self.text, self.dtype, self.lanes
        result = text.type(target, lanes)
        if source is target:
            return value
        if target is u1:
            return text.from_bits(
                self.compare("une" if source.is_float else "ne", value, self.const(0)), lanes
            )
        if source is u1:
            one, zero = (text.const(number, target, lanes) for number in (1, 0))
            return text.select(text.to_bits(value, lanes), one, zero)
        if f16 in (source, target) and f32 not in (source, target):
            single = self.convert(self.rounded_to_odd(value) if source is f64 else value, f32)
            return Arithmetic(text, f32, lanes).convert(single, target)
        if source.is_float and target.is_float:
            return text.convert("fpext" if target.bits > source.bits else "fptrunc", value, result)
        if target.is_float:
            return text.convert("sitofp" if source.is_signed else "uitofp", value, result)
        if source.is_float:
            via = semantics.saturating_type(target)
            return text.convert("trunc", self.saturate(value, via), result)
        widening = "sext" if source.is_signed else "zext"
        return text.convert(widening if target.bits > source.bits else "trunc", value, result)

    def rounded_to_odd(self, value: Reg) -> Reg:
        """An f64 cut to the digits of an f32, with the last one set if any was lost.

        It rounds to the same f16 as the whole value does. The nearest f32 might be a tie instead.
        """
        text, words = self.text, Arithmetic(self.text, u64, self.lanes)
        bits, extra = text.convert("bitcast", value, words.type), words.const(_DIGITS_BEYOND_F32)
        sticky = text.binary("add", text.binary("and", bits, extra), extra)
        kept = text.binary("and", text.binary("or", bits, sticky), words.const(~_DIGITS_BEYOND_F32))
        return text.convert("bitcast", kept, self.type)

    def saturate(self, value: Reg, target: DataType) -> Reg:
        text, lanes = self.text, self.lanes
        if lanes == 1:  # LLVM would do a vector lane by lane.
            name = f"llvm.fpto{'s' if target.is_signed else 'u'}i.sat.{suffix(target, 1)}"
            return text.call(text.type(target), f"{name}.{suffix(self.dtype, 1)}", value)
        result = text.convert("fptosi" if target.is_signed else "fptoui", value, text.type(target, lanes))
        for predicate, limit, replacement in (
            ("oge", target.max + 1, target.max),
            ("ole", target.min, target.min),
            ("uno", 0, 0),
        ):
            outside = self.compare(predicate, value, self.const(limit))
            result = text.select(outside, text.const(replacement, target, lanes), result)
        return result

    def across(self, kind: str, vector: Reg) -> Reg:
        text, scalar = self.text, self.text.type(self.dtype)
        if self.dtype is u1:
            bits = text.convert("bitcast", text.to_bits(vector, self.lanes), f"i{self.lanes}")
            if kind in ("add", "xor"):
                return text.convert("trunc", text.call(bits.type, f"llvm.ctpop.{bits.type}", bits), "i1")
            return text.let("i1", f"icmp ne {bits}, 0" if kind in ("or", "max") else f"icmp eq {bits}, -1")
        prefix = (
            "f"
            if self.dtype.is_float
            else ""
            if kind not in ("min", "max")
            else "su"[not self.dtype.is_signed]
        )
        name = f"llvm.vector.reduce.{prefix}{kind}.{suffix(self.dtype, self.lanes)}"
        if self.dtype.is_float and kind in ("add", "mul"):
            start = text.const(semantics.identity(kind, self.dtype), self.dtype)
            return text.call(scalar, name, start, vector, flags="reassoc ")
        return text.call(scalar, name, vector)
