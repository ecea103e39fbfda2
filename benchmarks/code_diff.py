"""Compare the LLVM and CUDA text that two commits generate for every workload and example.

    python benchmarks/code_diff.py OLD [NEW] [--only NAME ...] [--diff]

Without NEW, the working tree is compared. A move or a rename must change nothing. The exit status is 1
if any kernel differs.
"""

import argparse
import contextlib
import difflib
import io
import json
import os
import re
import runpy
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
# A move changes the files and lines that these name.
NOT_CODE = re.compile(r"^\s*(#line |//).*\n", re.MULTILINE)


def programs() -> dict[str, Path]:
    paths = [*ROOT.glob("benchmarks/*workloads/*.py"), *ROOT.glob("labkit/examples/[!_]*.py")]
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(paths)}


def collect(names: list[str], out: Path) -> None:
    """Run each program for one step or frame, and save the code of every kernel that it compiles."""
    import labkit as ti
    from labkit.compiler.cpu.llvm import machine_code
    from labkit.compiler.cuda import nvrtc
    from labkit.compiler.recipes import Recipe
    from labkit.gui.viewer import ClosedError
    from labkit.runtime import kernel_cache

    compile_recipe, assemble, texts, kernels = Recipe.compile, machine_code.object_code, {}, []

    def compile_and_keep(recipe: Recipe) -> object:
        with mock.patch.object(machine_code, "object_code", wraps=assemble) as assembler:
            code = compile_recipe(recipe)
        with mock.patch.object(nvrtc, "compile_cubin", side_effect=nvrtc.CudaUnavailableError("Not needed")):
            kernels.append(
                (recipe.kernel.name, assembler.call_args.args[0], NOT_CODE.sub("", recipe.cuda_c()))
            )
        return code

    Recipe.compile, kernel_cache.fetch = compile_and_keep, lambda *args: (args[-1](), False)
    for name in names:
        folder, stem = name.split("/")
        kernels.clear()
        ti.init()
        if folder == "examples":
            sys.argv = [stem]
            with contextlib.suppress(ClosedError):
                runpy.run_module(f"labkit.examples.{stem}", run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(programs()[name]))["build"](ti)[0]()
        seen: defaultdict[str, int] = defaultdict(int)
        for kernel, llvm, cuda in kernels:
            seen[kernel] += 1
            title = f"{name}: {kernel}" + f" #{seen[kernel]}" * (seen[kernel] > 1)
            texts |= {f"{title} (LLVM)": llvm, f"{title} (CUDA)": cuda}
    out.write_text(json.dumps(texts))


def generated(commit: str | None, names: list[str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as name:
        folder, source = Path(name), ROOT
        if commit:
            archive = subprocess.check_output(["git", "archive", commit, "labkit", "benchmarks"], cwd=ROOT)
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extractall(source := folder / "source", filter="data")
        settings = {"PYTHONPATH": str(source), "LABKIT_FRAMES": "1", "DISPLAY": ""}
        # Each commit collects with its own copy of this file, which knows where its modules are.
        known = [name for name in names if (source / programs()[name].relative_to(ROOT)).exists()]
        command = [sys.executable, source / "benchmarks/code_diff.py", "--collect", "texts.json", *known]
        done = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{commit or 'The working tree'} failed:\n{done.stderr}")
        return json.loads((folder / "texts.json").read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old", metavar="OLD")
    parser.add_argument("new", metavar="NEW", nargs="?")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="such as saxpy, examples or examples/mpm")
    parser.add_argument("--diff", action="store_true", help="print the lines that differ")
    given = parser.parse_args()
    names = [name for name in programs() if not given.only or {name, *name.split("/")} & set(given.only)]
    if not names:
        parser.error(f"no such program; there are {', '.join(programs())}")
    with ThreadPoolExecutor() as pool:
        old, new = pool.map(generated, (given.old, given.new), (names, names))
    titles = list(old | new)
    changed = [title for title in titles if old.get(title) != new.get(title)]
    for title in changed:
        before, after = (side.get(title, "").splitlines() for side in (old, new))
        print(f"{title}: {len(before)} lines, then {len(after)}")
        if given.diff:
            print(*difflib.unified_diff(before, after, "old", "new", lineterm=""), sep="\n")
    print(f"{len(changed)} of {len(titles)} texts differ, in {len(names)} programs")
    return bool(changed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--collect"]:
        collect(sys.argv[3:], Path(sys.argv[2]).resolve())
    else:
        sys.exit(main())
