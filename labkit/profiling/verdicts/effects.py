"""What one step did to each result, by name."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from labkit.base.scalars import Number
from labkit.profiling.fields import storages_of
from labkit.profiling.sandbox.first_accesses import FirstAccesses
from labkit.profiling.sandbox.snapshot import Snapshot, Tree, part_for
from labkit.profiling.verdicts.inventory import Inventory
from labkit.profiling.verdicts.python_values import changed_names, entries
from labkit.runtime.cuda.arrays import DeviceArray
from labkit.runtime.program import Program

RETURNED = "the step's value"
KERNEL_VALUE = "the value of "


def kernel_values(returns: Iterable[tuple[str, Sequence[Number]]]) -> dict[str, list[Number]]:
    """Names what some launches returned. Runs that call a kernel more or less often get different names."""
    calls = defaultdict[tuple[str, int], list[Sequence[Number]]](list)
    for kernel, values in returns:
        calls[kernel, len(values)].append(values)
    named = {}
    for (kernel, count), rows in calls.items():
        for at, column in enumerate(zip(*rows, strict=True)):
            name = f"{KERNEL_VALUE}{kernel}()" + f"[{at}]" * (count > 1)
            named[name + f" in {len(rows)} calls" * (len(rows) > 1)] = list(column)
    return named


class Effects(NamedTuple):
    """The names of the results that a step affected."""

    changed: set[str]
    """The step changed or returned them."""
    computed: set[str]
    """Its kernels may have produced them, though perhaps with the values that they had."""
    updated: set[str]
    """It read them before it wrote them."""
    python_values: set[str]
    """The changed ones that are neither fields nor arrays."""
    new_in_python: set[str]
    """Those, and the arrays that the step made."""


def effects_between(
    before: Inventory,
    after: Inventory,
    changed: Snapshot,
    accesses: FirstAccesses,
    programs: Collection[Program],
) -> Effects:
    """Compares the states before and after a step. `changed` has the parts that it changed in place."""
    stored: dict[str, Any] = {**after.fields, **after.arrays}
    earlier: dict[str, Any] = {**before.fields, **before.arrays}
    rebound = {name for name, each in stored.items() if _owner(each) is not _owner(earlier.get(name))}
    trees, keys = {part.owner for part in changed if isinstance(part, Tree)}, {part.key for part in changed}
    fields = {name for name, each in after.fields.items() if storages_of(each) & trees}
    arrays = {name for name, each in after.arrays.items() if part_for(each).key in keys}

    values = changed_names(before.values, after.values) | (earlier.keys() & after.values.keys())
    owners = {id(part.owner) for part in changed}
    tables = ((name, value) for name, value in after.values.items() if id(value) in owners)
    values |= {name for table in tables for name, _ in entries(*table)}

    gives_values = any(program.kernel.results for program in programs)
    written = {name for name, each in stored.items() if accesses.writes(each)}
    given = {name for name in values if gives_values or name.startswith(RETURNED)}
    return Effects(
        changed=fields | arrays | rebound | values,
        computed=written | arrays | rebound | given,
        updated={name for name, each in earlier.items() if accesses.updates(each)},
        python_values=values,
        new_in_python=values | (rebound & after.arrays.keys()),
    )


def _owner(stored: object) -> object:
    """The object to test for identity, since a `DeviceArray` is made anew at each visit."""
    return stored.owner if isinstance(stored, DeviceArray) else stored
