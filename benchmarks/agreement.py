"""Runs the programs in tests/lang/programs on Taichi, and lists the steps that do not do as stated.

The tests hold labkit to the same outcomes. From the repository's root: `python -m benchmarks.agreement`.
"""

import multiprocessing
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

from tests.lang import transcripts


def disagreements(program: transcripts.Program) -> list[str]:
    import taichi as ti

    warnings.simplefilter("ignore")
    ti.init(ti.cpu, cpu_max_num_threads=1, fast_math=False, offline_cache=False, log_level=ti.ERROR)
    # Some of the steps that differ on purpose crash Taichi.
    program = program._replace(steps=[step for step in program.steps if not step.on_purpose])
    return [
        f"{program.path.name}:{step.statement.lineno}: Taichi gives {outcome.text!r}, not {step.expected!r}"
        for step, outcome in zip(program.steps, transcripts.run(program, ti), strict=True)
        if not outcome.matches(step.expected)
    ]


def main() -> int:
    programs = list(transcripts.programs())
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["taichi"])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        found = [line for lines in pool.map(disagreements, programs) for line in lines]
    steps = [step for program in programs for step in program.steps if step.expected or step.on_purpose]
    on_purpose = sum(step.on_purpose for step in steps)
    print(*found, sep="\n")
    print(f"{len(steps)} stated outcomes: {on_purpose} differ on purpose, and {len(found)} others differ")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
