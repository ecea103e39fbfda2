"""Makes `taichi` and its submodules other names for labkit's, for good or for a while."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_STAND_IN = Path(__file__).parents[1] / "compat"
_NAMES = ("taichi", "meshtaichi_patcher")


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
        _add_submodules(alias, real)


def _add_submodules(alias: str, real: str) -> None:
    """Python looks for no submodule of what is not a package, so they must be there already."""
    module = sys.modules[alias]
    if hasattr(module, "__path__"):
        return
    for loaded in [loaded for loaded in sys.modules if loaded.startswith(f"{real}.")]:
        sys.modules[alias + loaded.removeprefix(real)] = sys.modules[loaded]
    for name, member in getattr(module, "__dict__", {}).items():
        if isinstance(member, ModuleType) and member.__name__.startswith("labkit."):
            sys.modules.setdefault(f"{alias}.{name}", member)


def child_environment() -> dict[str, str]:
    """The variables with which a new process imports labkit as `taichi`."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(_STAND_IN), os.environ.get("PYTHONPATH")]))}


def install() -> MetaPathFinder:
    sys.meta_path.insert(0, finder := _Aliases())
    sys.modules["taichi"] = importlib.import_module("labkit")
    return finder


@contextmanager
def standing_in() -> Iterator[None]:
    """Child processes get labkit too. Afterwards the name is as it was, and may be the real Taichi."""
    hidden, finder, variable = _take_modules(), install(), os.environ.get("PYTHONPATH")
    os.environ.update(child_environment())
    # `multiprocessing` hands this list to its children. Scripts expect their own folder first.
    sys.path.insert(1, stand_in := str(_STAND_IN))
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.path.remove(stand_in)
        os.environ.pop("PYTHONPATH", None)
        os.environ.update({} if variable is None else {"PYTHONPATH": variable})
        sys.meta_path.remove(finder)
        _take_modules()
        sys.modules.update(hidden)


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in _NAMES}
