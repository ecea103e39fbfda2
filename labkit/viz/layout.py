"""Pictures of where the cells of fields lie, and of the order in which a kernel visited them.

The public functions take fields by keyword, and use the keywords as titles.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from numpy.typing import NDArray

from labkit.lang.fields.field import Field
from labkit.layouts.packing import Word
from labkit.layouts.placement import Placement
from labkit.layouts.tree import Leaf, Node, TreeLayout
from labkit.profiling.activity import Activity
from labkit.profiling.field_records import FieldRecord, describe_field, describe_now
from labkit.profiling.order import byte_offsets
from labkit.viz.picture import FAINT, INK, Html, Picture, new_figure, show_bytes, to_picture
from labkit.viz.sparsity import AXES, show_activity

LINE_BYTES = 64
_SIDE, _TITLE, _GAP = 230, 26, 22
_SMALLEST_WINDOW, _LARGEST_WINDOW = 16, 64
_MOST_NUMBERED = 64
TINTS = ("#cfe3f7", "#fde0c2", "#d2efd9", "#f6d3d6", "#e3d9f3", "#f3ecc0", "#cdeeee", "#e4e4e4")


def memory_order(**fields: Field) -> Picture:
    """Each field's cells, coloured and joined in address order. A large field shows a corner.

    Where blocks are allocated as they are needed, one block is shown.
    """
    return draw_memory_order([describe_field(name, field) for name, field in fields.items()])


def access_order(**fields: Field) -> Picture:
    """Each cell must hold the moment at which a kernel visited it. The line joins them in that order.

    The colours are the order in memory, as in `memory_order`. Inactive cells are white.
    """
    panels = []
    for name, field in fields.items():
        shape = field.shape + field.element_shape
        if len(shape) > 2 or field.element_shape or max(shape, default=1) > _LARGEST_WINDOW:
            raise ValueError(
                f"{name} must be a scalar field of at most {_LARGEST_WINDOW} x {_LARGEST_WINDOW}"
            )
        panels.append((name, np.atleast_2d(byte_offsets(field)), np.atleast_2d(field.to_numpy())))
    return _draw_paths(panels)


def tree(**fields: Field) -> Html:
    """The SNode trees that hold the fields, with the active cells of each sparse node."""
    return Html(tree_html(describe_now(fields)))


def cache_lines(lines: int = 4, /, **fields: Field) -> Html:
    """What the first `lines` cache lines of each tree hold, or of each kind of block that it allocates."""
    records = [describe_field(name, field, cells=lines * LINE_BYTES) for name, field in fields.items()]
    return Html(cache_lines_html(records, lines))


# Order


def draw_memory_order(fields: Sequence[FieldRecord]) -> Picture:
    panels = []
    for field in fields:
        layout, leaf = field.components[0]
        number, placement = _allocation(layout, leaf)
        addresses = _corner(placement)
        if field.slots:
            addresses = np.atleast_2d(placement.axis_offset(0, np.array(field.slots[: addresses.size])))
        rows, columns = addresses.shape
        part = f"{rows} × {columns} cells" if len(field.shape) > 1 else f"{columns} cells"
        title = field.name + ", one block" * bool(number) + ", reordered" * bool(field.slots)
        title += f": the first {part}" * (addresses.size != placement.cells)
        panels.append((title, addresses, addresses))
    return _draw_paths(panels)


def _allocation(layout: TreeLayout, leaf: Leaf) -> tuple[int, Placement]:
    """The number of the node that allocates a field's cells, or 0 for the root, and their places in there."""
    placement = layout.placements[leaf]
    for depth, level in reversed(list(enumerate(placement.levels, 1))):
        if level.sparse and level.sparse.allocates:
            block = placement.between(depth, len(placement.levels))
            block = replace(block, dtype=leaf.dtype, packing=placement.packing)
            return level.sparse.number, replace(block, first_byte=placement.first_byte)
    start = layout.cells[layout.root].first_byte if layout.heap else 0
    return 0, replace(placement, first_byte=placement.first_byte - start)


def _corner(placement: Placement) -> NDArray[np.int64]:
    """The addresses of the first cells along the last two long axes: two blocks each way, if that fits."""
    axes = [axis for axis, size in enumerate(placement.shape) if size != 1][-2:]
    blocks = [digit.divisor for digits in placement.digits for digit in digits]
    side = max([_SMALLEST_WINDOW, *(2 * block for block in blocks if 2 * block <= _LARGEST_WINDOW)])
    addresses = np.zeros((), np.int64)
    for axis in axes:
        addresses = np.add.outer(
            addresses, placement.axis_offset(axis, np.arange(min(placement.shape[axis], side)))
        )
    return np.atleast_2d(addresses)


