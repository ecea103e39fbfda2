"""The stages of compilation, in order."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from labkit.compiler.cpu import machine_code
from labkit.compiler.cpu.llvm_module import print_module
from labkit.compiler.cpu.maths import expand_maths
from labkit.compiler.cpu.privatize import privatize
from labkit.compiler.cpu.schedule import schedule
from labkit.compiler.cpu.target import Target
from labkit.compiler.ir.messages import Site
from labkit.compiler.ir.ops import Kernel, Note
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.ir.verifier import verify
from labkit.compiler.options import Options
from labkit.compiler.passes.bounds_checks import insert_bounds_checks
from labkit.compiler.passes.demote_atomics import demote_atomics
from labkit.compiler.passes.lower_access import lower_access
from labkit.compiler.passes.order_notes import note_loop_order
from labkit.compiler.passes.random import lower_random
from labkit.compiler.passes.simplify import simplify
from labkit.compiler.passes.split_tasks import split_tasks


def define(kernel: Kernel, options: Options) -> Kernel:
    """Give a kernel its full meaning, without optimizing it. The interpreter runs this."""
    return insert_bounds_checks(lower_random(kernel), debug=options.debug)


def cpu_stages(kernel: Kernel, options: Options, target: Target) -> Iterator[tuple[str, Kernel]]:
    """The name of each stage that runs, and the kernel after it."""
    on = options.uses
    stages: list[tuple[str, bool, Callable[[Kernel], Kernel]]] = [
        ("front end", True, lambda kernel: kernel),
        ("random numbers and bounds checks", True, partial(define, options=options)),
        ("simplified", on("simplify_before"), simplify),
        ("tasks", True, lambda kernel: note_loop_order(split_tasks(kernel))),
        ("atomics demoted", on("demote_atomics"), demote_atomics),
        ("threads and private copies", True, partial(privatize, options=options)),
        (
            "accesses lowered",
            True,
            partial(lower_access, share=on("lower_access"), simplify=on("simplify_after")),
        ),
        ("simplified again", on("simplify_after"), simplify),
        ("maths expanded", True, expand_maths),
        ("vectorized", True, partial(schedule, options=options, target=target)),
    ]
    for name, runs, stage in stages:
        if runs:
            kernel = stage(kernel)
            if os.environ.get("LABKIT_VERIFY_IR"):
                verify(kernel)
            yield name, kernel


@dataclass(frozen=True)
class CpuCode:
    """A compiled kernel, as the cache keeps it. `scratch` has the sizes of the buffers that passes added."""

    object_code: bytes
    sites: list[Site]
    scratch: list[int]
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class Recipe:
    """All that is needed to compile a kernel. It holds no field's memory."""

    kernel: Kernel
    options: Options
    target: Target

    def description(self) -> str:
        """Equal descriptions give equal code. Spans are part of that, because errors quote them."""
        spans = [op.span for op in self.kernel.body.walk()]
        numbers = {span: number for number, span in enumerate(dict.fromkeys(spans))}
        positions = [list(numbers), [numbers[span] for span in spans], self.kernel.notes]
        return "\n".join([print_ir(self.kernel), repr(positions), self.options.key(), repr(self.target)])

    def compile(self) -> CpuCode:
        *_, (_, kernel) = cpu_stages(self.kernel, self.options, self.target)
        text, sites = print_module(kernel, self.target)
        scratch = [buffer.nbytes for buffer in kernel.buffers[len(self.kernel.buffers) :]]
        return CpuCode(machine_code.object_code(text, self.target), sites, scratch, kernel.notes)

    def listings(self) -> dict[str, str]:
        """The code after each stage, by the stage's name."""
        stages = dict(cpu_stages(self.kernel, self.options, self.target))
        text, _ = print_module(stages["vectorized"], self.target)
        listings = {name: print_ir(kernel, lines=True) for name, kernel in stages.items()}
        return {**listings, "LLVM IR": text, "assembly": machine_code.assembly(text, self.target)}
