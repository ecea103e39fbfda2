"""Replaces `Random` by a hash of the launch's key, the loop, its coordinates and a count of draws.

Nothing in that depends on the layout, the threads or the back end. It runs first.
"""

from dataclasses import replace

from labkit.base.scalars import DataType, f16, f32, f64, i32, u1, u32, u64
from labkit.compiler.ir import ops
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel, Op, Param
from labkit.compiler.ir.rewriter import Rewriter

_GOLDEN = 0x9E3779B9
Key = tuple[Op, Op]


def uses_random(kernel: Kernel) -> bool:
    return any(type(op) is ops.Random for op in kernel.body.walk())


def lower_random(kernel: Kernel) -> Kernel:
    """A kernel that draws numbers gains a last parameter: the u64 key of the launch."""
    if not uses_random(kernel):
        return kernel
    key = Param(u64, name="random_key")
    return replace(_RandomLowering(key).run(kernel), params=(*kernel.params, key))


def mix_bits(b: Builder, word: Op) -> Op:
    """The finalizer of MurmurHash3: a bijection in which each input bit affects every output bit."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        word = b.mul(b.arith("xor", word, b.arith("shr", word, shift)), factor)
    return word


def _absorb(b: Builder, key: Key, value: Op) -> Key:
    """A Feistel round for each 32 bits of `value`. Two words of state keep a billion cells apart."""
    words = [value, b.arith("shr", value, 32)] if value.dtype.bits == 64 else [value]
    for word in words:
        key = b.add(key[1], mix_bits(b, b.arith("xor", key[0], b.cast(word, u32)))), key[0]
    return key


class _RandomLowering(Rewriter):
    def __init__(self, key: Param) -> None:
        super().__init__()
        b = self.b
        self.key: Key = b.cast(key, u32), b.cast(b.arith("shr", key, 32), u32)
        self.draws = b.var("draws", b.const(0, u64))
        self.loops = 0

    def loop_body(self, op: ops.Structure, indices: tuple[Op, ...]) -> None:
        if not isinstance(op, ops.Parallel):
            super().loop_body(op, indices)
            return
        b, outer = self.b, (self.key, self.draws)
        self.loops += 1
        for coordinate in (b.const(self.loops, u32), *indices):
            self.key = _absorb(b, self.key, coordinate)
        self.draws = b.var("draws", b.const(0, u32))
        super().loop_body(op, indices)
        self.key, self.draws = outer

    def rewrite(self, op: Op) -> Op | None:
        return self.number(op.dtype) if type(op) is ops.Random else super().rewrite(op)

    def word(self) -> Op:
        b = self.b
        count = b.add(b.get(self.draws), 1)
        b.set(self.draws, count)
        first, second = self.key
        if count.dtype is u64:
            second = b.add(second, b.cast(b.arith("shr", count, 32), u32))
        stepped = mix_bits(b, b.add(first, b.mul(b.cast(count, u32), _GOLDEN)))
        return mix_bits(b, b.arith("xor", stepped, second))

    def number(self, dtype: DataType) -> Op:
        b = self.b
        if dtype is f64:
            high, low = (b.cast(b.cast(b.arith("shr", self.word(), drop), i32), f64) for drop in (5, 6))
            return b.mul(b.add(b.mul(high, 2.0**26), low), 2.0**-53)
        if dtype.is_float:
            digits = 11 if dtype is f16 else 24
            whole = b.cast(b.cast(b.arith("shr", self.word(), 32 - digits), i32), f32)
            return b.cast(b.mul(whole, 2.0**-digits), dtype)
        if dtype.bits == 64:
            high, low = b.cast(self.word(), u64), b.cast(self.word(), u64)
            return b.cast(b.arith("or", b.arith("shl", high, 32), low), dtype)
        return b.cast(b.arith("and", self.word(), 1) if dtype is u1 else self.word(), dtype)
