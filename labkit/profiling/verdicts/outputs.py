"""`--outputs`: the names of the results that count."""

from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

from labkit.profiling.sandbox.reachability import Reached

_Value = TypeVar("_Value")


class UnknownOutputError(ValueError):
    """An output names no result."""


def parse_outputs(outputs: Iterable[str] | str) -> tuple[str, ...]:
    names = tuple(map(str.strip, outputs.split(","))) if isinstance(outputs, str) else tuple(outputs)
    if not all(isinstance(name, str) and name for name in names):
        raise UnknownOutputError('the outputs are names, as in outputs=["u", "total"]')
    return names


def check_outputs(outputs: Iterable[str], reached: Reached) -> None:
    """`reached` is the state after a step."""
    stored = [*reached.fields, *reached.arrays, *reached.device_arrays]
    for output in outputs:
        is_item = any(name and output.startswith(f"{name}[") for name in reached.values)
        if not is_item and not any(_is_part(name, output) for name in (*stored, *reached.values)):
            known = ", ".join(filter(None, stored)) or "none"
            raise UnknownOutputError(f"{output!r} is no result; the fields and arrays are: {known}")


def only(results: Mapping[str, _Value], outputs: Collection[str]) -> dict[str, _Value]:
    """The results that count. Without outputs, all do."""
    return {
        name: each
        for name, each in results.items()
        if not outputs or any(_is_part(name, output) for output in outputs)
    }


def _is_part(name: str, whole: str) -> bool:
    return name == whole or name.startswith((f"{whole}.", f"{whole}["))