def _draw_paths(panels: Sequence[tuple[str, NDArray[Any], NDArray[Any]]]) -> Picture:
    if not panels:
        raise ValueError("name at least one field, as in memory_order(x=x)")
    tallest = max(_cell_aspect(each) * len(each) / max(each.shape) for _, each, _ in panels) * _SIDE
    width, height = len(panels) * (_SIDE + _GAP), tallest + _TITLE + 6
    figure = new_figure(width, height)
    for at, (title, addresses, moments) in enumerate(panels):
        left = at * (_SIDE + _GAP) + _GAP / 2
        axes = figure.add_axes((left / width, 4 / height, _SIDE / width, tallest / height), anchor="N")
        axes.set_axis_off()
        axes.set_title(title, size=9, color=INK, parse_math=False)
        visited = moments.ravel().argsort(kind="stable")
        draw_path(axes, addresses, visited[addresses.flat[visited] >= 0])
        axes.set_aspect(_cell_aspect(addresses))
    return to_picture(figure)


def _cell_aspect(addresses: NDArray[Any]) -> float:
    """A single row is drawn taller, or its numbers would hide its colours."""
    rows, columns = addresses.shape
    return max(columns / 6, 1.0) if rows == 1 else 1.0


def draw_path(axes: Axes, addresses: NDArray[Any], visited: NDArray[Any]) -> None:
    """Colour a grid by the order of its addresses, and join the cells with the flat indices `visited`."""
    in_memory = addresses.ravel().argsort(kind="stable").argsort().reshape(addresses.shape)
    inactive = addresses < 0
    colours = colormaps["viridis"]((in_memory - inactive.sum()) / max((~inactive).sum() - 1, 1))[..., :3]
    colours[inactive] = 1
    axes.imshow(0.42 + 0.58 * colours, interpolation="nearest", origin="upper")
    points = np.column_stack(np.unravel_index(visited, addresses.shape))[:, ::-1]
    steps = np.stack([points[:-1], points[1:]], axis=1)
    is_jump = abs(steps[:, 0] - steps[:, 1]).max(axis=1) > 1
    thickness = min(18 / max(addresses.shape), 1.3)
    axes.add_collection(
        LineCollection(list(steps[is_jump]), colors=FAINT, linewidths=thickness / 2, alpha=0.6)
    )
    axes.add_collection(LineCollection(list(steps[~is_jump]), colors=INK, linewidths=thickness))
    if addresses.size <= _MOST_NUMBERED and max(addresses.shape) <= _SMALLEST_WINDOW:
        for number, (x, y) in enumerate(points):
            disc = {"boxstyle": "round,pad=0.15", "facecolor": "white", "linewidth": 0}
            axes.text(x, y, str(number), size=7, color=INK, ha="center", va="center", bbox=disc)


# Trees


def _trees(fields: Sequence[FieldRecord]) -> tuple[list[TreeLayout], dict[Leaf, str]]:
    layouts, names = {}, dict[Leaf, str]()
    for field in fields:
        for at, (layout, leaf) in enumerate(field.components):
            layouts[id(layout)] = layout
            names.setdefault(leaf, field.name if len(field.components) == 1 else f"{field.name}.{at}")
    return list(layouts.values()), names


def held_words(fields: Sequence[FieldRecord]) -> list[tuple[Word, dict[int, str]]]:
    """The words that hold the fields, each with the names of those members that are among the fields."""
    layouts, names = _trees(fields)
    return [
        (word, {number: names[leaf] for number, leaf in enumerate(leaves) if leaf in names})
        for layout in layouts
        for word, leaves in _words(layout.root)
        if names.keys() & leaves
    ]


def _words(node: Node) -> list[tuple[Word, list[Leaf]]]:
    return node.words + [word for each in node.children if isinstance(each, Node) for word in _words(each)]


def tree_html(fields: Sequence[FieldRecord]) -> str:
    layouts, names = _trees(fields)
    activity = {node: each for field in fields for node, each in field.activity.items()}
    texts = (
        "\n".join(
            [
                "root" + f", {show_bytes(each.nbytes)}" * (each.heap is None),
                *_branches(_with_root(each.root), names, activity),
            ]
        )
        for each in layouts
    )
    return f'<pre style="line-height:1.3;margin:0">{escape((chr(10) * 2).join(texts))}</pre>'


def _with_root(top: Node) -> Node:
    return Node((), (top,)) if top.extents else top


