"""Rerun a published result, and put it beside ours."""

import argparse
import sys
from pathlib import Path

from labkit import bench
from labkit.compiler.cuda.nvrtc import CudaUnavailableError
from labkit.lang.api import archs
from labkit.runtime import config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Prints a table, and writes it with a chart to FOLDER. The status is 1 if a check fails."
    parser.add_argument("name", metavar="NAME", choices=bench.NAMES, help=", ".join(bench.NAMES))
    parser.add_argument("--arch", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--small", action="store_true", help="a tiny problem, whose times mean little")
    parser.add_argument(
        "--out", metavar="FOLDER", type=Path, default=Path("labkit-bench"), help="default: %(default)s"
    )


def run(given: argparse.Namespace) -> None:
    try:
        backend = archs.choose_back_end(archs.Arch[given.arch], fallback=False)
    except CudaUnavailableError as error:
        sys.exit(f"labkit: {str(error).splitlines()[0]}")
    config.replace_current(config.Config(backend))  # Not `ti.init`, which would follow `TI_ARCH`.
    report = bench.run(given.name, small=given.small)
    print(report, end="\n\n", flush=True)
    try:
        print("Wrote", *report.save(given.out))
    except OSError as error:
        sys.exit(f"labkit: cannot write to {given.out}: {error}")
    if not report.passed:
        sys.exit("labkit: a check failed")
