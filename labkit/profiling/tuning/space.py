"""Which values are worth trying for a step. Each axis starts as written, with the likeliest values next."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from labkit.compiler.ir import ops
from labkit.compiler.passes.patches.order import slot_table
from labkit.layouts.declarations import Declaration
from labkit.layouts.presets import parse_preset
from labkit.layouts.tree import Leaf, Node
from labkit.profiling.fields import storages_of
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.trial import Trial

# No sparse order is among them: that one step matches says nothing of the cells that the next one needs.
_ORDERS = ("row_major", "column_major", "blocked:16", "blocked:64", "morton", "blocked:32", "blocked:8")
_ORDERS_OF_VOLUMES = ("row_major", "column_major", "blocked:8", "blocked:16", "morton", "blocked:4")
_GROUPINGS = ("soa", "aos", "aosoa:16", "aosoa:8")
_BLOCK_DIMS = {"cpu": (4096, 256, 65536, 16), "cuda": (256, 128, 512, 64, 1024)}


class Space:
    """`axes` lists the values of each knob and variable. The layout may be two axes: order and grouping."""

    def __init__(self, axes: Iterable[tuple[str, Sequence[Any]]]) -> None:
        self.axes = [(name, values) for name, values in axes if len(values) > 1]
        self.sizes = [len(values) for _, values in self.axes]

    def __len__(self) -> int:
        return math.prod(self.sizes)

    def configuration(self, point: Sequence[int]) -> dict[str, Any]:
        chosen = [(name, values[at]) for (name, values), at in zip(self.axes, point, strict=True) if at]
        layout = "+".join(value for name, value in chosen if name == "layout")
        return dict(chosen) | ({"layout": layout} if layout else {})

    def configurations(self) -> list[dict[str, Any]]:
        return [self.configuration(point) for point in itertools.product(*map(range, self.sizes))]


def space_for(
    usual: Sequence[tuple[str, Sequence[Any]]],
    listed: Mapping[str, Sequence[Any]],
    as_written: Mapping[str, Any],
) -> Space:
    """Values that are `listed` take the place of the `usual` ones."""
    axes = []
    for name, values in (*(axis for axis in usual if axis[0] not in listed), *listed.items()):
        distinct = {(type(value), repr(value)): value for value in (as_written[name], *values)}
        axes.append((name, list(distinct.values())))
    return Space(axes)


def usual_axes(sandbox: Sandbox, arches: Sequence[str]) -> list[tuple[str, Sequence[Any]]]:
    """Runs the step as written, to see what can affect it on any of `arches`."""
    with sandbox.repeats({}) as guard:
        trial = Trial(sandbox, guard, {})
        traits, used = trial.outcome.traits, {each for p in trial.launches for each in p.storages()}
        declared = [
            each for field, each in trial.created.declared.items() if each.shape and storages_of(field) & used
        ]
        axes: list[tuple[str, Sequence[Any]]] = []
        if declared and not has_mesh_for(trial):
            ndim = max(len(each.shape) for each in declared)
            orders = () if ndim == 1 else _ORDERS if ndim == 2 else _ORDERS_OF_VOLUMES
            axes += [("layout", _distinct(orders, declared)), ("layout", _distinct(_GROUPINGS, declared))]
        if traits.parallel_loops:
            axes.append(("block_dim", [each for arch in arches for each in _BLOCK_DIMS[arch]]))
        if traits.struct_fors or traits.hints:
            axes.append(("bls", ("auto", "off") if traits.hints else ("auto",)))
        return axes


def has_mesh_for(trial: Trial) -> bool:
    """The attributes of a mesh cannot be placed by hand."""
    every = (op for program in trial.launches for op in program.kernel.body.walk())
    return any(isinstance(op, ops.Parallel) and slot_table(op) for op in every)


def _distinct(layouts: Iterable[str], declared: Sequence[Declaration]) -> list[str]:
    """Those that give other trees than the ones before, and than the fields have as written."""
    shapes: dict[object, str] = {}
    for layout in ("as_written", *layouts):
        trees = parse_preset(layout)(declared)
        if not layout.startswith("aosoa") or any(len(tree.leaves()) > 1 for tree in trees):
            shapes.setdefault(frozenset(map(_form, trees)), layout)
    return list(shapes.values())[1:]


def _form(item: Node | Leaf) -> object:
    return item if isinstance(item, Leaf) else (item.extents, item.morton, *map(_form, item.children))
