"""Report the CPU, its caches, the counters and the GPU."""

import argparse
from collections.abc import Callable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(given: argparse.Namespace) -> None:
    from labkit.compiler.cuda import nvrtc
    from labkit.profiling.counters import ncu
    from labkit.profiling.counters.geometry import machine_caches
    from labkit.profiling.machine import describe_machine
    from labkit.runtime import config, kernel_cache

    facts = describe_machine()
    machine = facts["machine"]
    _report("Versions", ", ".join(f"{name} {version}" for name, version in facts["versions"].items()))
    _report("System", f"{machine['system']}, {machine['memory_bytes'] / 2**30:.1f} GiB of memory")
    _report("CPU", f"{machine['cpu']}, {machine['cores']} cores")
    _probe("Vectors", _vectors)
    for level, cache in facts["caches"].items():
        size = f"{cache['bytes'] // 1024} KiB, {cache['ways']} ways, lines of {cache['line_bytes']} bytes"
        _report(f"{level} cache", size)
    _probe("Cache model", machine_caches)
    _probe("CPU counters", _cpu_counters)
    _probe("CPU kernel", _cpu_kernel)
    _probe("GPU", _gpu)
    _probe("NVRTC", nvrtc.version)
    _probe("GPU counters", lambda: f"through {ncu.require_ncu()}")
    _probe("Kernel cache", lambda: kernel_cache.folder(config.current()))


def _report(topic: str, found: object) -> None:
    print(f"{topic + ':':14}{found}", flush=True)


def _probe(topic: str, find: Callable[[], object]) -> None:
    """This command is for broken installations, so no failure hides the other lines."""
    try:
        found = find()
    except Exception as error:
        found = f"not available: {error}"
    _report(topic, found)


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
