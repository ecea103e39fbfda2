"""Runs a step as written, to list the fields and loops that the tuner can change, with values for each."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from labkit.base.span import Span
from labkit.compiler.ir import ops
from labkit.compiler.ir.loop_plan import OPEN, LoopPlan
from labkit.compiler.ir.places import FieldPlace, is_sparse
from labkit.compiler.ir.remarks import Kind
from labkit.compiler.passes.patches.order import slot_table
from labkit.compiler.schedule import cost_model
from labkit.lang.fields.arranging import declarations_of, why_immovable
from labkit.lang.fields.field import Field
from labkit.layouts.presets import parse_preset
from labkit.layouts.tree import Leaf, Node
from labkit.profiling.loop_choice import name_loops, parallel_loops, plain_choice
from labkit.profiling.sandbox.isolation import Sandbox
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.field_source import (
    common_anchor,
    field_source,
    shaping_sites,
    whole_fields,
    with_derivatives,
)
from labkit.profiling.tuning.loop_edits import editable_loop, hinted_fields
from labkit.profiling.tuning.source_edits import CannotEditError, Sources
from labkit.runtime.program import Program

# Each list has its likeliest values first. No sparse order is among them: one step may match, although the
# next would find its cells inactive.
_ORDERS = (
    "row_major",
    "column_major",
    "blocked:16",
    "pad:16",
    "blocked:64",
    "morton",
    "blocked:32",
    "blocked:8",
)
_ORDERS_OF_VOLUMES = ("row_major", "column_major", "blocked:8", "pad:16", "blocked:16", "morton", "blocked:4")
_GROUPINGS = ("soa", "aos", "aosoa:16", "aosoa:8")
_BLOCK_DIMS = {"cpu": (4096, 256, 65536, 16), "cuda": (256, 128, 512, 64, 1024)}
_MANY_LAUNCHES = 32
_TILES, _TILES_OF_VOLUMES = (32, 16, 64), (8, 16, 32)
_LANES = (16, 8, 32, 4, 1)
_STRIDES = (Kind.FOLLOWS_ACROSS_MEMORY, Kind.RUNS_ACROSS_MEMORY)
_CONFLICTING_ROW = 64  # Rows of a multiple of this many cells map to few cache sets.


class TunableFields(NamedTuple):
    """The fields that one line of the source makes. They get one layout, as an edit changes them all."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    kernels: frozenset[str]
    values: Mapping[str, Sequence[str]]
    """For `order` and `grouping`."""


class TunableLoop(NamedTuple):
    """`values` is empty for a loop that cannot be edited. `hinted` are the fields that it asks to cache."""

    span: Span
    name: str
    kernels: frozenset[str]
    hinted: frozenset[str]
    values: Mapping[str, Sequence[Any]]


class Survey(NamedTuple):
    """`together` has sets of fields that could share a tree. A bare layout changes the `declared` ones.

    The `strided` kernels have a loop that runs across the memory of a field.
    """

    fields: list[TunableFields]
    together: list[TunableFields]
    declared: frozenset[str]
    loops: list[TunableLoop]
    strided: frozenset[str]
    may_gain_by_fusing: bool = False


def survey(sandbox: Sandbox, arches: Sequence[str]) -> Survey:
    """What can affect the step on any of `arches`, and can be written as a patch."""
    with sandbox.repeats({}) as guard:
        trial, sources = Trial(sandbox, guard, {}), Sources()
        names = {field: _name(field, trial.fields) for field in whole_fields(trial.fields.values())}
        lines = _by_line(names, sources)
        tunable = {line: _tunable(line, names, trial.launches) for line in lines}
        used = {line: each for line, each in tunable.items() if each.kernels}
        alone = {line[0]: each for line, each in used.items() if len(line) == 1}
        declared = whole_fields([field for field in trial.created.declared if field.shape])
        return Survey(
            list(used.values()),
            list(_interleavable(alone, sources)),
            frozenset(names.get(field, "") for field in declared),
            _loops(trial.launches, arches, sources),
            frozenset(
                it.name for it in trial.launches for each in it.executable.remarks if each.kind in _STRIDES
            ),
            "cpu" in arches and _may_gain_by_fusing(trial),
        )


def _may_gain_by_fusing(trial: Trial) -> bool:
    """Whether the step has many launches, or several on fields that a wavefront would suit."""
    is_large = trial.outcome.memory_bytes >= cost_model.MIN_WAVEFRONT_BYTES
    return trial.launches.total() >= (2 if is_large else _MANY_LAUNCHES)


def _name(field: Field, named: Mapping[str, Field]) -> str:
    """As `--layout` takes it. It is empty for a struct that no name leads to as a whole."""
    suffix, first = next(iter(field.named_parts("").items()))
    paths = (path.removesuffix(suffix) for path, part in named.items() if part is first)
    return next(
        (it for it in paths if field.named_parts(it).items() <= named.items() and not {*it} & {*";&"}), ""
    )


