"""The stages of compilation, in order."""

from labkit.compiler.ir.ops import Kernel
from labkit.compiler.options import Options
from labkit.compiler.passes.bounds_checks import insert_bounds_checks
from labkit.compiler.passes.random import lower_random


def define(kernel: Kernel, options: Options) -> Kernel:
    """Give a kernel its full meaning, without optimizing it. The interpreter runs this."""
    return insert_bounds_checks(lower_random(kernel), debug=options.debug)
