"""Reads from the user's source how a field is declared and placed, and where a new tree for it could go."""

import ast
import functools
from collections.abc import Collection, Sequence

from labkit.lang.fields import call_sites
from labkit.lang.fields.call_sites import Placed
from labkit.lang.fields.field import Field, ScalarField
from labkit.profiling.tuning.source_edits import (
    CannotEditError,
    SourceFile,
    Sources,
    keyword_value,
    last_name,
)
from labkit.profiling.tuning.tree_source import NamedField, combined, tuple_of

_ARGUMENTS_BEFORE_SHAPE = {"Vector": 2, "Matrix": 3, "Struct": 1}
_BUILDING_CALLS = ("dense", "morton", "place")


def whole_fields(fields: Collection[Field]) -> list[Field]:
    """The fields as the user made them: a member gives its struct, and a `grad` its field."""
    wanted = {scalar for field in fields for scalar in field.scalar_fields()}
    candidates = [each for each in fields if not each.scalar_fields()[0].role] + list(call_sites.declarations)
    owners = {scalar: field for field in candidates for scalar in field.scalar_fields()}
    found = (
        field for scalar, field in owners.items() if wanted & {scalar, *scalar.derivative_fields.values()}
    )
    return [each for each in dict.fromkeys(found) if all(scalar.is_placed for scalar in each.scalar_fields())]


def with_derivatives(field: Field) -> list[ScalarField]:
    return [
        scalar for each in (field, *field.placed_derivatives().values()) for scalar in each.scalar_fields()
    ]


def shaping_sites(field: Field) -> frozenset[object]:
    """Where the source gives a field its tree. An edit there changes every field that has the same sites."""
    if (declared := call_sites.declarations.get(field)) is None:
        return frozenset([field])
    if declared.shape_is_sequence is not None:
        return frozenset([declared.site.end])
    return frozenset((each.site.end, each.argument) for each in _placements(field))


def _placements(field: Field) -> list[Placed]:
    return [call_sites.placements[each] for each in with_derivatives(field) if each in call_sites.placements]


class DeclaredField:
    """A field with `shape=`. If a statement assigns it to a name, that is the `anchor` for its new tree."""

    container = ""

    def __init__(self, field: Field, sources: Sources) -> None:
        declared = call_sites.declarations[field]
        self.file, self.call = file, call = sources.call_at(declared.site, "field")
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        is_plain = owner is None or file.source(owner) == file.ti
        before = 1 if owner is None or is_plain else _ARGUMENTS_BEFORE_SHAPE.get(last_name(owner), 0)
        shape, offset = keyword_value(call, "shape"), keyword_value(call, "offset")
        self.positional = call.args[before:] if shape is None else []
        if shape is None and len(self.positional) != 1:
            raise CannotEditError(f"line {call.lineno} gives its options by position")
        shape = shape or self.positional[0]
        sizes = _sizes(file, shape, len(field.shape), is_sequence=bool(declared.shape_is_sequence))
        name = assigned_name(file, call)
        self.anchor = file.statement(call) if name and file.stands_alone(file.statement(call)) else None
        self.named = NamedField(
            field, name, sizes, _operand(file, shape), _operand(file, offset) if offset else ""
        )


class PlacedField:
    """A field that is placed by hand. Its new tree follows the `anchor`, and its `arguments` are removed."""

    def __init__(self, field: Field, sources: Sources) -> None:
        placements = _placements(field)
        if not placements or any(placements.count(each) % each.components for each in placements):
            raise CannotEditError("it is placed as part of a list")
        found = [sources.call_at(each.site, "place") for each in placements]
        self.file, call = file, _ = found[0]
        for other_file, other in found:
            if other_file is not file or file.function(other) is not file.function(call):
                raise CannotEditError("its parts are placed in several functions")
        self.arguments = {
            each.args[it.argument]: each for (_, each), it in zip(found, placements, strict=True)
        }
        self.anchor: ast.stmt = max(map(file.statement, self.arguments), key=file.end)
        if placements[0].components == len(field.scalar_fields()):
            name = _operand(file, call.args[placements[0].argument])
        else:
            name = self._declared_name(field, sources, call)
        if not file.stands_alone(self.anchor):
            raise CannotEditError(f"line {self.anchor.lineno} holds several statements")
        sizes, self.container = _node_sizes(file, call, placements[0])
        shape, offset = keyword_value(call, "shape"), keyword_value(call, "offset")
        if shape:
            sizes = _sizes(file, shape, len(field.shape), is_sequence=placements[0].shape_is_sequence)
        self.named = NamedField(field, name, sizes, tuple_of(sizes), _operand(file, offset) if offset else "")

    def _declared_name(self, field: Field, sources: Sources, place: ast.Call) -> str:
        """For a field whose components are placed one by one, maybe in a loop that the anchor must follow."""
        file, call = sources.call_at(call_sites.declarations[field].site, "field")
        name = assigned_name(file, call)
        if not name or file is not self.file or file.function(call) is not file.function(place):
            raise CannotEditError("its components are placed far from its declaration")
        while isinstance(loop := file.parents[self.anchor], ast.For) and loop not in file.ancestors(call):
            self.anchor = loop
        return name


