"""Copy the course and start JupyterLab."""

import argparse
import os
import sys
from importlib.metadata import distributions
from pathlib import Path

from labkit.cli.handover import hand_over_to_python

_FIRST_NOTEBOOK = "00_start/1_first_experiment.ipynb"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Copies the course to FOLDER, without overwriting anything, and starts JupyterLab there."
    )
    parser.epilog = "Other options, written as --port=8890, go to JupyterLab."
    parser.add_argument("folder", metavar="FOLDER", nargs="?", type=Path, default=Path("labkit-course"))
    parser.add_argument("--solutions", action="store_true", help="also copy the lessons with their solutions")
    parser.add_argument(
        "--course", metavar="FOLDER", type=Path, help="your own lessons, in place of labkit's"
    )
    parser.set_defaults(passed_on=[])


def run(given: argparse.Namespace) -> None:
    from labkit.exercises.handout import COURSE, copy_course
    from labkit.exercises.lessons import LessonError

    folder = given.folder.resolve()
    try:
        copied = copy_course(folder, given.course or COURSE, solutions=given.solutions)
    except (OSError, LessonError) as error:
        sys.exit(f"labkit: cannot copy the course to {folder}: {error}")
    print(f"The course is in {folder} ({len(copied)} new files).", flush=True)
    if any(each.version.startswith("7.") for each in distributions(name="ipywidgets")):
        # The dependencies admit that version for Colab's sake.
        sys.exit(
            "labkit: JupyterLab cannot show the widgets of ipywidgets 7; run `pip install -U ipywidgets`"
        )
    options = list(given.passed_on)
    if folder / _FIRST_NOTEBOOK in copied and not any("default_url" in option for option in options):
        options.append(f"--LabApp.default_url=/lab/tree/{_FIRST_NOTEBOOK}")
    os.chdir(folder)
    hand_over_to_python(["-P", "-m", "jupyterlab", *options], {})
