import re

import pytest

from labkit.compiler.ir.interpreter import interpret
from labkit.compiler.ir.parser import parse_ir
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.options import Options
from labkit.compiler.passes.manager import run_passes
from labkit.compiler.pipeline import SCALAR_CPU_PASSES, Context
from tests.compiler.random_kernels import random_case
from tests.compiler.targets import AVX2


@pytest.mark.parametrize("seed", range(12))
def test_printed_ir_reads_back_as_it_was(seed):
    context = Context(random_case(seed, seed, optimize=True).kernel, Options(threads=2), AVX2)
    for name, kernel in run_passes(SCALAR_CPU_PASSES, context):
        assert print_ir(parse_ir(print_ir(kernel, lines=True))) == print_ir(kernel), name


def test_a_kernel_that_was_read_can_run():
    kernel = parse_ir("""
        kernel triangle(%n: i32) -> i32:
          %s: i32 = var 0
          for ^for %i in 0:%n:
            %1: i32 = get %s
            %2: i32 = add %1, %i
            set %s, %2
          %3: i32 = get %s
          return %3
        """)
    assert interpret(kernel, [5], {}) == (10,)


@pytest.mark.parametrize(
    "line", ["%1: i32 = add %unknown, 1", "%1: i33 = add 1, 1", "jump ^away", "store @y[0], 1"]
)
def test_a_mistake_names_its_line(line):
    with pytest.raises(ValueError, match=re.escape(line)):
        parse_ir(f"kernel k():\n  {line}")
