"""The variables, such as `TI_DEBUG`, that stand for options of `ti.init`."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

from labkit.base.scalars import f32, f64, i32, i64

Parameters = ParamSpec("Parameters")
Reader = tuple[Callable[[str], Any], str]
"""A function from a variable's text to the option's value, and what the text must be."""


def one_of(values: Mapping[str, Any]) -> Reader:
    return (lambda text: values[text.lower()]), f"one of {', '.join(values)}"


_SWITCH = one_of({"0": False, "1": True, "false": False, "true": True})
_READERS: dict[str, Reader] = {
    "default_fp": one_of({"32": f32, "64": f64}),
    "default_ip": one_of({"32": i32, "64": i64}),
    "cpu_max_num_threads": (int, "an integer"),
    "random_seed": (int, "an integer"),
    "device_memory_GB": (float, "a number"),
    "offline_cache_file_path": (str, "a path"),
}


def option(name: str, reader: Reader) -> Any:
    """The value that the environment gives an option, or None."""
    variable, (read, expected) = f"TI_{name.upper()}", reader
    text = os.environ.get(variable, "").strip()
    try:
        return read(text) if text else None
    except (KeyError, ValueError):
        raise ValueError(f"`{variable}` must be {expected}, not {text!r}") from None


def with_defaults(init: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Decorate `init`, so that the environment gives the options that a call leaves out."""
    signature = inspect.signature(init)
    switches = [name for name, each in signature.parameters.items() if isinstance(each.default, bool)]
    readers = dict.fromkeys(switches, _SWITCH) | _READERS

    @functools.wraps(init)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        bound = signature.bind(*args, **kwargs)
        for name, reader in readers.items():
            if bound.arguments.get(name) is None and (value := option(name, reader)) is not None:
                bound.arguments[name] = value
        init(*bound.args, **bound.kwargs)

    return call
