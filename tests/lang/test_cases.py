"""Whole programs on which a crash or a hang is the failure, so each runs in a process of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = sorted(Path(__file__).with_name("cases").glob("*.py"))


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_case_exits_cleanly(case):
    done = subprocess.run([sys.executable, case], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_import_loads_no_heavy_library():
    heavy = "{'pandas', 'matplotlib', 'numba', 'IPython'}"
    script = (
        f"import sys, labkit; sys.exit(str({heavy} & set(sys.modules)) if {heavy} & set(sys.modules) else 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
