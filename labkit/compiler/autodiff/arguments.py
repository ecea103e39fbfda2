"""Lets derivatives reach a kernel's scalar arguments, by making it read them from an array."""

from collections.abc import Sequence
from dataclasses import replace

from labkit.base.scalars import f64, i32, i64
from labkit.compiler.ir.builder import Builder
from labkit.compiler.ir.ops import Kernel
from labkit.compiler.ir.places import ArrayPlace, Buffer
from labkit.compiler.ir.rewriter import Rewriter


def extra_array(name: str, *shape: int) -> ArrayPlace:
    """A new f64 array argument, which a launch passes after the kernel's own arrays."""
    return ArrayPlace(name, Buffer(name, "array"), f64, tuple(Builder().const(n, i64) for n in shape))


def read_from_array(kernel: Kernel, positions: Sequence[int]) -> tuple[Kernel, ArrayPlace, ArrayPlace]:
    """Make the kernel load these parameters. Also returns the arrays of values and of derivatives."""
    params, rewriter = [kernel.params[at] for at in positions], Rewriter()
    name, b = ", ".join(param.name for param in params), rewriter.b
    values, derivatives = extra_array(name, len(params)), extra_array(f"{name}.derivative", len(params))
    for at, param in enumerate(params):
        rewriter.values[param] = b.cast(b.load(values, [b.const(at, i32)]), param.dtype)
    buffers = (*kernel.buffers, values.buffer, derivatives.buffer)
    return rewriter.run(replace(kernel, buffers=buffers)), values, derivatives
