"""Python's own values as results: the numbers, text and containers that a step returns or keeps."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from labkit.profiling.sandbox.reachability import is_atom, item_name
from labkit.profiling.sandbox.snapshot import are_identical

_MOST_NAMED_ITEMS = 256


def changed_names(before: Mapping[str, Any], after: Mapping[str, Any]) -> set[str]:
    """The names whose values differ between two `Reached.values`, with the changed items of containers."""
    changed = set()
    for name, value in after.items():
        if name not in before or not _is_same(before[name], value):
            old = dict(entries(name, before[name])) if name in before else {}
            new = (at for at, item in entries(name, value) if at not in old or not _is_same(old[at], item))
            changed |= {name, *new}
    return changed


def entries(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What is compared of a value, by name. A container of several kinds is its length and its items.

    Fields, arrays and containers inside it have names of their own.
    """
    if isinstance(value, pd.DataFrame | pd.Series):
        columns = pd.DataFrame(value).select_dtypes(["number", "bool"])
        yield name, len(value)
        yield from ((f"{name}[{key!r}]", column.to_numpy(na_value=np.nan)) for key, column in columns.items())
    elif isinstance(value, frozenset):
        yield name, sorted(each for each in value if isinstance(each, numbers.Real))
    elif not isinstance(value, list | tuple | dict) or (isinstance(value, list) and _are_numbers(value)):
        yield name, value
    elif len(value) > _MOST_NAMED_ITEMS:
        items = value.values() if isinstance(value, dict) else value
        yield name, [len(value), *(each for each in items if isinstance(each, numbers.Number))]
    else:
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        yield name, len(value)
        yield from ((item_name(name, key, at), it) for at, (key, it) in enumerate(pairs) if is_atom(it))


def as_array(entry: Any) -> NDArray[Any]:
    """Converts an entry for comparison. Digits in text are left out, as rounding may change them."""
    if isinstance(entry, str):
        entry = "".join(each for each in entry if not each.isdigit() and each not in "+-.")
    array = np.array(entry)
    return array if array.dtype.kind in "biufc" else array.astype(object)


def _are_numbers(items: list[Any]) -> bool:
    return all(issubclass(kind, numbers.Number) for kind in set(map(type, items)))


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, np.ndarray | frozenset):
        return np.array_equal(a, b)  # type: ignore[arg-type]
    if isinstance(a, dict):
        return are_identical(a, b) and are_identical(a.values(), b.values())
    if isinstance(a, list | tuple):
        return are_identical(a, b)
    return isinstance(a, int | str) and a == b
