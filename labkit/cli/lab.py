"""Copy the course and start JupyterLab."""

import argparse
import os
import shutil
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the course inside the package; a clone has it beside the package.
COURSE = _PACKAGE / "course" if (_PACKAGE / "course").is_dir() else _PACKAGE.parent / "notebooks"
_FIRST_NOTEBOOK = "00_start/1_first_experiment.ipynb"


def copy_course(folder: Path) -> list[Path]:
    """Copy the files of the course that `folder` lacks, and list them."""
    copied = []
    for source in sorted(COURSE.glob("*/**/*")):
        relative = source.relative_to(COURSE)
        target = folder / relative
        hidden = any(part.startswith((".", "__")) for part in relative.parts)
        if source.is_file() and not hidden and not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            copied.append(target)
    return copied


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Copies the course to FOLDER, without overwriting anything, and starts JupyterLab there."
    )
    parser.epilog = "Other options, written as --port=8890, go to JupyterLab."
    parser.add_argument("folder", metavar="FOLDER", nargs="?", type=Path, default=Path("labkit-course"))
    parser.set_defaults(passed_on=[])


def run(given: argparse.Namespace) -> None:
    folder = given.folder.resolve()
    try:
        copied = copy_course(folder)
    except OSError as error:
        sys.exit(f"labkit: cannot copy the course to {folder}: {error}")
    print(f"The course is in {folder} ({len(copied)} new files).", flush=True)
    options = list(given.passed_on)
    if folder / _FIRST_NOTEBOOK in copied and not any("default_url" in option for option in options):
        options.append(f"--LabApp.default_url=/lab/tree/{_FIRST_NOTEBOOK}")
    os.chdir(folder)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "jupyterlab", *options])
