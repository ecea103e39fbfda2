"""Writes small notebooks for the tests."""

import json

START = "def double(x): return x"
SOLUTION = "def double(x): return x + x"
CHECK = """
from labkit.exercises import check
@check
def check_double(test):
    x = test.rng.random()
    test.equal("double", double(x), 2 * x)
"""


def cell(source, tag=None, kind="code"):
    return {"cell_type": kind, "metadata": {"tags": [tag] if tag else []}, "source": source}


def exercise(name, start=START, solution=SOLUTION):
    return [cell(start, f"exercise:{name}"), cell(CHECK, f"check:{name}"), cell(solution, f"solution:{name}")]


def write(path, *cells):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}))
    return path
