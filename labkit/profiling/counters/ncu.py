"""The GPU's own counters: Nsight Compute, on a replay of the step in another process."""

import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import psutil

from labkit.base.processes import kill_descendants
from labkit.compiler.cuda.c_text import identifier
from labkit.profiling.counters.counts import CountersUnavailableError, Counts, Origin
from labkit.profiling.counters.replay import Replay
from labkit.runtime import recorded_step
from labkit.runtime.progress import Progress

_OPERATIONS = ("ld", "st", "atom", "red")
METRICS = {
    "l1_misses": ["l1tex__t_sectors_lookup_miss.sum"],
    "l2_misses": ["lts__t_sectors_lookup_miss.sum"],
    "llc_misses": ["lts__t_sectors_lookup_miss.sum"],
    "dram_bytes": ["dram__bytes_read.sum", "dram__bytes_write.sum"],
    "requests": [f"l1tex__t_requests_pipe_lsu_mem_global_op_{op}.sum" for op in _OPERATIONS],
    "sectors": [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in _OPERATIONS],
}
"""Each column is the sum of its metrics."""

# With the whole process repeated for each pass, and no flushing, the second of two steps finds warm caches.
_OPTIONS = (
    *("--csv", "--print-units", "base", "--clock-control", "none", "--cache-control", "none"),
    *("--replay-mode", "application", "--kernel-name", "regex:_task[0-9]+$"),
)


def require_ncu() -> str:
    """Its path."""
    if path := shutil.which("ncu"):
        return path
    raise CountersUnavailableError("Nsight Compute's `ncu` is not on PATH")


def profile(replay: Replay, progress: Progress) -> Counts:
    metrics = ",".join(dict.fromkeys(metric for each in METRICS.values() for metric in each))
    command = [require_ncu(), *_OPTIONS, "--metrics", metrics, sys.executable, "-m", recorded_step.__name__]
    progress("Running the step under Nsight Compute", None)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "step")
        with path.open("wb") as file:
            replay.run(recorded_step.Recorder(file))
        output = _output_of([*command, str(path), "cuda", "2"])
    launches = replay.launches_by_name
    kernels = {identifier(name): name for name in launches}
    tasks = parse_report(output)
    tallies = {}
    for kernel, name in kernels.items():
        own = [
            values
            for function, values in tasks[len(tasks) // 2 :]
            if function.rpartition("_task")[0] == kernel
        ]
        tallies[Origin(name)] = {
            column: sum(values[metric] for values in own for metric in wanted)
            for column, wanted in METRICS.items()
            if all(metric in values for values in own for metric in wanted)
        }
    return Counts("hardware", "Nsight Compute on a replay of the step", launches, tallies)


def _output_of(command: list[str]) -> str:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with psutil.Popen(
        command, env=os.environ | {"LC_ALL": "C"}, text=True, errors="replace", **pipes
    ) as process:
        try:
            output: str = process.communicate()[0]
        except BaseException:
            kill_descendants(process.pid)
            process.kill()
            raise
    if "ERR_NVGPUCTRPERM" in output:
        raise CountersUnavailableError(
            "the driver lets only administrators read the GPU's counters (ERR_NVGPUCTRPERM);"
            " load it with NVreg_RestrictProfilingToAdminUsers=0"
        )
    if process.returncode or '"Metric Value"' not in output:
        raise CountersUnavailableError(f"`ncu` gave no counts: {' '.join(output.strip().splitlines()[-3:])}")
    return output


def parse_report(output: str) -> list[tuple[str, dict[str, int]]]:
    """The function and the known metrics of each launch, in order. Other lines may lie among the rows."""
    lines = output[output.index('"ID"') :].splitlines()
    launches: defaultdict[tuple[int, str], dict[str, int]] = defaultdict(dict)
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        if row["ID"].isdecimal() and row["Metric Value"] is not None:
            values = launches[int(row["ID"]), row["Kernel Name"]]
            # All these are whole numbers, so whatever stands between groups of three digits is a separator.
            if digits := re.sub(r"\D", "", re.sub(r"[.,]\d{1,2}$", "", row["Metric Value"])):
                values[row["Metric Name"]] = int(digits)
    return [(function, launches[number, function]) for number, function in sorted(launches)]
