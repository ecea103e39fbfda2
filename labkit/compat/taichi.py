"""Makes `taichi` and its submodules other names for labkit's. `labkit run` puts this folder on the path."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

import labkit


class _Aliases(MetaPathFinder, Loader):
    """Without this, Python would load a second copy of labkit's files under the other name."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name.startswith("taichi.") else None

    def exec_module(self, module: ModuleType) -> None:
        alias = module.__name__
        real = "labkit" + alias.removeprefix("taichi")
        parent, _, name = alias.rpartition(".")
        try:
            sys.modules[alias] = getattr(sys.modules[parent], name)
        except AttributeError as reason:
            try:
                sys.modules[alias] = importlib.import_module(real)
            except ModuleNotFoundError as error:
                if error.name != real:
                    raise
                raise ModuleNotFoundError(f"no module `{alias}` under labkit: {reason}", name=alias) from None
        # Python looks for no submodule of what is not a package.
        for loaded in [loaded for loaded in sys.modules if loaded.startswith(f"{real}.")]:
            sys.modules[alias + loaded.removeprefix(real)] = sys.modules[loaded]


sys.meta_path.insert(0, _Aliases())
sys.modules["taichi"] = labkit
