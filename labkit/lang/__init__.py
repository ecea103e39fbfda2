"""The language: fields, matrices, kernels, and the front end that turns Python into IR."""

import importlib.util
import sys
from typing import Any


def __getattr__(name: str) -> Any:
    """As in Taichi, `ti.lang` has the public names of `ti`. `api.inner_names` adds Taichi's inner modules."""
    if name.startswith("_") or importlib.util.find_spec(f"{__name__}.{name}"):  # An import is looking.
        raise AttributeError(f"`ti.lang` has no attribute `{name}`")
    return getattr(sys.modules["labkit"], name)