FieldSource = DeclaredField | PlacedField


def field_source(field: Field, sources: Sources) -> FieldSource:
    """Raises `CannotEditError` unless the source can give the field another tree."""
    if (declared := call_sites.declarations.get(field)) is None:
        raise CannotEditError("its declaration is not known")
    has_shape = declared.shape_is_sequence is not None
    for other, its in list(call_sites.declarations.items()) if has_shape else ():
        is_twin = its.site == declared.site and its.shape_is_sequence is not None
        if is_twin and (its, len(other.shape)) != (declared, len(field.shape)):
            raise CannotEditError("its line also declares fields with other axes")
    return DeclaredField(field, sources) if has_shape else PlacedField(field, sources)


def common_anchor(group: Sequence[FieldSource]) -> ast.stmt:
    """The statement after which all these fields can be placed in one tree."""
    file, anchors = group[0].file, [each.anchor for each in group if each.anchor]
    names = {each.named.name for each in group}
    if len(anchors) < len(group) or len(names) < len(group) or any(each.file is not file for each in group):
        raise CannotEditError("they are not assigned to names in one place")
    block = file.block(anchors[0])
    if not all(anchor in block for anchor in anchors):
        raise CannotEditError("they are not declared side by side")
    first, *_, last = sorted(map(block.index, [*anchors, anchors[0]]))
    for statement in block[first + 1 : last]:
        if statement in anchors or isinstance(statement, ast.FunctionDef | ast.ClassDef):
            continue
        mentioned = {
            ast.unparse(it) for it in ast.walk(statement) if isinstance(it, ast.Name | ast.Attribute)
        }
        calls = {last_name(it.func) for it in ast.walk(statement) if isinstance(it, ast.Call)}
        if names & mentioned or (calls and calls.isdisjoint(("field", *_BUILDING_CALLS))):
            raise CannotEditError(f"line {statement.lineno} may use one of them before the last is declared")
    return block[last]


def assigned_name(file: SourceFile, value: ast.expr) -> str:
    """The target that a statement assigns this very expression to. Empty if there is none."""
    match file.parents[value]:
        case ast.Assign([target, *_], assigned) | ast.AnnAssign(target, _, assigned) if assigned is value:
            return file.source(target) if isinstance(target, ast.Name | ast.Attribute | ast.Subscript) else ""
        case ast.Tuple(values) as whole if isinstance(statement := file.parents[whole], ast.Assign):
            targets = statement.targets[0].elts if isinstance(statement.targets[0], ast.Tuple) else []
            if len(targets) == len(values) and not any(
                isinstance(it, ast.Starred) for it in (*targets, *values)
            ):
                return file.source(targets[values.index(value)])
    return ""


def _operand(file: SourceFile, node: ast.expr) -> str:
    """An expression's source, on one line."""
    return file.source(node) if node.lineno == node.end_lineno else ast.unparse(node)


def _sizes(file: SourceFile, node: ast.expr, count: int, *, is_sequence: bool) -> tuple[str, ...]:
    """The source of each of `count` sizes, from that of one size or a sequence."""
    if not is_sequence:
        return (_operand(file, node),) * count
    if (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mult)
        and isinstance(node.left, ast.Tuple | ast.List)
    ):
        node = node.left  # As in `(n,) * dim`.
    if isinstance(node, ast.Tuple | ast.List) and not any(isinstance(it, ast.Starred) for it in node.elts):
        return tuple(_operand(file, each) for each in node.elts) * (count // len(node.elts))
    return tuple(ast.unparse(ast.Subscript(node, ast.Constant(axis))) for axis in range(count))


def _node_sizes(file: SourceFile, place: ast.Call, placed: Placed) -> tuple[tuple[str, ...], str]:
    """The source of the sizes of the node on which `place` is called, and of its root if that is named."""
    factors: dict[int, list[str]] = {}
    path, node = list(placed.path), place.func.value if isinstance(place.func, ast.Attribute) else None
    while path and isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if node.func.attr not in _BUILDING_CALLS:
            break
        if node.func.attr == "dense":
            axes, listed = path.pop()
            given = keyword_value(node, "dimensions") or node.args[-1]
            for axis, size in zip(
                listed or axes, _sizes(file, given, len(axes), is_sequence=bool(listed)), strict=True
            ):
                factors.setdefault(axis, []).insert(0, size)
        node = node.func.value
    if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
        raise CannotEditError(f"its node on line {place.lineno} comes from a call")
    for position, axis in enumerate(sorted({axis for axes, _ in path for axis in axes})):
        factors.setdefault(axis, []).insert(0, f"{_operand(file, node)}.shape[{position}]")
    sizes = (
        functools.reduce(lambda a, b: combined(a, ast.Mult(), b), factors[axis]) for axis in sorted(factors)
    )
    return tuple(sizes), "" if path else _operand(file, node)
