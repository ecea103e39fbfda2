"""The language: fields, matrices, kernels, and the front end that turns Python into IR."""

import sys
from types import ModuleType

_TAICHI_MODULES = ("exception", "field", "impl", "kernel_impl", "matrix", "misc", "ops", "snode", "struct")


def __getattr__(name: str) -> ModuleType:
    """Programs name some classes by their module in Taichi, as in `ti.lang.matrix.MatrixField`."""
    if name in _TAICHI_MODULES:
        return sys.modules["labkit"]
    raise AttributeError(f"`ti.lang` has no module `{name}`; the public names are in `ti` itself")
