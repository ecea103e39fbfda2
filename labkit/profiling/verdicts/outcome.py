"""What one run of the step used and left behind."""

from collections.abc import Collection, Sequence

import numpy as np

from labkit.compiler.ir import ops
from labkit.compiler.passes.patches.order import slot_table
from labkit.lang.fields.arranging import Arrangement
from labkit.lang.fields.field import Field
from labkit.lang.values.matrix import Matrix
from labkit.lang.values.struct import Struct, members_of
from labkit.profiling.fields import storages_of
from labkit.profiling.knobs import Traits
from labkit.profiling.results.activity import describe_activity
from labkit.profiling.sandbox.chunks import Copy
from labkit.profiling.sandbox.first_accesses import FirstAccesses
from labkit.profiling.sandbox.isolation import Guard
from labkit.profiling.sandbox.pages import layout_of, occupied_bytes
from labkit.profiling.sandbox.reachability import Reached
from labkit.profiling.sandbox.snapshot import Snapshot, Tree
from labkit.profiling.verdicts.comparison import Size
from labkit.profiling.verdicts.dataflow import Dataflow
from labkit.profiling.verdicts.effects import effects_between
from labkit.profiling.verdicts.inventory import Inventory
from labkit.profiling.verdicts.large_fields import LargeField
from labkit.profiling.verdicts.pieces import Result
from labkit.runtime.cuda.arrays import Array
from labkit.runtime.program import Program
from labkit.runtime.storage.memory import Storage

_LEAST_BYTES_WORTH_A_VIEW = 8 << 20


class Outcome:
    """The results of one run of the step, and what it used.

    `fields` are those that the run made or the step used, and `shapes` says how large the problem is.
    `made` names the run's own fields, in the order of their declarations.
    """

    def __init__(
        self,
        before: Inventory,
        after: Inventory,
        sized: Collection[Array],
        created: Sequence[Arrangement],
        programs: Collection[Program],
        changed: Snapshot,
        accesses: FirstAccesses,
        guard: Guard,
    ) -> None:
        """`sized` are the arrays that the step can reach."""
        self._after, self._guard = after, guard
        own = [field for each in created for field in each.fields]
        self._own_trees = set().union(*map(storages_of, own))
        kinds = [scalar.quant for field in own for scalar in field.scalar_fields()]
        self.has_bits_to_lose = any(kind and kind.bits > 1 for kind in kinds)
        written = {part.owner for part in changed if isinstance(part, Tree)}
        used = written.union(*(program.storages() for program in programs))
        self.storages = used | self._own_trees
        alive = [storage for storage in self.storages if storage.alive]
        self.memory_bytes = sum(map(occupied_bytes, alive))
        self.activity = {
            node: activity
            for storage in alive
            if (layout := layout_of(storage))
            for node, activity in describe_activity(storage, layout).items()
        }
        self.fields = {
            name: field
            for name, field in _within(after.fields, self.storages).items()
            if name not in after.hidden
        }
        self.shapes = _shapes(self.fields, before, after, sized)
        names = {id(field.scalar_fields()[0]): name for name, field in reversed(self.fields.items())}
        firsts = (id(field.scalar_fields()[0]) for field in own)
        self.made = list(dict.fromkeys(names[each] for each in firsts if each in names))
        self.effects = effects_between(before, after, changed, accesses, programs)
        self.dataflow = Dataflow(programs, after)
        self.is_all_f64 = _is_all_f64(programs)

        declared = set().union(*(storages_of(it) for each in created for it in (*each.declared, *each.moved)))
        loops = [op for each in programs for op in each.kernel.body.walk() if isinstance(op, ops.Parallel)]
        self.traits = Traits(
            fields=bool(used if programs else after.fields),
            # Python's reads go unseen, so a step without kernels may use any field.
            declared_fields=bool(declared & used if programs else declared),
            kernels=bool(programs),
            parallel_loops=bool(loops),
            struct_fors=any(loop.follows or slot_table(loop) for loop in loops),
            hints=any(it.caching.block_local or it.caching.mesh_local or it.caching.bls for it in loops),
            resizable_blocks=not all(loop.block_threads for loop in loops),
        )

    def results(self, also: Collection[str] = (), *, as_copies: bool = False) -> dict[str, Result]:
        """Reads the run's own fields, what the step changed or computed, and the names in `also`.

        With `as_copies`, later runs cannot change what it returns.
        """
        names = {*_within(self.fields, self._own_trees), *self.effects.changed, *self.effects.computed, *also}
        results = self._after.read(names, self._guard.list_orders)
        return {name: self._copied(name, each) for name, each in results.items()} if as_copies else results

    def release(self) -> None:
        """Let go of the fields and arrays."""
        self._after, self._own_trees, self.storages, self.fields = Inventory(Reached()), set(), set(), {}

    def _copied(self, name: str, result: Result) -> Result:
        if isinstance(result, LargeField) and not storages_of(self._after.fields[name]) <= self._own_trees:
            return result.whole() if result.is_mostly_empty else Copy(result)
        if not isinstance(result, np.ndarray) or not isinstance(self._after.arrays.get(name), np.ndarray):
            return result
        if result.nbytes < _LEAST_BYTES_WORTH_A_VIEW:
            return result.copy()
        return result if self._guard.owns(result) else Copy(result)


def _within(fields: dict[str, Field], storages: set[Storage]) -> dict[str, Field]:
    return {name: field for name, field in fields.items() if storages_of(field) & storages}


def _shapes(
    fields: dict[str, Field], before: Inventory, after: Inventory, sized: Collection[Array]
) -> dict[str, Size]:
    """The shapes that define the problem size.

    An array that the step makes counts only if nothing else does.
    """
    shapes: dict[str, Size] = {
        name: (*field.shape, field.element_shape) if field.element_shape else field.shape
        for name, field in fields.items()
    }
    chosen = set(map(id, sized))
    arrays = {name: each.shape for name, each in after.arrays.items() if id(each) in chosen}
    inputs = {name: shape for name, shape in arrays.items() if _had_shape(before, name, shape)}
    return (inputs if inputs or any(field.shape for field in fields.values()) else arrays) | shapes


def _had_shape(before: Inventory, name: str, shape: tuple[int, ...]) -> bool:
    return name in before.arrays and before.arrays[name].shape == shape


def _is_all_f64(programs: Collection[Program]) -> bool:
    """Whether the kernels load, store and return no narrower float."""
    accesses = (op for each in programs for op in each.kernel.body.walk() if isinstance(op, ops.Access))
    types = {op.place.dtype for op in accesses}.union(*(each.kernel.results for each in programs))
    return all(each.bits == 64 for each in types if each.is_float)


def detached(value: object) -> object:
    """Copies a step's value, since a vector or a struct from a field is a view of its cell."""
    if isinstance(value, tuple | list) and value and all(each is None for each in value):
        return None  # As from `a(), b()`, which must match one fused kernel.
    if isinstance(value, Struct):
        return {name: detached(member) for name, member in members_of(value).items()}
    if type(value) is tuple:
        return tuple(map(detached, value))
    return list(value.entries) if isinstance(value, Matrix) else value
