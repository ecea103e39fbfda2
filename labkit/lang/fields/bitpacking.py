"""Puts quantized fields into words: `ti.BitpackedFields`, and the nodes `bit_struct` and `quant_array`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from labkit.base.errors import TaichiRuntimeError, TaichiTypeError
from labkit.base.quantized import QuantFloat, QuantType
from labkit.base.scalars import DataType
from labkit.lang.core.diagnostics import hinted
from labkit.lang.fields.snode import SNode, scalars_in
from labkit.lang.values import dtypes
from labkit.layouts.packing import WORD_BITS, Pack, Slot, Word, default_slots, word_of
from labkit.runtime import workspace

if TYPE_CHECKING:
    from labkit.lang.fields.field import ScalarField


def storage_for(spec: Any, components: int) -> tuple[DataType, Sequence[Slot | None]]:
    """For a field that is declared with this type: the type of its values, and each component's slot."""
    if not isinstance(spec, QuantType):
        return dtypes.resolve(spec), [None] * components
    if not workspace.current().quantize and spec.bits > 1:
        return spec.compute, [None] * components
    return spec.compute, default_slots(spec, components)


def _word_bits(bits: Any) -> int:
    if bits not in WORD_BITS:
        raise TaichiRuntimeError(f"a word has 8, 16, 32 or 64 bits, not {bits!r}")
    return int(bits)


def _quantized(scalars: Sequence["ScalarField"]) -> dict["ScalarField", QuantType]:
    """The types of those that are to be packed."""
    for position, scalar in enumerate(scalars):
        if scalar.is_placed or scalar in scalars[:position] or (scalar.slot and scalar.slot.pack.bits):
            problem = "this field has been placed already"
            raise TaichiRuntimeError(hinted(problem, "declare it without `shape=`, and place it once"))
        if scalar.slot is None and workspace.current().quantize:
            problem = f"only fields of quantized types can be packed, not one of {scalar.dtype}"
            raise TaichiTypeError(
                hinted(problem, "use a type from `ti.types.quant`, or place it beside the word")
            )
    return {scalar: scalar.slot.type for scalar in scalars if scalar.slot}


def _require_fit(word: Word, names: Sequence[str]) -> None:
    excess = word.used_bits - word.bits
    if excess <= 0:
        return
    rows = []
    for number, (member, name) in enumerate(zip(word.members, names, strict=True)):
        if member.shared_bits and word.sharing(number)[0] == number:
            rows.append(f"{member.shared_bits:6}  shared exponent")
        cells = f"{word.cells} cells x {member.bits} bits of " * (word.cells > 1)
        rows.append(f"{word.cells * member.bits:6}  {cells}{name and name + ': '}{member.type}")
    problem = f"these fields need {word.used_bits} bits, {excess} more than the word's {word.bits}:"
    wider = [f"a word of {bits} bits, " for bits in WORD_BITS if bits >= word.used_bits]
    hint = f"use {''.join(wider[:1])}fewer bits, or {'fewer cells' if word.cells > 1 else 'a second word'}"
    raise TaichiRuntimeError(hinted("\n".join([problem, *rows]), hint))


class BitpackedFields:
    """Quantized fields that share one word in each cell. Place the fields in it, and it in a node."""

    def __init__(self, max_num_bits: int) -> None:
        self._pack = Pack(_word_bits(max_num_bits))
        self._scalars: list[ScalarField] = []

    def place(self, *fields: Any, shared_exponent: bool = False) -> Self:
        """With `shared_exponent`, these floats keep one exponent: that of the largest."""
        if any(scalar.is_placed for scalar in self._scalars):
            problem = "this word is in a tree already"
            raise TaichiRuntimeError(hinted(problem, "place all its fields before the word itself"))
        self.add(list(scalars_in(fields)), shared_exponent=shared_exponent)
        return self

    def add(self, scalars: Sequence["ScalarField"], *, shared_exponent: bool) -> None:
        kinds = _quantized(scalars)
        if shared_exponent:
            _require_alike_exponents(list(kinds.values()))
        exponent = len(self._scalars) if shared_exponent else None
        slots = {scalar: scalar.slot for scalar in self._scalars if scalar.slot}
        slots |= {scalar: Slot(kind, self._pack, exponent) for scalar, kind in kinds.items()}
        if slots:
            _require_fit(word_of(list(slots.values())), [scalar.name for scalar in slots])
        for scalar, slot in slots.items():
            scalar.slot = slot
        self._scalars += scalars

    def scalar_fields(self) -> tuple["ScalarField", ...]:
        return tuple(self._scalars)


def _require_alike_exponents(kinds: list[QuantType]) -> None:
    floats = [kind for kind in kinds if isinstance(kind, QuantFloat) and kind.digits]
    if len(floats) < len(kinds) or len({(kind.exp, kind.compute) for kind in floats}) > 1:
        problem = f"these types cannot share an exponent: {', '.join(map(str, dict.fromkeys(kinds)))}"
        hint = "use `quant.float` with one `exp` and one compute type, and at least one bit beside the sign"
        raise TaichiTypeError(hinted(problem, hint))


class BitStruct:
    """The published spelling of a word that lies in each cell of a node."""

    def __init__(self, node: SNode, num_bits: int) -> None:
        self._node, self._word = node, BitpackedFields(num_bits)

    def place(self, *fields: Any, offset: Any = None, shared_exponent: bool = False) -> Self:
        self._node.tree.require_open()
        self._word.add(list(scalars_in(fields)), shared_exponent=shared_exponent)
        self._node.place(*fields, offset=offset)
        return self


class QuantArray(SNode):
    """A node whose cells together take one word."""

    def __init__(self, node: SNode, max_num_bits: int) -> None:
        vars(self).update(vars(node))
        self._pack = Pack(_word_bits(max_num_bits), is_array=True)

    def place(self, *fields: Any, offset: Any = None, shape: Any = None) -> Self:
        self.tree.require_open()
        scalars = list(scalars_in(fields))
        if len(scalars) + len(self._draft.children) > 1:
            problem = "a `quant_array` holds one scalar field"
            raise TaichiRuntimeError(hinted(problem, "give each field or component an array of its own"))
        for scalar, kind in _quantized(scalars).items():
            slot = Slot(kind, self._pack)
            _require_fit(word_of([slot], math.prod(n for _, n in self._draft.extents)), [scalar.name])
            scalar.slot = slot
        return super().place(*fields, offset=offset, shape=shape)

    def child(self, draft: Any) -> NoReturn:
        raise TaichiRuntimeError("a `quant_array` holds one field, and no other node")

    def morton(self, enabled: bool = True) -> NoReturn:
        raise TaichiRuntimeError("the cells of a `quant_array` lie in one word, so they have no Z-order")
