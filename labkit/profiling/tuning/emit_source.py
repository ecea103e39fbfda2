"""Spells a configuration as the code that gives it: declarations, `ti.root` lines and hints."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from labkit.base.quantized import QuantType
from labkit.base.scalars import DataType
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind
from labkit.lang.fields.declaring import component_names
from labkit.lang.fields.field import Field
from labkit.layouts.tree import Leaf, Node
from labkit.profiling.knobs import KNOBS
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.space import has_mesh_for
from labkit.profiling.workload import Expression
from labkit.runtime.program import Program

_NAMED_AXES = ("i", "j", "k", "l", "ij", "ik", "jk", "ijk", "ijkl")


def code_for(trial: Trial, changes: Mapping[str, Any]) -> str:
    """`trial` has run under `changes`. A comment says where each paragraph goes."""
    paragraphs = [
        _paragraph("In place of the values as written:", _assignments(changes)),
        _paragraph("Pass to ti.init:", _init_options(changes)),
        *(_layout(trial) if "layout" in changes else ()),
        "# Remove the calls of ti.block_local and ti.mesh_local." * (changes.get("bls") == "off"),
        *_loop_hints(trial, changes),
    ]
    return "\n\n".join(filter(None, paragraphs))


def spell(value: Any) -> str:
    """A value as source text."""
    if isinstance(value, QuantType):
        return f"ti.types.{value!r}".replace("compute=", "compute=ti.")
    if isinstance(value, DataType):
        return f"ti.{value}"
    return str(value) if isinstance(value, Expression) else repr(value)


def _paragraph(heading: str, lines: Iterable[str]) -> str:
    body = "\n".join(lines)
    return body and f"# {heading}\n{body}"


def _assignments(changes: Mapping[str, Any]) -> list[str]:
    return [f"{name} = {spell(value)}" for name, value in changes.items() if name not in KNOBS]


def _init_options(changes: Mapping[str, Any]) -> list[str]:
    spelt = {"arch": "#   arch=ti.{}", "threads": "#   cpu_max_num_threads={}"}
    return [text.format(changes[name]) for name, text in spelt.items() if name in changes]


def _layout(trial: Trial) -> list[str]:
    if has_mesh_for(trial):
        return ["# The attributes of a mesh cannot be placed by hand; see `layout=` of their `place`."]
    declared = {leaf for each in trial.created.declared.values() if each.shape for leaf in each.leaves}
    fields = {
        name: field
        for name, field in trial.outcome.fields.items()
        if declared.issuperset(scalar.leaf for scalar in field.scalar_fields())
    }
    # The lab numbers a field that no name leads to.
    fields = {re.sub(r"^field (\d+)$", r"field_\1", name): field for name, field in fields.items()}
    trees = dict.fromkeys(
        each.tree_layout.root for field in fields.values() for each in field.scalar_fields()
    )
    plain = {name: field for name, field in fields.items() if name.isidentifier()}
    own = [name for name, field in fields.items() if not field.scalar_fields()[0].role]
    others = [name for name in own if name not in plain]
    lines = [_declaration(name, field) for name, field in plain.items()]
    if others:
        lines.append(f"# First declare {', '.join(others)} without shape=, order= and offset=.")
    if any(tree.kind.is_sparse for tree in trees):
        lines.append("# These start empty, and a struct-for visits active cells only. Fill them in a loop")
        lines.append("# over ti.ndrange that writes the non-zeros alone.")
    writer = _TreeWriter(fields)
    lines += (line for tree in trees for line in writer.lines("ti.root", tree, {}))
    return [_paragraph(f"In place of the declarations of {', '.join(own)}:", lines)]


def _declaration(name: str, field: Field) -> str:
    maker = ("ti.field", "ti.Vector.field", "ti.Matrix.field")[len(field.element_shape)]
    arguments = [*map(str, field.element_shape), spell(field.quant or field.dtype)]
    arguments += [f"name={field.name!r}"] * bool(field.name)
    arguments += [f"needs_{kind}=True" for kind in field.scalar_fields()[0].needs]
    return f"{name} = {maker}({', '.join(arguments)})"


class _TreeWriter:
    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._owners: dict[Leaf, tuple[str, str]] = {}
        for name, field in fields.items():
            for scalar, index in zip(
                field.scalar_fields(), component_names(field.element_shape), strict=True
            ):
                component = f"{name}.get_scalar_field({index[1:-1]})" if index else name
                if scalar.leaf not in self._owners or len(field.scalar_fields()) > 1:
                    self._owners[scalar.leaf] = name, component
        names = (f"cells_{number}" if number else "cells" for number in itertools.count())
        self._unused_names = (name for name in names if name not in fields)

    def lines(self, above: str, node: Node, sizes: Mapping[int, int]) -> Iterator[str]:
        path = above + _step(node)
        sizes = {**sizes, **{axis: sizes.get(axis, 1) * n for axis, n in node.extents}}
        nodes = [child for child in node.children if isinstance(child, Node)]
        if not nodes:
            yield path + self._place(node.leaves(), tuple(sizes[axis] for axis in sorted(sizes)))
        elif len(nodes) > 1:
            name = next(self._unused_names)
            yield f"{name} = {path}"
            path = name
        for child in nodes:
            yield from self.lines(path, child, sizes)

    def _place(self, leaves: list[Leaf], padded: tuple[int, ...]) -> str:
        calls = []
        for (shape, origin), alike in itertools.groupby(leaves, lambda leaf: (leaf.shape, leaf.origin)):
            arguments = list(self._named(alike))
            arguments += [f"offset={origin}"] * any(origin or ()) + [f"shape={shape}"] * (shape != padded)
            calls.append(f".place({', '.join(arguments)})")
        return "".join(calls)

    def _named(self, leaves: Iterable[Leaf]) -> Iterator[str]:
        for name, run in itertools.groupby((self._owners[leaf] for leaf in leaves), lambda pair: pair[0]):
            components = [component for _, component in run]
            yield from [name] if len(components) == len(self._fields[name].scalar_fields()) else components


def _step(node: Node) -> str:
    """A node keeps its axes in ascending order, so any other order takes a node for each."""
    is_ascending = list(node.extents) == sorted(node.extents)
    calls = []
    for extents in [node.extents] if is_ascending and node.extents else zip(node.extents):
        axes, sizes = zip(*extents, strict=True)
        letters = "".join(chr(ord("i") + axis) for axis in axes)
        spelt = f"ti.{letters}" if letters in _NAMED_AXES else f"ti.axes({', '.join(map(str, axes))})"
        calls.append(f".{node.kind}({spelt}, {sizes[0] if len(set(sizes)) == 1 else sizes})")
    return "".join(calls) + ".morton()" * node.morton


def _loop_hints(trial: Trial, changes: Mapping[str, Any]) -> list[str]:
    hints: dict[str, dict[str, None]] = {}
    keys = [key for key in changes if key == "block_dim" or key.startswith("loop.")]
    choices = ", ".join(f"{key.removeprefix('loop.')}={changes[key]!r}" for key in keys)
    for program in trial.launches:
        for loop in program.kernel.body.walk():
            if isinstance(loop, ops.Parallel) and loop.span and not loop.is_serial:
                heading = f"In `{program.name}`, just above line {loop.span.line}, `{loop.span.text.strip()}`"
                lines = [f"ti.loop_config({choices})"] * bool(choices)
                lines += _caching(trial, program, loop) if changes.get("bls") == "auto" else ()
                hints.setdefault(heading, {}).update(dict.fromkeys(lines))
    return [_paragraph(heading, lines) for heading, lines in hints.items()]


def _caching(trial: Trial, program: Program, loop: ops.Parallel) -> Iterator[str]:
    hinted = {base_name(place) for place in (*loop.caching.block_local, *loop.caching.mesh_local)}
    for remark in program.executable.remarks:
        if remark.kind is Kind.CACHED and remark.span == loop.span and remark.field not in hinted:
            for name in _names_in_kernel(trial, program, loop, str(remark.field)):
                yield f"ti.{remark.get('hint')}({name})"


def _names_in_kernel(trial: Trial, program: Program, loop: ops.Parallel, noted: str) -> list[str]:
    """A note may call a field by its `name=`, or by the parameter of a `ti.func`."""
    kernel = next(each for each in ast.walk(ast.parse(program.source)) if isinstance(each, ast.FunctionDef))
    if noted in (each.arg for each in kernel.args.args):
        return [noted]
    written = [ast.unparse(each) for each in ast.walk(kernel) if isinstance(each, ast.Name | ast.Attribute)]
    places = [op.place for op in loop.body.walk() if isinstance(op, ops.Access)]
    layouts = [each.layout for each in places if isinstance(each, FieldPlace) and base_name(each) == noted]
    names = []
    for path, field in trial.outcome.fields.items():
        if any(scalar.placement is layout for scalar in field.scalar_fields() for layout in layouts):
            # What the cell calls `solver.x`, a method calls `self.x`.
            alike = (each for each in written if each.endswith(f".{path.rpartition('.')[2]}"))
            names.append(path if path in written else next(alike, noted if noted in written else path))
    return names or [noted]
