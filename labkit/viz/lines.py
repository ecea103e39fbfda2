"""The table of what the first cache lines of a tree hold."""

import itertools
import re
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

from labkit.lang.fields.field import Field
from labkit.layouts.placement import Placement
from labkit.layouts.tree import Leaf, TreeLayout
from labkit.profiling.results.field_records import FieldRecord, describe_field
from labkit.viz.picture import INK, TINTS, Html
from labkit.viz.trees import allocation, named_trees, words_under

LINE_BYTES = 64


def cache_lines(lines: int = 4, /, **fields: Field) -> Html:
    """What the first `lines` cache lines of each tree hold, or of each kind of block that it allocates."""
    records = [describe_field(name, field, cells=lines * LINE_BYTES) for name, field in fields.items()]
    return Html(cache_lines_html(records, lines))


def cache_lines_html(fields: Sequence[FieldRecord], lines: int) -> str:
    layouts, names = named_trees(fields)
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
    """Each field's label. A packed field gets that of its whole word, so an index under it counts words."""
    # Sixteen of `mesh.verts.pos.0` do not fit in a row, and `pos.0` is usually enough.
    short = {leaf: re.sub(r"^(\w+\.)+(?=[^\W\d])", "", name) for leaf, name in names.items()}
    names = short if len(set(short.values())) == len(short) else names
    labels = dict(names)
    for word, leaves in (each for layout in layouts for each in words_under(layout.root)):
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
        number, placement = allocation(layout, leaf)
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