def _by_line(names: Mapping[Field, str], sources: Sources) -> Iterator[tuple[Field, ...]]:
    lines: dict[object, list[Field]] = {}
    for field in names:
        lines.setdefault(shaping_sites(field), []).append(field)
    for fields in lines.values():
        if all(names[each] and not why_immovable(each) for each in fields):
            with contextlib.suppress(CannotEditError):
                field_source(fields[0], sources)
                yield tuple(fields)


def _tunable(
    fields: Sequence[Field], names: Mapping[Field, str], programs: Iterable[Program]
) -> TunableFields:
    largest = max(fields, key=lambda field: field.scalar_fields()[0].placement.cells)
    placements = {id(scalar.placement) for field in fields for scalar in with_derivatives(field)}
    kernels = frozenset(
        each.name for each in programs if not placements.isdisjoint(map(id, _placements(each)))
    )
    shape, fastest = largest.shape, largest.scalar_fields()[0].placement.fastest_axis or 0
    orders = () if len(shape) == 1 else _ORDERS if len(shape) == 2 else _ORDERS_OF_VOLUMES
    useful = (each for each in orders if "pad" not in each or shape[fastest] % _CONFLICTING_ROW == 0)
    groupings = _GROUPINGS if len(largest.scalar_fields()) > 1 else _GROUPINGS[:1]
    values = {"grouping": _distinct(groupings, [largest]), "order": _distinct(useful, [largest])}
    return TunableFields(tuple(names[each] for each in fields), shape, kernels, values)


def _placements(program: Program) -> Iterator[object]:
    places = (op.place for op in program.kernel.body.walk() if isinstance(op, ops.Access))
    return (place.layout for place in places if isinstance(place, FieldPlace))


def _interleavable(alone: Mapping[Field, TunableFields], sources: Sources) -> Iterator[TunableFields]:
    """Fields of one shape that are declared side by side."""
    groups: list[list[Field]] = []
    for field in alone:
        for group in (each for each in groups if each[0].shape == field.shape):
            with contextlib.suppress(CannotEditError):
                common_anchor([field_source(each, sources) for each in (*group, field)])
                group.append(field)
                break
        else:
            groups.append([field])
    for group in (each for each in groups if len(each) > 1):
        names = tuple(alone[each].names[0] for each in group)
        kernels = frozenset[str]().union(*(alone[each].kernels for each in group))
        yield TunableFields(names, group[0].shape, kernels, {"together": _distinct(_GROUPINGS[1:], group)})


def _distinct(layouts: Iterable[str], fields: Sequence[Field]) -> list[str]:
    """The layouts that give other trees than the fields have, and than the layouts before them."""
    scalars = [scalar for field in fields for scalar in with_derivatives(field)]
    declarations = declarations_of(scalars)
    by_trees = {frozenset(_form(scalar.tree_layout.root) for scalar in scalars): ""}
    for layout in layouts:
        by_trees.setdefault(frozenset(map(_form, parse_preset(layout)(declarations))), layout)
    return list(by_trees.values())[1:]


def _form(item: Node | Leaf) -> object:
    return item if isinstance(item, Leaf) else (item.extents, item.morton, *map(_form, item.children))


def _loops(programs: Iterable[Program], arches: Sequence[str], sources: Sources) -> list[TunableLoop]:
    found: dict[Span, list[tuple[Program, ops.Parallel]]] = {}
    for program in programs:
        for span, loop in parallel_loops(program):
            found.setdefault(span, []).append((program, loop))
    loops = []
    for span, name in name_loops(found).items():
        program, loop = found[span][0]
        plans = (
            it.get("plan") for it in program.executable.remarks if it.kind is Kind.PLAN and it.span == span
        )
        made = next((each for each in plans if isinstance(each, LoopPlan)), OPEN)
        values = _loop_values(loop, made, arches) if editable_loop(span, sources) else {}
        kernels = frozenset(program.name for program, _ in found[span])
        loops.append(TunableLoop(span, name, kernels, hinted_fields(loop), values))
    return loops


def _loop_values(loop: ops.Parallel, made: LoopPlan, arches: Sequence[str]) -> dict[str, Sequence[Any]]:
    """`made` is the plan as written."""
    has_inner_loop = any(isinstance(op, ops.For) for op in loop.body.walk())
    axes = len(loop.bounds) + isinstance(next(reversed(loop.body.ops), None), ops.For)
    tiles = () if axes < 2 or is_sparse(loop.follows) else _TILES if axes == 2 else _TILES_OF_VOLUMES
    on_cpu = "cpu" in arches
    lanes = [each for each in _LANES if on_cpu and each != made.lanes]
    if loop.block_threads:  # Its blocks and their order are part of its meaning.
        return {"lanes": lanes}
    return {
        "tile": [each for each in tiles if each != plain_choice(loop.plan.tile)],
        "vector_loop": [
            it for it in ("inner", "outer") if on_cpu and has_inner_loop and it != made.vector_loop
        ],
        "lanes": lanes,
        "block_dim": list(
            dict.fromkeys(n for arch in arches for n in _BLOCK_DIMS[arch] if n != loop.plan.block_dim)
        ),
        "bls": ["auto"] * bool((loop.follows or slot_table(loop)) and loop.caching.bls != "auto")
        + ["off"] * bool(hinted_fields(loop)),
    }
