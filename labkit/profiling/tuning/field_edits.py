"""Edits the declarations of fields, so that they get the trees that they have in a trial."""

import ast
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from labkit.lang.fields.arranging import root
from labkit.lang.fields.field import Field
from labkit.lang.fields.shapes import AXIS_LETTERS
from labkit.layouts.presets import Preset
from labkit.layouts.tree import Leaf, Node
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.field_source import (
    DeclaredField,
    PlacedField,
    common_anchor,
    field_source,
    shaping_sites,
    whole_fields,
    with_derivatives,
)
from labkit.profiling.tuning.source_edits import (
    CannotEditError,
    Edit,
    Function,
    SourceFile,
    Sources,
    applied,
    last_name,
)
from labkit.profiling.tuning.tree_source import NamedField, TreeWriter

_UNPLACED = dict.fromkeys(("shape", "order", "offset", "layout"))
_SPARSE_NOTE = (
    "# A sparse field starts empty, and a struct-for visits active cells only. Fill it in a loop\n"
    "# over ti.ndrange that writes the non-zeros alone."
)


def layout_edits(trial: Trial, sources: Sources) -> tuple[list[Edit], list[str]]:
    """The edits, and a note for each group of fields whose source cannot be edited."""
    fields = whole_fields(trial.fields.values())
    presets = {field: _preset(trial, field) for field in fields}
    editor, notes, done = _Editor(sources), [], set[frozenset[object]]()
    changed = sorted((each for each in fields if presets[each]), key=lambda each: -math.prod(each.shape))
    # Of fields that one line makes, the largest has the most general tree.
    for group in _sharing_trees(changed, fields):
        sites = [shaping_sites(field) for field in group]
        if done.issuperset(sites):
            continue
        try:
            for field, own in zip(group, sites, strict=True):
                if any(presets[it] != presets[field] for it in fields if shaping_sites(it) & own):
                    raise CannotEditError("the same line makes other fields, in another layout")
            editor.add(group)
            done.update(sites)
        except CannotEditError as error:
            notes.append(_note(group, trial.fields, error))
    is_sparse = any(scalar.placement.is_sparse for field in changed for scalar in field.scalar_fields())
    return editor.edits(), notes + [_SPARSE_NOTE] * is_sparse


def _preset(trial: Trial, field: Field) -> frozenset[object]:
    """The presets that have arranged a field. Empty if it is as written."""
    created, scalars = trial.created, with_derivatives(field)
    moves = [(created.moved[each], each.placement) for each in scalars if each in created.moved]
    presets: set[object] = {arranger for (arranger, _), _ in moves}
    if any(each in created.declared for each in (field, *field.named_parts("").values())) and field.shape:
        presets.add(trial.layout.default)
    elif all(old == new for (_, old), new in moves):
        return frozenset()
    return frozenset(presets - {Preset()})


def _trees(fields: Iterable[Field]) -> list[Node]:
    return list(
        dict.fromkeys(scalar.tree_layout.root for field in fields for scalar in with_derivatives(field))
    )


def _sharing_trees(changed: Sequence[Field], order: Sequence[Field]) -> list[list[Field]]:
    """The fields in groups that share trees, each in the given order."""
    groups: list[list[Field]] = []
    for field in changed:
        trees = set(_trees([field]))
        joined = [group for group in groups if not trees.isdisjoint(_trees(group))]
        merged = sorted([field, *(each for group in joined for each in group)], key=order.index)
        groups = [group for group in groups if group not in joined] + [merged]
    return groups


class _Editor:
    """Collects the edits for groups of fields. A group gets all of its edits or none."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._edits: list[Edit] = []
        self._unplaced: list[PlacedField] = []
        self._names: dict[tuple[str, str], Iterator[str]] = {}

    def add(self, group: Sequence[Field]) -> None:
        found = [field_source(field, self._sources) for field in group]
        own = {scalar.leaf for field in group for scalar in with_derivatives(field)}
        if any(not own.issuperset(tree.leaves()) or _is_irregular(tree) for tree in _trees(group)):
            raise CannotEditError("a part of it stays in a tree that is built by hand")
        first, file = found[0], found[0].file
        if len(found) == 1 and isinstance(first, DeclaredField) and (options := _options(first)) is not None:
            edits = file.change_arguments(first.call, keywords=options)
        else:
            declared = [each for each in found if isinstance(each, DeclaredField)]
            edits = [
                it
                for each in declared
                for it in each.file.change_arguments(each.call, each.positional, _UNPLACED)
            ]
            if len(found) == 1 and isinstance(first, DeclaredField) and not first.anchor:
                edits += self._through_function(first)
            else:
                anchor = common_anchor(found)
                found.sort(key=lambda each: each.anchor is anchor)
                lines = self._writer(file, [each.named for each in found]).trees(
                    _trees(group), found[-1].container
                )
                edits.append(file.insert(anchor, lines, after=True))
        unplaced = [*self._unplaced, *(each for each in found if isinstance(each, PlacedField))]
        applied(file, [*self._edits, *edits, *_removals(unplaced)])
        self._edits, self._unplaced = self._edits + edits, unplaced

    def edits(self) -> list[Edit]:
        return [*self._edits, *_removals(self._unplaced)]

    def _through_function(self, source: DeclaredField) -> list[Edit]:
        """For a declaration inside an expression, such as a list: a function that places the field."""
        file, named = source.file, source.named
        axes = range(len(named.sizes))
        is_single = named.sizes == (named.shape,)
        sizes = ("shape",) if is_single else tuple(f"shape[{axis}]" for axis in axes)
        inside = NamedField(named.field, "field", sizes, "shape", "offset" * bool(named.offset))
        lines = self._writer(file, [inside]).trees(_trees([named.field]))
        name = next(self._unused(file, "placed"))
        definition = [f"def {name}(field, shape{', offset' * bool(named.offset)}):"]
        definition += [f"    {line}" for line in (*lines, "return field")]
        # A comprehension in a class's body cannot see the names of that body.
        above = next(
            each
            for each in file.ancestors(source.call)
            if isinstance(each, ast.stmt) and isinstance(file.parents[each], Function | ast.Module)
        )
        arguments = "".join(f", {each}" for each in (named.shape, named.offset) if each)
        return [
            file.insert(above, definition, after=False),
            *file.wrap(source.call, f"{name}(", f"{arguments})"),
        ]

    def _writer(self, file: SourceFile, fields: Sequence[NamedField]) -> TreeWriter:
        return TreeWriter(fields, file.ti, self._unused(file, "cells"), next(file.unused_names("component")))

    def _unused(self, file: SourceFile, stem: str) -> Iterator[str]:
        return self._names.setdefault((file.name, stem), file.unused_names(stem))


def _is_irregular(node: Node) -> bool:
    """Whether a node holds both fields and nodes, which no preset's does."""
    nodes = [child for child in node.children if isinstance(child, Node)]
    return 0 < len(nodes) < len(node.children) or any(map(_is_irregular, nodes))


