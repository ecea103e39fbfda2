"""Finds the fields that a `LayoutChoice` names, and moves them to their new trees after the set-up."""

import sys
from collections.abc import Container, Iterable, Mapping
from types import ModuleType

from labkit.lang.fields.arranging import Arrangement, why_immovable
from labkit.lang.fields.component import placed_fields
from labkit.lang.fields.field import Field, ScalarField
from labkit.profiling.fields import storages_of
from labkit.profiling.layout_choice import ALL_FIELDS, LayoutChoice
from labkit.profiling.sandbox.reachability import Names, Reached, reach
from labkit.profiling.sandbox.snapshot import Attribute, Binding, Part
from labkit.profiling.verdicts.scattered import array_bytes
from labkit.runtime.storage import memory
from labkit.runtime.storage.memory import Storage

_MOST_NAMES_LISTED = 20


def relayout(
    choice: LayoutChoice, created: Arrangement, fields: Mapping[str, Field], reached: Reached
) -> None:
    """Moves the named fields, and under a sparse default the declared ones, to new trees."""
    entries = [
        (preset, _with_derivatives(_movable(name, fields, reached) for name in names))
        for names, preset in choice.named
        if ALL_FIELDS not in names
    ]
    named = [scalar for _, scalars in entries for scalar in scalars]
    if len(set(named)) < len(named):
        raise ValueError(f"layout: {str(choice)!r} gives one field two layouts")
    others = [(preset, [*fields.values()]) for names, preset in choice.named if ALL_FIELDS in names]
    for preset, covered in others or [(choice.default, [*created.declared])] * choice.default.is_sparse:
        scalars = _with_derivatives([[field for field in covered if not why_immovable(field)]])
        entries.append((preset, [each for each in scalars if each not in named]))
    for preset, scalars in entries:
        # The values pass through an array, and the old trees are freed as the new ones are filled.
        memory.require(max(map(array_bytes, scalars), default=0), "the move to another layout")
        created.move(scalars, preset)


def tree_choices(reached: Reached, own: Container[Storage]) -> list[Part]:
    """The state that `relayout` may change outside a run's `own` trees: the node that holds each field."""
    fields = (each for each in reached.fields.values() if any(tree not in own for tree in storages_of(each)))
    trees = {scalar.tree_layout.root for field in fields for scalar in field.scalar_fields()}
    scalars = (placed_fields.get(leaf) for tree in trees for leaf in tree.leaves())
    return [Attribute(scalar, "_node") for scalar in scalars if scalar is not None]


def find_fields(name: str, fields: Mapping[str, Field], reached: Reached) -> list[Field]:
    """The field with this name, or the members of the struct field. Raises a one-line `ValueError`."""
    if found := _exactly(name, fields) or _in_module(name, reached):
        return found
    # `f` may stand for `solver.f`, and `ps` for `solver.ps.x` and `solver.ps.m`.
    paths = {path[: at + len(name) + 1] for path in fields if (at := f"{path}.".rfind(f".{name}.")) >= 0}
    paths = paths or {path for path, field in fields.items() if field.name == name}
    if len(paths) == 1:
        return _exactly(paths.pop(), fields)
    listed = ", ".join(sorted(paths or fields)[:_MOST_NAMES_LISTED]) or "none"
    problem = "may mean any of these fields" if paths else "is no field that the step can reach. Those are"
    raise ValueError(f"layout: {name!r} {problem}: {listed}")


def _exactly(name: str, fields: Mapping[str, Field]) -> list[Field]:
    members = [
        field for path, field in fields.items() if path.startswith(f"{name}.") and not _is_derivative(field)
    ]
    return [fields[name]] if name in fields else members


def _is_derivative(field: Field) -> bool:
    return field.scalar_fields()[0].role is not None


def _in_module(name: str, reached: Reached) -> list[Field]:
    """`reach` leaves a module's name out of its fields' paths, but a user may write `sim.f`."""
    head, _, rest = name.partition(".")
    bound = (part.read() for part in reached.parts if isinstance(part, Binding) and part.name == head)
    module = next((each for each in bound if isinstance(each, ModuleType)), sys.modules.get(head))
    if module is None or not rest:
        return []
    inside = reach(Names(vars(module), (rest.replace("[", ".").partition(".")[0],)))
    reachable = set(reached.fields.values())
    return [each for each in _exactly(rest, inside.fields) or _in_module(rest, inside) if each in reachable]


def _movable(name: str, fields: Mapping[str, Field], reached: Reached) -> list[Field]:
    found = find_fields(name, fields, reached)
    if reason := next(filter(None, map(why_immovable, found)), None):
        raise ValueError(f"layout: `{name}` keeps its layout, because {reason}")
    return found


def _with_derivatives(groups: Iterable[Iterable[Field]]) -> list[ScalarField]:
    fields = (
        each for group in groups for field in group for each in (field, *field.placed_derivatives().values())
    )
    return list(dict.fromkeys(scalar for field in fields for scalar in field.scalar_fields()))