def _branches(node: Node, names: Mapping[Leaf, str], activity: Mapping[Node, Activity]) -> Iterator[str]:
    """The lines under a node's own."""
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
    """The first member of a word speaks for all of them."""
    if leaf.slot is None:
        return f"{names.get(leaf, 'other')}: {leaf.dtype}"
    word, members = next(each for each in node.words if leaf in each[1])
    listed = ", ".join(names.get(member, "other") for member in members)
    return f"{word.dtype}[{listed}]" if leaf is members[0] else ""


def _describe(node: Node, activity: Activity | None) -> str:
    extents = ", ".join(f"{AXES[axis]}: {n}" for axis, n in node.extents)
    extents += f", in chunks of {node.chunk}" * (node.kind == "dynamic")
    text = f"{'quant_array' if node.is_quant_array else node.kind}({extents})" + ".morton()" * node.morton
    return f"{text}   {show_activity(activity)}" if activity else text


# Cache lines


def cache_lines_html(fields: Sequence[FieldRecord], lines: int) -> str:
    layouts, names = _trees(fields)
    tints = dict(zip(names, itertools.cycle(TINTS)))
    allocations = [each for layout in layouts for each in _allocations(layout, names)]
    unit = min((each.dtype.nbytes for _, held in allocations for each in held.values()), default=4)
    labels = _labels(layouts, names)
    ids = {leaf: field.ids for field in fields if field.ids for _, leaf in field.components}
    style = (
        "border:1px solid white;padding:1px 3px;min-width:24px;text-align:center;font:11px/1.25 sans-serif"
    )
    rows = []
    for nbytes, placements in allocations:
        end = min(lines * LINE_BYTES, nbytes)
        held = {
            byte: (leaf, (ids[leaf][index[0]],) if leaf in ids else index)
            for leaf, placement in placements.items()
            for byte, index in _cells_before(placement, end)
        }
        for start in range(0, end, LINE_BYTES):
            cells, byte = [f'<td style="{style};white-space:nowrap">line {start // LINE_BYTES}</td>'], start
            while byte < min(start + LINE_BYTES, end):
                leaf, index = held.get(byte, (None, ()))
                size = placements[leaf].dtype.nbytes if leaf else unit
                text = f"{escape(labels[leaf])}<br>{','.join(map(str, index))}" if leaf else "·"
                tint = f";background:{tints[leaf]};color:{INK}" if leaf else ""
                cells.append(f'<td colspan="{size // unit}" style="{style}{tint}">{text}</td>')
                byte += size
            rows.append(f'<tr style="background:none">{"".join(cells)}</tr>')
        rows.append('<tr style="background:none"><td style="padding:4px"></td></tr>')
    return f'<table style="border-collapse:collapse;table-layout:auto;margin:0">{"".join(rows[:-1])}</table>'


def _labels(layouts: Sequence[TreeLayout], names: Mapping[Leaf, str]) -> dict[Leaf, str]:
    """Each member of a word stands for the word. The index under that of a quantized array counts words."""
    labels = dict(names)
    for word, leaves in (each for layout in layouts for each in _words(layout.root)):
        held = [names[leaf] for leaf in leaves if leaf in names]
        text = " ".join(held if len(held) < 3 else [held[0], "…", held[-1]])
        labels |= dict.fromkeys(leaves, text + f" ×{word.cells}" * (word.cells > 1))
    return labels


def _allocations(layout: TreeLayout, names: Mapping[Leaf, str]) -> list[tuple[int, dict[Leaf, Placement]]]:
    """The size and the named fields of the root's cell, and of each kind of block."""
    sizes, groups = {0: layout.nbytes}, dict[int, dict[Leaf, Placement]]()
    for leaf in (leaf for leaf in layout.placements if leaf in names):
        nodes = (level.sparse for level in layout.placements[leaf].levels if level.sparse)
        sizes |= {node.number: node.cell_bytes for node in nodes}
        number, placement = _allocation(layout, leaf)
        groups.setdefault(number, {})[leaf] = placement.words if placement.packing else placement
    return [(sizes[number], placements) for number, placements in groups.items()]


def _cells_before(placement: Placement, end: int) -> list[tuple[int, tuple[int, ...]]]:
    """The byte and the index of each cell that starts before byte `end`."""
    cells: list[tuple[int, tuple[int, ...]]] = [(placement.first_byte, ())]
    for axis, (size, origin) in enumerate(zip(placement.shape, placement.origin, strict=True)):
        steps = (placement.axis_offset(axis, np.arange(min(size, end))) * placement.dtype.nbytes).tolist()
        cells = [
            (byte + step, (*index, origin + at))
            for byte, index in cells
            for at, step in enumerate(steps)
            if byte + step < end
        ]
    return cells