def _options(source: DeclaredField) -> dict[str, str | None] | None:
    """The keywords `order` and `layout` that must change to give the field its trees. None if they cannot."""
    field = source.named.field
    trees = _trees([field])
    order = tuple(axis for axis, _ in trees[0].extents)
    plain = tuple((axis, field.shape[axis]) for axis in order)
    if any(
        tree.extents != plain or tree.morton or tree.kind.is_sparse or tree.children != tuple(tree.leaves())
        for tree in trees
    ):
        return None
    parts = list(field.named_parts("").values())
    written = root.declared.get(field)  # A struct under `SOA` has a declaration for each member instead.
    was_soa, was_order = written.soa if written else True, (written or root.declared[parts[0]]).order
    actual = {tuple(tree.leaves()) for tree in trees}
    for is_soa in (was_soa, not was_soa):
        if actual == {
            run for each in (field, *field.placed_derivatives().values()) for run in _runs(each, is_soa)
        }:
            letters = "".join(AXIS_LETTERS[axis] for axis in order)
            options = (
                {"order": f'"{letters}"' if order != tuple(sorted(order)) else None}
                if order != was_order
                else {}
            )
            return options | (
                {"layout": f"{source.file.ti}.Layout.SOA" if is_soa else None} if is_soa != was_soa else {}
            )
    return None


def _runs(field: Field, is_soa: bool) -> list[tuple[Leaf, ...]]:
    """The leaves of each tree that a declaration gives. `SOA` splits a struct by its members only."""
    parts: Sequence[Field] = list(field.named_parts("").values())
    apart = field.scalar_fields() if parts[0] is field else parts
    return [tuple(scalar.leaf for scalar in each.scalar_fields()) for each in (apart if is_soa else [field])]


def _removals(fields: Sequence[PlacedField]) -> Iterator[Edit]:
    """Takes the fields out of their calls of `place`. It removes statements and loops that become idle."""
    for file in dict.fromkeys(each.file for each in fields):
        dropped = {it: call for each in fields if each.file is file for it, call in each.arguments.items()}
        anchors = [each.anchor for each in fields]

        def is_idle(node: ast.stmt, dropped: Mapping[ast.expr, ast.Call] = dropped) -> bool:
            if isinstance(node, ast.For):
                return all(map(is_idle, node.body))
            calls = [
                it for it in ast.walk(node) if isinstance(it, ast.Call) and last_name(it.func) == "place"
            ]
            return (
                isinstance(node, ast.Expr)
                and bool(calls)
                and all(it in dropped for call in calls for it in call.args)
            )

        for call in dict.fromkeys(dropped.values()):
            statement = file.statement(call)
            if not is_idle(statement):
                yield from file.change_arguments(call, dropped)
                continue
            while isinstance(loop := file.parents[statement], ast.For) and is_idle(loop):
                if any(anchor is not loop and loop in file.ancestors(anchor) for anchor in anchors):
                    break
                statement = loop
            yield file.remove(statement)


def _note(group: Sequence[Field], known: Mapping[str, Field], error: CannotEditError) -> str:
    """The trees with the sizes that were measured, and the names that the lab has for the fields."""
    names = {field: re.sub(r"^field (\d+)$", r"field_\1", name) for name, field in [*known.items()][::-1]}
    parts = [part for field in group for part in field.named_parts("").values()]
    named = [NamedField.as_measured(part, names.get(part, "field")) for part in parts]
    listed = ", ".join(each.name for each in named)
    heading = f"# Change the layout of {listed} by hand, because {error}."
    own = {scalar.leaf for field in group for scalar in with_derivatives(field)}
    trees = [tree for tree in _trees(group) if own.issuperset(tree.leaves()) and not _is_irregular(tree)]
    writer = TreeWriter(named, "ti", (f"cells_{number}" for number in range(1, len(own) + 1)), "component")
    return "\n".join(
        [heading, "# Leave out shape=, order=, offset= and layout=, and add:", *writer.trees(trees)]
    )
