"""Draws an SNode tree as text, and describes trees for the other pictures of layouts."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape

from labkit.lang.fields.field import Field
from labkit.layouts.packing import Word
from labkit.layouts.placement import Placement
from labkit.layouts.tree import Leaf, Node, TreeLayout
from labkit.profiling.results.activity import Activity
from labkit.profiling.results.field_records import FieldRecord, describe_now
from labkit.viz.picture import Html
from labkit.viz.sparsity import show_activity
from labkit.viz.text import AXES, show_bytes


def tree(**fields: Field) -> Html:
    """The SNode trees that hold the fields, with the active cells of each sparse node."""
    return Html(tree_html(describe_now(fields)))


def allocation(layout: TreeLayout, leaf: Leaf) -> tuple[int, Placement]:
    """The index of the node that allocates a field's cells (0 for the root), and their placement in it."""
    placement = layout.placements[leaf]
    for depth, level in reversed(list(enumerate(placement.levels, 1))):
        if level.sparse and level.sparse.kind.allocates:
            block = placement.between(depth, len(placement.levels))
            block = replace(block, dtype=leaf.dtype, packing=placement.packing)
            return level.sparse.number, replace(block, first_byte=placement.first_byte)
    start = layout.cells[layout.root].first_byte if layout.heap else 0
    return 0, replace(placement, first_byte=placement.first_byte - start)


def named_trees(fields: Sequence[FieldRecord]) -> tuple[list[TreeLayout], dict[Leaf, str]]:
    """The trees that hold the fields, and a name for each of the fields' leaves."""
    layouts, names = {}, dict[Leaf, str]()
    for field in fields:
        for at, (layout, leaf) in enumerate(field.components):
            layouts[id(layout)] = layout
            names.setdefault(leaf, field.name if len(field.components) == 1 else f"{field.name}.{at}")
    return list(layouts.values()), names


def words_under(node: Node) -> list[tuple[Word, list[Leaf]]]:
    return node.words + [
        word for each in node.children if isinstance(each, Node) for word in words_under(each)
    ]


def tree_html(fields: Sequence[FieldRecord]) -> str:
    layouts, names = named_trees(fields)
    activity = {node: each for field in fields for node, each in field.activity.items()}
    lines = []
    for each in layouts:
        lines += ["", "root" + f", {show_bytes(each.nbytes)}" * (each.heap is None)]
        lines += _branches(_with_root(each.root), names, activity)
    text = "\n".join(lines[1:])
    return f'<pre style="line-height:1.3;margin:0">{escape(text)}</pre>'


def _with_root(top: Node) -> Node:
    return Node((), (top,)) if top.extents else top


def _branches(node: Node, names: Mapping[Leaf, str], activity: Mapping[Node, Activity]) -> Iterator[str]:
    """The lines that draw a node's children."""
    items: list[list[str]] = []
    for is_leaf, group in itertools.groupby(node.children, lambda child: isinstance(child, Leaf)):
        children = list(group)
        if is_leaf:
            placed = (_describe_leaf(each, node, names) for each in children if isinstance(each, Leaf))
            items.append([f"place({', '.join(filter(None, placed))})"])
        items += (
            [_describe(each, activity.get(each)), *_branches(each, names, activity)]
            for each in children
            if isinstance(each, Node)
        )
    for at, (first, *rest) in enumerate(items, 1):
        branch, indent = ("└─ ", "   ") if at == len(items) else ("├─ ", "│  ")
        yield branch + first
        yield from (indent + line for line in rest)


def _describe_leaf(leaf: Leaf, node: Node, names: Mapping[Leaf, str]) -> str:
    """The text of a leaf. A packed word is described once, at its first member."""
    if leaf.slot is None:
        return f"{names.get(leaf, 'other')}: {leaf.dtype}"
    word, members = next(each for each in node.words if leaf in each[1])
    listed = ", ".join(names.get(member, "other") for member in members)
    return f"{word.dtype}[{listed}]" if leaf is members[0] else ""


def _describe(node: Node, activity: Activity | None) -> str:
    extents = ", ".join(f"{AXES[axis]}: {n}" for axis, n in node.extents)
    extents += f", in chunks of {node.chunk}" * node.kind.is_list
    text = f"{'quant_array' if node.is_quant_array else node.kind}({extents})" + ".morton()" * node.morton
    return f"{text}   {show_activity(activity)}" if activity else text
