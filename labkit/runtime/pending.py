"""The launches that a `ti.fused` block has recorded and not run. Each use of a field looks here first."""

from collections.abc import Callable
from typing import Any

launches: list[Any] = []
run: Callable[[], None] = launches.clear
"""Runs them. `runtime/fusion/block.py` sets it, before it records any."""
