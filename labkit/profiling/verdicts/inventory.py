"""All that a run can reach at one moment, by name, and how to read each as a result."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.lang.fields.component import placed_fields
from labkit.lang.fields.field import Field
from labkit.profiling.fields import name_fields, storages_of
from labkit.profiling.sandbox.reachability import Reached
from labkit.profiling.sandbox.snapshot import DeviceElements, Part, Tree
from labkit.profiling.verdicts.appending import ListOrders
from labkit.profiling.verdicts.large_fields import LargeField
from labkit.profiling.verdicts.pieces import Result
from labkit.profiling.verdicts.python_values import as_array, entries
from labkit.profiling.verdicts.scattered import active_bytes, values_of
from labkit.runtime.cuda.arrays import Array, DeviceArray, view_like
from labkit.runtime.storage.memory import Storage

# Up to this much in all, copies are quicker than compiling a kernel that reads each field in pieces.
_MOST_COPIED_BYTES = 32 << 20
_ALWAYS_COPIED_BYTES = 1 << 18


class Inventory:
    """The fields, arrays and Python values of a run, by name.

    `fields` includes those that the run `made` but no name leads to, and the `hidden` ones, which lie in
    trees among the `inputs` that `reach` did not find.
    """

    def __init__(self, reached: Reached, made: Iterable[Field] = (), inputs: Iterable[Part] = ()) -> None:
        self.fields = name_fields(reached.fields, made)
        self.hidden = _hidden_fields(inputs, set().union(*map(storages_of, self.fields.values())))
        self.fields |= self.hidden
        arrays: dict[str, Array] = {**reached.arrays, **reached.device_arrays}
        self.arrays = {name: each for name, each in arrays.items() if _holds_numbers(each.dtype)}
        self.values = reached.values

    def read(self, names: Collection[str], orders: ListOrders | None = None) -> dict[str, Result]:
        """Returns the named results that exist. Arrays and large fields are views, and not copies."""
        fields = {name: field for name, field in self.fields.items() if name in names}
        sizes = {name: active_bytes(field) for name, field in fields.items()}
        most = _ALWAYS_COPIED_BYTES if sum(sizes.values()) > _MOST_COPIED_BYTES else _MOST_COPIED_BYTES
        results: dict[str, Result] = {}
        for name, field in fields.items():
            is_list = any(each.placement.list_axis is not None for each in field.scalar_fields())
            is_large = sizes[name] > most and field.shape and not is_list
            results[name] = LargeField(field) if is_large else values_of(field, orders)
        results |= {name: _components(_on_host(it)) for name, it in self.arrays.items() if name in names}
        for name, value in self.values.items():
            if name in names:
                found = (pair for pair in entries(name, value) if pair[0] in names and pair[0] not in results)
                results |= {at: _components(as_array(entry)) for at, entry in found}
        return results


def _hidden_fields(inputs: Iterable[Part], found: set[Storage]) -> dict[str, Field]:
    """The fields in input trees that no name leads to, numbered alike in every run."""
    trees = (part.owner for part in inputs if isinstance(part, Tree))
    numbers = {tree: number for number, tree in enumerate(trees, 1) if tree.alive and tree not in found}
    scalars = [each for each in list(placed_fields.values() if numbers else ()) if not each.is_open]
    return {
        f"outer field {number}.{at}": scalar
        for tree, number in numbers.items()
        for at, scalar in enumerate(each for each in scalars if tree in storages_of(each))
    }


def _holds_numbers(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or (dtype.names is not None and not dtype.hasobject)


def _on_host(array: Array) -> NDArray[Any]:
    return view_like(array, DeviceElements(array).read()) if isinstance(array, DeviceArray) else array


def _components(array: NDArray[Any]) -> NDArray[Any]:
    """Adds a last axis for the component, as a field has. A complex number has two components."""
    if array.dtype.names:
        from numpy.lib.recfunctions import structured_to_unstructured

        return structured_to_unstructured(np.asarray(array))
    array = np.asarray(array)[..., None]
    return array.view(array.real.dtype) if array.dtype.kind == "c" else array
