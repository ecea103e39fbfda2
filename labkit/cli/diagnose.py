"""Report the CPU, its caches, the counters and the GPU."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

_MOST_SECONDS = 7 * 60
_REPORT = Path("labkit-gpu-report.txt")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        action="store_true",
        help="check each feature on the GPU against the CPU, time some workloads, and write a report;"
        " it takes under 8 minutes, and the status is 1 if anything fails",
    )
    parser.add_argument("--report", metavar="FILE", type=Path, help=f"with --gpu; default: {_REPORT}")


def run(given: argparse.Namespace) -> None:
    if given.gpu:
        _diagnose_gpu(given.report or _REPORT)
        return
    if given.report:
        sys.exit("labkit: --report needs --gpu")
    for line in _facts(opens_gpu=True):
        print(line, flush=True)


def _diagnose_gpu(path: Path) -> None:
    from labkit.diagnosis.report import Report
    from labkit.diagnosis.steps import Sizes, steps
    from labkit.diagnosis.supervisor import run_steps

    def save() -> None:
        try:
            path.write_text(report.text(), encoding="utf-8")
        except OSError as error:
            sys.exit(f"labkit: cannot write {path}: {error.strerror}; choose another file with --report")

    facts, planned = list(_facts(opens_gpu=False)), steps(Sizes())
    report = Report(facts, planned)
    save()  # And after each step, in case the machine goes down.
    print(*facts, sep="\n", flush=True)
    try:
        with closing(run_steps(planned, _MOST_SECONDS)) as outcomes:
            for position, outcome in enumerate(outcomes):
                report.outcomes.append(outcome)
                save()
                if outcome.status != "not run":
                    print(report.row(position), flush=True)
    except KeyboardInterrupt:
        print("\nInterrupted.")
    print(f"\n{report.tally()}. The report is in {path}")
    if not report.passed:
        sys.exit(1)


def _facts(*, opens_gpu: bool) -> Iterator[str]:
    from labkit.compiler.cuda import nvrtc
    from labkit.profiling.counters import ncu
    from labkit.profiling.counters.geometry import machine_caches
    from labkit.profiling.machine import describe_machine
    from labkit.runtime import config, kernel_cache

    facts = describe_machine()
    machine = facts["machine"]
    yield _line("Versions", ", ".join(f"{name} {version}" for name, version in facts["versions"].items()))
    yield _line("System", f"{machine['system']}, {machine['memory_bytes'] / 2**30:.1f} GiB of memory")
    yield _line("CPU", f"{machine['cpu']}, {machine['cores']} cores")
    yield _probe("Vectors", _vectors)
    for level, cache in facts["caches"].items():
        size = f"{cache['bytes'] // 1024} KiB, {cache['ways']} ways, lines of {cache['line_bytes']} bytes"
        yield _line(f"{level} cache", size)
    yield _probe("Cache model", machine_caches)
    yield _probe("CPU counters", _cpu_counters)
    yield _probe("CPU kernel", _cpu_kernel)
    if opens_gpu:
        yield _probe("GPU", _gpu)
    yield _probe("NVRTC", nvrtc.version)
    yield _probe("GPU counters", lambda: f"through {ncu.require_ncu()}")
    yield _probe("Kernel cache", lambda: kernel_cache.folder(config.current()))


def _line(topic: str, found: object) -> str:
    return f"{topic + ':':14}{found}"


def _probe(topic: str, find: Callable[[], object]) -> str:
    """This command is for broken installations, so no failure hides the other lines."""
    try:
        found = find()
    except Exception as error:
        found = f"not available: {error}"
    return _line(topic, found)


def _vectors() -> str:
    from labkit.compiler.schedule.cpu_target import host

    return f"{8 * host().vector_bytes} bits"


def _cpu_counters() -> str:
    from labkit.profiling.counters import perf_event

    perf_event.require_counters()
    return "hardware counters can be read"


def _cpu_kernel() -> str:
    import labkit as ti

    def total() -> int:
        result = 0
        for i in range(1000):
            result += i
        return result

    if (result := ti.kernel(total)()) != sum(range(1000)):
        raise ArithmeticError(f"a test kernel gave {result}")
    return "compiles and runs"


def _gpu() -> str:
    from labkit.runtime.cuda import stream

    device = stream.current().device
    return f"{device.name}, sm_{device.target.architecture}, {device.target.multiprocessors} multiprocessors"
