"""Writes SNode trees as `ti.root` lines, with sizes that are computed from the user's own expressions."""

import ast
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from labkit.lang.fields.declaring import component_names
from labkit.lang.fields.field import Field
from labkit.layouts.tree import Leaf, Node

_NAMED_AXES = ("i", "j", "k", "l", "ij", "ik", "jk", "ijk", "ijkl")


class NamedField(NamedTuple):
    """A field, with the source text of its name, of its size along each axis, of its shape and its offset."""

    field: Field
    name: str
    sizes: tuple[str, ...]
    shape: str
    offset: str

    @classmethod
    def as_measured(cls, field: Field, name: str) -> "NamedField":
        origin = field.scalar_fields()[0].leaf.origin or ()
        return cls(field, name, tuple(map(str, field.shape)), str(field.shape), str(origin) * any(origin))


def tuple_of(items: Sequence[str]) -> str:
    """As `dense` and `place` take sizes: one stands for all axes."""
    return items[0] if len(set(items)) == 1 else f"({', '.join(items)})"


def combined(left: str | int, operator: ast.operator, right: str | int) -> str:
    """The source of a sum, a product or a floor division, simplified where an operand is a number."""
    first, second = (ast.parse(f"({each})", mode="eval").body for each in (left, right))
    match first, operator, second:
        case ast.Constant(int(a)), _, ast.Constant(int(b)):
            return str(
                a + b
                if isinstance(operator, ast.Add)
                else a * b
                if isinstance(operator, ast.Mult)
                else a // b
            )
        case (_, ast.Add(), ast.Constant(0)) | (_, ast.Mult() | ast.FloorDiv(), ast.Constant(1)):
            return ast.unparse(first)
        case ast.Constant(1), ast.Mult(), _:
            return ast.unparse(second)
    return ast.unparse(ast.BinOp(first, operator, second))


