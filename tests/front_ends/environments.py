"""Python environments with other versions of Jupyter, into which labkit is installed as a user would."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Colab's image of August 2026. Its front end is not public, so the classic Notebook stands in for it.
COLAB = [
    "anywidget==0.9.21",
    "cupy-cuda12x==14.0.1",
    "ipykernel==6.17.1",
    "ipython==7.34.0",
    "ipywidgets==7.7.1",
    "llvmlite==0.44.0",
    "notebook==6.5.7",
    "numba==0.61.2",
    "numpy==2.1.3",
    "nvidia-cuda-nvrtc-cu12==12.8.93",
    "pandas==2.2.3",
]


def git_url(folder):
    """Commits the working tree to a new repository, and gives its URL for pip."""
    for name in ("labkit", "notebooks", "docs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Add labkit"]):
        subprocess.run([*git, *words], check=True)
    return f"git+{folder.as_uri()}"


class Environment:
    """A virtual environment that cannot see the clone."""

    def __init__(self, folder, requirements):
        self.folder, self.python = folder, folder / "bin" / "python"
        self._uv("venv", "--python", os.environ.get("LABKIT_TEST_PYTHON", sys.executable), folder)
        self.add(*requirements)

    @property
    def environ(self):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return inherited | {"PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"}

    def add(self, *requirements):
        self._uv("pip", "install", "--python", self.python, *requirements)

    def versions(self):
        listed = json.loads(self._uv("pip", "list", "--python", self.python, "--format=json"))
        return {each["name"]: each["version"] for each in listed}

    def run(self, *arguments):
        return _output([self.python, *arguments], env=self.environ, cwd=self.folder)

    def _uv(self, *arguments):
        return _output([sys.executable, "-m", "uv", *arguments], cwd=self.folder.parent)


def _output(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
