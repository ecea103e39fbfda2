"""Runs a script in this process as `labkit run` would in a new one, and puts the process back afterwards."""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from types import ModuleType

from labkit.base.taichi_alias import standing_in
from labkit.gui.viewer import ClosedError
from labkit.profiling.sandbox.reachability import is_users_module
from labkit.runtime import config, workspace


class Script:
    """Its `modules` are the user's that lie in its folder. Each `Script` imports them anew."""

    def __init__(self, path: Path, arguments: Sequence[str]) -> None:
        self.path, self._argv = path.absolute(), [str(path), *arguments]
        self.main = ModuleType("__main__")
        self.main.__file__ = str(self.path)
        self._folder, self._working_folder = path.resolve().parent, os.getcwd()
        self._search_path = [str(self._folder), *sys.path]
        self._modules = {"__main__": self.main}

    def run(self) -> None:
        """Call it inside `entered`."""
        importlib.invalidate_caches()
        code = compile(self.path.read_bytes(), str(self.path), "exec", dont_inherit=True)
        exec(code, vars(self.main))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Gives the process the script's arguments, search path and modules, with labkit as `taichi`."""
        argv, search_path, hidden = sys.argv, sys.path, self._take_modules()
        sys.argv, sys.path = self._argv, self._search_path
        sys.modules.update(self._modules)
        try:
            with standing_in(), chdir(self._working_folder):
                yield
        finally:
            self._modules = self._take_modules()
            sys.argv, sys.path = argv, search_path
            sys.modules.update(hidden)

    def _take_modules(self) -> dict[str, ModuleType]:
        names = [name for name, module in list(sys.modules.items()) if self._is_own(name, module)]
        return {name: sys.modules.pop(name) for name in names}

    def _is_own(self, name: str, module: object) -> bool:
        spec = getattr(module, "__dict__", {}).get("__spec__")
        places = [spec.origin] if spec and spec.origin else getattr(spec, "submodule_search_locations", None)
        inside = f"{self._folder}{os.sep}"
        return name == "__main__" or (
            is_users_module(name) and any(each.startswith(inside) for each in places or ())
        )


@contextmanager
def own_settings() -> Iterator[None]:
    """A script starts from the default settings, and cannot clear the trees and gradients of a notebook."""
    before, outer = config.current(), workspace.current()
    config.replace_current(config.Config())  # Not `using`, which would hide `ti.init` from other threads.
    try:
        with workspace.using(
            sparse_trees=outer.sparse_trees.subset(lambda _: False),
            gradients=outer.gradients.subset(lambda _: False),
        ):
            yield
    finally:
        config.replace_current(before)


def run_script(path: Path, arguments: Sequence[str]) -> None:
    """Runs a script to its end. Closing its window and exiting with status 0 are no errors."""
    script = Script(path, arguments)
    with own_settings(), script.entered(), suppress(ClosedError):
        try:
            script.run()
        except SystemExit as ending:
            if ending.code:
                raise
