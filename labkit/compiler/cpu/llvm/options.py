"""The passes of LLVM's code generator that are switched off, because they cost more than they gain."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

# Each option has its value and LLVM's default.
_Options = dict[str, tuple[str, str]]
_DISABLED = "true", "false"

# Strength reduction takes a sixth of LLVM's time, and our loops gain nothing.
# Merging the equal ends of two blocks only saves space, and a profile could not tell their lines.
_ALWAYS: _Options = {"disable-lsr": _DISABLED, "enable-tail-merge": ("false", "true")}

# Each arm of a long chain has constants. Hoisted out of the loop, all are live in all of its blocks.
_MANY_ARMS = 64
_FOR_MANY_ARMS: _Options = {"disable-machine-licm": _DISABLED}

# These are quadratic in the blocks of a function. The largest of the applications has under 2000.
_MANY_BLOCKS = 3000
_FOR_MANY_BLOCKS: _Options = {
    **_FOR_MANY_ARMS,
    "grow-region-complexity-budget": ("100", "10000"),
    "disable-block-placement": _DISABLED,
    "disable-branch-fold": _DISABLED,
    "disable-machine-sink": _DISABLED,
    "join-liveintervals": ("false", "true"),
}


def _chosen_for(text: str) -> _Options:
    blocks = max(function.count(":\n") for function in text.split("\ndefine "))
    if blocks > _MANY_BLOCKS:
        return _ALWAYS | _FOR_MANY_BLOCKS
    jumps = Counter(re.findall(r"br label %after\d+", text) if blocks > _MANY_ARMS * 2 else ())
    return _ALWAYS | _FOR_MANY_ARMS if max(jumps.values(), default=0) > _MANY_ARMS else _ALWAYS


@contextmanager
def options_for(text: str) -> Iterator[None]:
    """Set the options for a module while it is compiled. They are global, and Numba shares them."""
    options = _chosen_for(text)
    try:
        for name, (value, _) in options.items():
            llvm.set_option("labkit", f"-{name}={value}")
        yield
    finally:
        for name, (_, default) in options.items():
            llvm.set_option("labkit", f"-{name}={default}")
