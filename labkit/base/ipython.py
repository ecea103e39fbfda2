"""Finds the notebook's shell without importing IPython, which the core must do without."""

import sys
from typing import Any


def running_shell() -> Any:
    """None outside IPython."""
    module = sys.modules.get("IPython")
    return module and module.get_ipython()
