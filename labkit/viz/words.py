"""The picture of a word: which of its bits each quantized field has."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from labkit.lang.fields.field import Field
from labkit.layouts.packing import BitRange, Word
from labkit.profiling.results.field_records import FieldRecord, describe_field
from labkit.viz.picture import FAINT, INK, TINTS, YELLOW, Html
from labkit.viz.trees import named_trees, words_under

_BIT_PIXELS = 13
_MOST_WORDS = 12
_LETTERS = {"sign": "s", "exponent": "e", "unused": "·"}
_CELL = "padding:0;text-align:center;font:11px/1.5 sans-serif;overflow:hidden;white-space:nowrap"


def bit_layout(**fields: Field) -> Html:
    """The words that hold these quantized fields, bit by bit, with the highest bit on the left."""
    markup = words_html([describe_field(name, field) for name, field in fields.items()])
    if not markup:
        raise ValueError("name at least one field of a quantized type, as in bit_layout(x=x)")
    return Html(markup)


def words_html(fields: Sequence[FieldRecord]) -> str:
    """The words of the quantized fields as HTML, or an empty string if there are none."""
    words = _held_words(fields)
    more = f"<div>and {len(words) - _MOST_WORDS} more words</div>" * (len(words) > _MOST_WORDS)
    return "".join(_word_html(word, names) for word, names in words[:_MOST_WORDS]) + more


def _held_words(fields: Sequence[FieldRecord]) -> list[tuple[Word, dict[int, str]]]:
    """The words that hold the fields, each with the names of those members that are among the fields."""
    layouts, names = named_trees(fields)
    return [
        (word, {number: names[leaf] for number, leaf in enumerate(leaves) if leaf in names})
        for layout in layouts
        for word, leaves in words_under(layout.root)
        if names.keys() & leaves
    ]


def _word_html(word: Word, names: Mapping[int, str]) -> str:
    ranges = word.ranges()[::-1]
    bits = "".join(
        f'<td title="bit {bit}: {each.role}" style="{_CELL};height:20px;border:1px solid white;'
        f'color:{INK};background:{_tint(each)}">{_LETTERS.get(each.role, "")}</td>'
        for each in ranges
        for bit in reversed(range(each.offset, each.offset + each.bits))
    )
    owners = "".join(
        f'<td colspan="{count}" title="{escape(text)}" style="{_CELL};border:solid {FAINT};'
        f'border-width:0 1px;font-size:{8 if count == 1 else 11}px">{escape(text)}</td>'
        for count, text in _owners(word, ranges, names)
    )
    kinds = ", ".join(dict.fromkeys(str(member.type) for member in word.members))
    cells = f"{word.cells} cells of {names[0]}, each " if word.cells > 1 else ""
    caption = f"{word.used_bits} of {word.bits} bits: {cells}{kinds}"
    rows = "".join(f'<tr style="background:none">{row}</tr>' for row in (bits, owners))
    return (
        f'<div style="font:12px/1.5 sans-serif">{escape(caption)}</div>'
        f'<table class="labkit-word" style="border-collapse:collapse;table-layout:fixed;margin:2px 0 10px;'
        f'width:{word.bits * _BIT_PIXELS}px">{rows}</table>'
    )


def _tint(bits: BitRange) -> str:
    if len(bits.members) != 1:
        return YELLOW if bits.members else "#f3f4f6"
    return TINTS[(bits.members[0] + bits.cell % 2) % len(TINTS)]


def _owners(word: Word, ranges: Sequence[BitRange], names: Mapping[int, str]) -> Iterator[tuple[int, str]]:
    """The length and the label of each run of bits that has one owner."""
    for (members, cell), run in itertools.groupby(ranges, lambda each: (each.members, each.cell)):
        count = sum(each.bits for each in run)
        if len(members) != 1:
            yield count, f"shared: {count}" if members else ""
        else:
            yield count, str(cell) if word.cells > 1 else f"{names.get(members[0], 'other')}: {count}"
