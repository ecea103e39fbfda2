"""What one run of the step used and left behind."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.compiler.ir import ops
from labkit.compiler.passes.patches.order import slot_table
from labkit.lang.fields.arranging import Arrangement
from labkit.lang.fields.field import Field
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.struct import Struct, members_of
from labkit.profiling.activity import describe_activity
from labkit.profiling.appending import ListOrders
from labkit.profiling.fields import name_fields, storages_of
from labkit.profiling.knobs import Traits
from labkit.profiling.pages import layout_of, occupied_bytes
from labkit.profiling.reach import Reached
from labkit.profiling.scattered import values_of
from labkit.profiling.snapshot import DeviceElements, Snapshot, Tree
from labkit.runtime.cuda.arrays import view_like
from labkit.runtime.memory import Storage
from labkit.runtime.program import Program


class Outcome:
    """`fields` are those that the run made or the step used, and `shapes` says how large the problem is.

    `result` holds copies of the run's own fields, of whatever else the step changed, and of its `value`.
    """

    def __init__(
        self,
        reached: Reached,
        created: Sequence[Arrangement],
        programs: Collection[Program],
        changed: Snapshot,
        value: object,
        list_orders: ListOrders,
    ) -> None:
        own = [field for each in created for field in each.fields]
        kinds = [scalar.quant for field in own for scalar in field.scalar_fields()]
        self.has_bits_to_lose = any(kind and kind.bits > 1 for kind in kinds)
        written = {part.owner for part in changed if isinstance(part, Tree)}
        used = written.union(*(program.storages() for program in programs))
        self.storages = used.union(*map(storages_of, own))
        alive = [storage for storage in self.storages if storage.alive]
        self.memory_bytes = sum(map(occupied_bytes, alive))
        self.activity = {
            node: activity
            for storage in alive
            if (layout := layout_of(storage))
            for node, activity in describe_activity(storage, layout).items()
        }
        self.fields = _within(name_fields(reached.fields, own), self.storages)
        self.shapes = {name: array.shape for name, array in (reached.arrays | reached.device_arrays).items()}
        self.shapes |= {name: field.shape for name, field in self.fields.items()}

        compared = _within(self.fields, written.union(*map(storages_of, own)))
        changed_ids = {id(part.owner) for part in changed}
        arrays = {name: array.copy() for name, array in reached.arrays.items() if id(array) in changed_ids}
        changed_keys = {part.key for part in changed}
        for name, on_device in reached.device_arrays.items():
            if (part := DeviceElements(on_device)).key in changed_keys:
                arrays[name] = view_like(on_device, part.read())
        self.result = {name: values_of(field, list_orders) for name, field in compared.items()}
        self.result |= {name: a for name, a in (arrays | returned(value)).items() if a.dtype.kind in "biuf"}

        declared = set().union(*(storages_of(field) for each in created for field in each.declared))
        loops = [op for each in programs for op in each.kernel.body.walk() if isinstance(op, ops.Parallel)]
        self.traits = Traits(
            # Python's reads go unseen, so a step without kernels may use any field.
            declared_fields=bool(declared & used if programs else declared),
            kernels=bool(programs),
            parallel_loops=bool(loops),
            struct_fors=any(loop.follows or slot_table(loop) for loop in loops),
            hints=any(loop.caching.block_local or loop.caching.mesh_local for loop in loops),
        )


def _within(fields: dict[str, Field], storages: set[Storage]) -> dict[str, Field]:
    return {name: field for name, field in fields.items() if storages_of(field) & storages}


def returned(value: object) -> dict[str, NDArray[Any]]:
    value = tuple(members_of(value).values()) if isinstance(value, Struct) else value
    if isinstance(value, tuple):
        return {f"{key} {at}": got for at, item in enumerate(value) for key, got in returned(item).items()}
    value = value.to_numpy() if isinstance(value, Matrix) else value
    return (
        {"the step's value": np.array(value)}
        if isinstance(value, int | float | np.generic | np.ndarray)
        else {}
    )