def _blocks(size: str, block: int) -> tuple[str, bool]:
    """How many blocks cover `size` cells, and whether it is certain that they cover no more."""
    match ast.parse(f"({size})", mode="eval").body:
        case ast.Constant(int(cells)):
            return str(-(-cells // block)), cells % block == 0
        case ast.BinOp(left, ast.Mult(), ast.Constant(int(factor))) if factor % block == 0:
            return combined(ast.unparse(left), ast.Mult(), factor // block), True
    return combined(combined(size, ast.Add(), block - 1), ast.FloorDiv(), block), block == 1


class _Path(NamedTuple):
    """The source of a node, the axes that it uses, and whether it is certain to hold no padding."""

    text: str
    axes: frozenset[int] = frozenset()
    is_exact: bool = True


class TreeWriter:
    """The sizes come from the last of the `fields`. `node_names` and `loop_name` must be unused names."""

    def __init__(
        self, fields: Sequence[NamedField], ti: str, node_names: Iterator[str], loop_name: str
    ) -> None:
        self._ti, self._node_names, self._loop_name = ti, node_names, loop_name
        self._sizes, self._shape = fields[-1].sizes, fields[-1].field.shape
        self._owners: dict[Leaf, NamedField] = {}
        self._names: dict[tuple[Leaf, ...], str] = {}
        for named in fields:
            derivatives = {
                f"{named.name}.{kind}": it for kind, it in named.field.placed_derivatives().items()
            }
            for name, field in {named.name: named.field, **derivatives}.items():
                self._owners |= dict.fromkeys(_leaves(field), named)
                for text, part in _parts(name, field):
                    self._names.setdefault(_leaves(part), text)

    def trees(self, roots: Sequence[Node], container: str = "") -> list[str]:
        """The lines that make these trees, in `ti.root` or in another container."""
        return list(self._lines(roots, _Path(container or f"{self._ti}.root")))

    def _lines(self, nodes: Sequence[Node], path: _Path) -> Iterator[str]:
        """Code that adds these nodes at the end of a path. Components that lie apart are placed in a loop."""
        while nodes:
            node, alike = nodes[0], list(next(itertools.groupby(nodes, _chain))[1])
            name, count = self._longest_run([each.leaves()[0] for each in alike]) if _chain(node) else ("", 1)
            if count > 1:
                end = functools.reduce(self._extended, _spine(node), path)
                yield f"for {self._loop_name} in {name}.scalar_fields():"
                yield f"    {end.text}.place({self._loop_name}{self._options(end, node.leaves()[0])})"
            else:
                yield from self._lines_of(node, self._extended(path, node))
            nodes = nodes[count:]

    def _lines_of(self, node: Node, path: _Path) -> Iterator[str]:
        children = [child for child in node.children if isinstance(child, Node)]
        if len(children) > 1:
            name = next(self._node_names)
            yield f"{name} = {path.text}"
            path = path._replace(text=name)
        yield from self._lines(children, path) if children else [path.text + self._place(path, node.leaves())]

    def _extended(self, path: _Path, node: Node) -> _Path:
        sizes, exact = {}, path.is_exact
        for axis, extent in node.extents:
            sizes[axis] = str(extent)
            if axis not in path.axes:  # The outermost node along an axis grows with the field.
                block = _cells_below(node, axis)
                least = -(-self._shape[axis] // block)
                is_rounded = node.morton and (least - 1).bit_length() == (extent - 1).bit_length()
                count, fits = _blocks(self._sizes[axis], block)
                sizes[axis] = count if is_rounded else combined(count, ast.Add(), extent - least)
                exact &= fits and (is_rounded or extent == least)
        calls = []
        # A node keeps its axes in ascending order, so any other order takes a node for each.
        for group in [list(sizes)] if sizes and list(sizes) == sorted(sizes) else zip(sizes):
            letters = "".join(chr(ord("i") + axis) for axis in group)
            spelt = letters if letters in _NAMED_AXES else f"axes({', '.join(map(str, group))})"
            calls.append(f".{node.kind}({self._ti}.{spelt}, {tuple_of([sizes[axis] for axis in group])})")
        return _Path(path.text + "".join(calls) + ".morton()" * node.morton, path.axes | sizes.keys(), exact)

    def _options(self, path: _Path, leaf: Leaf) -> str:
        owner = self._owners[leaf]
        needs_shape = not path.is_exact or owner.sizes != self._sizes
        return f", offset={owner.offset}" * bool(owner.offset) + f", shape={owner.shape}" * needs_shape

    def _place(self, path: _Path, leaves: list[Leaf]) -> str:
        calls = []
        for text, group in itertools.groupby(leaves, functools.partial(self._options, path)):
            rest, names = list(group), []
            while rest:
                name, count = self._longest_run(rest)
                names.append(name)
                del rest[:count]
            calls.append(f".place({', '.join(names)}{text})")
        return "".join(calls)

    def _longest_run(self, leaves: Sequence[Leaf]) -> tuple[str, int]:
        """The name of the largest field or part with which `leaves` begin, and the number of its leaves."""
        run = max((run for run in self._names if tuple(leaves[: len(run)]) == run), key=len)
        return self._names[run], len(run)


def _leaves(field: Field) -> tuple[Leaf, ...]:
    return tuple(scalar.leaf for scalar in field.scalar_fields())


def _parts(name: str, field: Field) -> Iterable[tuple[str, Field]]:
    """The field, its members, and their components."""
    yield name, field
    for path, part in field.named_parts(name).items():
        yield path, part
        for index, scalar in zip(component_names(part.element_shape), part.scalar_fields(), strict=True):
            yield f"{path}.get_scalar_field({index[1:-1]})" if index else path, scalar


def _spine(node: Node) -> list[Node]:
    """The nodes on the way to the first leaf."""
    return [node, *(_spine(node.children[0]) if isinstance(node.children[0], Node) else ())]


def _chain(node: Node) -> Sequence[object]:
    """The form of a tree that has a single leaf. It is empty for any other."""
    return [(each.extents, each.morton, each.kind) for each in _spine(node)] * (len(node.leaves()) == 1)


def _cells_below(node: Node, axis: int) -> int:
    """The cells along an axis in one cell of a preset's node, all of whose branches have the same extents."""
    return math.prod(n for below in _spine(node)[1:] for each, n in below.extents if each == axis)
